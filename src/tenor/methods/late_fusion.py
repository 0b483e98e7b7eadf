"""CASP's late-fusion backbone (Guo et al. 2025): an encoder per modality, joined at their first steps."""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.attention import attend
from tenor.nn.heads import ResidualHead
from tenor.nn.masked import zeroed
from tenor.nn.network import Output, Role, Shape


class LateFusionSettings(TransformerSettings):
    # One attention block across modalities, which the `rf` adapter switches on and trains.
    fusion_attention: bool = False


class FusionAttention(nn.Module):
    """Attention across the modalities' encodings. Its values start at zero, so at first it changes nothing."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        nn.init.zeros_(self.key_value.weight[width:])
        nn.init.zeros_(self.key_value.bias)

    def forward(self, encoded: Tensor, presence: Tensor) -> Tensor:
        bias = ~presence[:, None, None] * -1e9
        return encoded + attend(self.query(encoded)[None], self.key_value(encoded)[None], bias, self.heads).view_as(
            encoded
        )


class LateFusion(Method[LateFusionSettings]):
    settings_type = LateFusionSettings
    exportable = True

    def __init__(self, shape: Shape, settings: LateFusionSettings) -> None:
        super().__init__(shape, settings)
        self.embeddings = settings.embeddings(shape)
        self.encoders = settings.encoders(len(shape.widths))
        self.head = ResidualHead(settings.width * len(shape.widths), shape.outputs, settings.dropout)
        self.fusion = FusionAttention(settings.width, settings.heads) if settings.fusion_attention else None

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        if role != "fusion":
            return super().parameters_with_role(role)
        if self.fusion is None:
            self.fusion = FusionAttention(self.settings.width, self.settings.heads).to(self.head.out.weight.device)
            self.settings = self.settings.model_copy(update={"fusion_attention": True})
        return list(self.fusion.parameters())

    def forward(self, batch: Batch) -> Output:
        encoded, presence = (
            torch.stack(self.encoders(list(self.embeddings(batch).values()), only="first"), 1),
            batch.presence,
        )
        fused = zeroed(encoded if self.fusion is None else self.fusion(encoded, presence), presence).flatten(1)
        return Output(self.head(fused), fused, dict(zip(self.modalities, encoded.unbind(1), strict=True)))
