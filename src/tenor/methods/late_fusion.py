"""CASP's late-fusion backbone (Guo et al. 2025): an encoder per modality, joined at their first steps."""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.heads import ResidualHead
from tenor.nn.masked import zeroed
from tenor.nn.network import Group, Output, Shape
from tenor.nn.packing import pack
from tenor.nn.per_modality import PerModality
from tenor.nn.transformer import Attention, Embedding, Tokens


class LateFusionSettings(TransformerSettings):
    # One attention block across modalities, which the `rf` adapter switches on and trains.
    fusion_attention: bool = False


class LateFusion(Method[LateFusionSettings]):
    settings_type = LateFusionSettings

    def __init__(self, shape: Shape, settings: LateFusionSettings) -> None:
        super().__init__(shape, settings)
        self.embeddings = settings.embeddings(shape)
        self.encoders = PerModality({name: settings.encoder() for name in shape.widths})
        self.head = ResidualHead(settings.width * len(shape.widths), shape.outputs, settings.dropout)
        self.fusion = self._identity_attention() if settings.fusion_attention else None

    def _identity_attention(self) -> Attention:
        """With zero values the block adds nothing, until they are trained."""
        width = self.settings.width
        attention = Attention(width, self.settings.heads).to(self.head.out.weight.device)
        with torch.no_grad():
            for zero in (attention.key_value.weight[width:], attention.key_value.bias, attention.out.bias):
                zero.zero_()
            nn.init.eye_(attention.out.weight)
        return attention

    def parameter_group(self, group: Group) -> list[nn.Parameter]:
        if group != "fusion":
            return super().parameter_group(group)
        if self.fusion is None:
            self.fusion = self._identity_attention()
            self.settings = self.settings.model_copy(update={"fusion_attention": True})
        return self.fusion.projections()

    def _encode(self, name: str, values: Tensor, mask: Tensor) -> Tensor:
        (layout,) = pack([mask])
        return self.encoders[name](self.embeddings[name](values, mask, layout), only=layout.first)

    def _encode_all(self, batch: Batch) -> Tensor:
        """(samples, modalities, width)"""
        parts = [self._encode(name, batch.values[name], batch.masks[name]) for name in self.modalities]
        return torch.stack(parts, 1)

    def _fuse(self, encoded: Tensor, presence: Tensor) -> Tensor:
        if self.fusion is not None:
            (layout,) = pack([presence], dense=True)
            source = Tokens(layout.spread(encoded[presence]), layout)
            encoded = encoded + self.fusion(encoded.flatten(0, 1), [encoded.shape[1]], source).view_as(encoded)
        return zeroed(encoded, presence).flatten(1)

    def forward(self, batch: Batch) -> Output:
        encoded = self._encode_all(batch)
        fused = self._fuse(encoded, batch.presence)
        return Output(self.head(fused), fused, dict(zip(self.modalities, encoded.unbind(1), strict=True)))

    def embed_views(self, batch: Batch, reduced: Batch) -> tuple[Tensor, Tensor]:
        """Dropping a modality leaves the others' encodings as they are: only shortened sequences run again."""
        encoded = self._encode_all(batch)
        again = encoded.clone()
        for index, name in enumerate(self.modalities):
            mask = reduced.masks[name]
            shortened = mask.any(1) & (mask != batch.masks[name]).any(1)
            if shortened.any():
                again[shortened, index] = self._encode(name, batch.values[name][shortened], mask[shortened])
        return self._fuse(encoded, batch.presence), self._fuse(again, reduced.presence)
