"""CASP's early-fusion backbone (Guo et al. 2025): one encoder over the modalities joined in time."""

import torch
from torch import nn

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

    def forward(self, batch: Batch) -> Output:
        projected = [
            embedding.padded(batch.values[name], batch.masks[name]) for name, embedding in self.embeddings.items()
        ]
        mask = torch.cat([batch.masks[name] for name in self.modalities], 1)
        (layout,) = pack([mask])
        states = layout.scatter(torch.cat(projected, 1)[mask]) + layout.encode_positions(self.settings.width)
        tokens = Tokens(dropout(states, self.settings.embedding_dropout, self.training), layout)
        (fused,) = self.encoder([tokens], only="first")
        return Output(self.head(fused), fused)
