"""MulT (Tsai et al. 2019): a branch per modality, which reads each other modality by cross-modal attention."""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.heads import ResidualHead
from tenor.nn.masked import zeroed
from tenor.nn.network import Output, Role, Shape
from tenor.nn.packing import Tokens
from tenor.nn.transformer import Trace, stream_order
from tenor.settings import Size


class MultSettings(TransformerSettings):
    width: Size = 30
    heads: Size = 5


class Branches(nn.Module):
    """MulT's body, which PAMD's student shares. A lone modality attends to itself."""

    def __init__(self, modalities: list[str], settings: TransformerSettings, cross_modal: bool = True) -> None:
        super().__init__()
        self.modalities, self.cross_modal = modalities, cross_modal
        self.pairs = stream_order(modalities) or [(modalities[0], modalities[0])]
        self.width = settings.width * max(len(modalities) - 1, 1)
        self.streams = settings.encoders(len(self.pairs))
        self.memories = settings.encoders(len(modalities), self.width)

    def forward(
        self, tokens: dict[str, Tokens], trace: list[str]
    ) -> tuple[dict[str, Tensor], dict[tuple[str, str], Trace]]:
        """Each branch's last step, (samples, width), and the traces of the branches that `trace` names."""
        traces = {pair: Trace() for pair in self.pairs if pair[0] in trace}
        sources = [tokens[source] for _, source in self.pairs] if self.cross_modal else None
        read = self.streams(
            [tokens[query] for query, _ in self.pairs], sources, traces=[traces.get(p) for p in self.pairs]
        )
        joined = [
            Tokens(
                torch.cat([s for s, (query, _) in zip(read, self.pairs, strict=True) if query == name], 1),
                tokens[name].layout,
            )
            for name in self.modalities
        ]
        return dict(zip(self.modalities, self.memories(joined, only="last"), strict=True)), traces


class Mult(Method[MultSettings]):
    settings_type = MultSettings
    exportable = True

    def __init__(self, shape: Shape, settings: MultSettings) -> None:
        super().__init__(shape, settings)
        # The paper's bias-free convolutions have kernel 1, which makes them these projections.
        self.embeddings = settings.embeddings(shape)
        self.branches = Branches(self.modalities, settings)
        self.head = ResidualHead(self.branches.width * len(self.modalities), shape.outputs, settings.dropout)

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        return self.branches.streams.last_projections() if role == "fusion" else super().parameters_with_role(role)

    def forward(self, batch: Batch, trace: list[str] | None = None) -> Output:
        """`trace` names the branches whose attention maps are wanted."""
        branches, traces = self.branches(self.embeddings(batch, dense=bool(trace)), trace or [])
        fused = zeroed(torch.stack(list(branches.values()), 1), batch.presence).flatten(1)
        return Output(self.head(fused), fused, branches, traces=traces)
