"""A method: typed settings, a network and a loss."""

from typing import ClassVar, Self

from pydantic import model_validator

from tenor.nn.embedding import Embedding, Embeddings
from tenor.nn.network import Network, Shape
from tenor.nn.trainer import Trainer
from tenor.nn.transformer import Encoders
from tenor.settings import Depth, MethodSettings, Schedule, Share, Size


class TransformerSettings(MethodSettings):
    width: Size = 40
    heads: Size = 8
    layers: Depth = 5
    expansion: Depth = 4  # of the feed-forward layers
    embedding_dropout: Share = 0.25
    # Dropout on attention weights rules out the fused kernel on a CPU.
    attention_dropout: Share = 0.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self

    def embeddings(self, shape: Shape) -> Embeddings:
        return Embeddings({m: Embedding(n, self.width, self.embedding_dropout) for m, n in shape.widths.items()})

    def encoders(self, streams: int, width: int | None = None) -> Encoders:
        return Encoders(
            streams, width or self.width, self.heads, self.layers, self.dropout, self.attention_dropout, self.expansion
        )


class Method[S: Schedule](Network):
    settings_type: ClassVar[type[Schedule]] = MethodSettings
    # True if the network reads only each sequence's mean, so that pooled features are enough.
    pooled: ClassVar[bool] = False
    # True if `torch.export` can trace it with the numbers of samples and steps left open.
    exportable: ClassVar[bool] = False
    # True if it reads a tuned encoder through the head that was tuned with it, and so needs few of those texts again.
    keeps_tuned_head: ClassVar[bool] = False

    def __init__(self, shape: Shape, settings: S) -> None:
        super().__init__(shape)
        self.settings = settings

    def fit(self, trainer: Trainer) -> None:
        """Override this to add stages, such as a teacher."""
        assert isinstance(self.settings, MethodSettings)
        trainer.optimise("Training", self, self.settings)
