"""What every method's network looks like from outside."""

from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.nn.losses import score_of, task_loss
from tenor.nn.transformer import StackedNorm, Trace

Task = Literal["regression", "classification"]
Role = Literal["all", "norm", "fusion"]


@dataclass(frozen=True)
class Shape:
    widths: dict[str, int]  # per modality, in the batch's order
    task: Task

    @property
    def outputs(self) -> int:
        return 1 if self.task == "regression" else 3


@dataclass(frozen=True)
class Output:
    prediction: Tensor  # (samples, 1) scores on the common scale, or (samples, 3) logits
    embedding: Tensor  # (samples, width), fused
    modality_embeddings: dict[str, Tensor] = field(default_factory=dict)
    alone: dict[str, Output] = field(default_factory=dict)  # what it would be, given only that modality
    expected_error: Tensor | None = None  # (samples,) by the network's own estimate
    chances: Tensor | None = None  # (samples, 3) of the classes, from a network that has them beside a score
    traces: dict[tuple[str, str], Trace] = field(default_factory=dict)  # by (query, source), on request

    @property
    def score(self) -> Tensor:
        return score_of(self.prediction)


@dataclass(frozen=True)
class Example:
    """One training batch."""

    batch: Batch  # after modality dropout
    full: Batch  # before it; what is really missing from the data is missing here too
    target: Tensor  # (samples,) on the common scale


class Network(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.modalities = list(shape.widths)

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def loss(self, example: Example) -> Tensor:
        return task_loss(self(example.batch).prediction, example.target)

    def embed_views(self, batch: Batch, reduced: Batch) -> tuple[Tensor, Tensor]:
        """Embeddings of two views of a batch. One pass saves calls, and each view still draws its own dropout."""
        original, dropped = self(batch.followed_by(reduced)).embedding.chunk(2)
        return original, dropped

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        """Adapters ask for parameters by role, so nothing matches on a layer's name."""
        if role == "all":
            return list(self.parameters())
        if role == "norm":
            return [
                p
                for module in self.modules()
                if isinstance(module, nn.LayerNorm | StackedNorm)
                for p in module.parameters()
            ]
        return []
