"""CASP's early-fusion backbone (Guo et al. 2025): one encoder over the modalities joined in time."""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.dropout import dropout
from tenor.nn.embedding import Embedding
from tenor.nn.heads import ResidualHead
from tenor.nn.network import Output, Role, Shape
from tenor.nn.packing import Tokens, pack
from tenor.nn.per_modality import PerModality


class EarlyFusion(Method[TransformerSettings]):
    settings_type = TransformerSettings
    exportable = True

    def __init__(self, shape: Shape, settings: TransformerSettings) -> None:
        super().__init__(shape, settings)
        # The bias tells the encoder which modality a step came from.
        self.embeddings = PerModality(
            {m: Embedding(n, settings.width, 0.0, bias=True) for m, n in shape.widths.items()}
        )
        self.encoder = settings.encoders(1)
        self.head = ResidualHead(settings.width, shape.outputs, settings.dropout)

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        if role == "fusion":
            return self.encoder.last_projections()
        return super().parameters_with_role(role)

    def _project(self, batch: Batch) -> Tensor:
        """(samples, all modalities' steps, width)"""
        pairs = self.embeddings.items()
        return torch.cat([embedding.padded(batch.values[name], batch.masks[name]) for name, embedding in pairs], 1)

    def _joined_mask(self, batch: Batch) -> Tensor:
        return torch.cat([batch.masks[name] for name in self.modalities], 1)

    def _encode(self, projected: Tensor, mask: Tensor) -> Tensor:
        (layout,) = pack([mask])
        states = layout.scatter(projected[mask]) + layout.encode_positions(self.settings.width)
        tokens = Tokens(dropout(states, self.settings.embedding_dropout, self.training), layout)
        return self.encoder([tokens], only="first")[0]

    def forward(self, batch: Batch) -> Output:
        fused = self._encode(self._project(batch), self._joined_mask(batch))
        return Output(self.head(fused), fused)

    def embed_views(self, batch: Batch, reduced: Batch) -> tuple[Tensor, Tensor]:
        """Both views share one projection and one packed pass."""
        masks = torch.cat([self._joined_mask(batch), self._joined_mask(reduced)])
        original, dropped = self._encode(self._project(batch).repeat(2, 1, 1), masks).chunk(2)
        return original, dropped
