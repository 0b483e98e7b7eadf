"""Layers for networks that turn each modality into one vector."""

from collections.abc import Callable, Mapping
from itertools import pairwise

from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.nn.masked import first_step, masked_mean, zeroed
from tenor.nn.per_modality import PerModality
from tenor.nn.transformer import StackedNorm


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU, rate: float = 0.0) -> nn.Sequential:
    """Linear layers, with an activation and dropout between each two."""
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation(), nn.Dropout(rate))]
    return nn.Sequential(*layers[:-2])


class Rescale(StackedNorm):
    """A gain and a shift per feature. Before a linear layer it adds nothing to what a network can express, and
    it gives the adapters that train normalisation layers something to train in a network that has none."""

    def __init__(self, width: int) -> None:
        super().__init__(1, width)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.bias[0].addcmul(vectors, self.weight[0])


class Sentence(nn.Module):
    """A text's one vector: the mean of its tokens' states, or the first token's."""

    def __init__(self, first_token: bool = False) -> None:
        super().__init__()
        self.pool = first_step if first_token else masked_mean

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return self.pool(values, mask)


class Vectors(nn.Module):
    """Each modality's vector, which is zero where it is missing."""

    def __init__(self, encoders: Mapping[str, nn.Module], widths: Mapping[str, int]) -> None:
        """An encoder takes values and a mask to (samples, its width)."""
        super().__init__()
        self.widths = dict(widths)
        self.encoders = PerModality(encoders)
        self.rescales = PerModality({name: Rescale(width) for name, width in widths.items()})

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {
            name: zeroed(self.rescales[name](encoder(batch.values[name], batch.masks[name])), batch.masks[name].any(1))
            for name, encoder in self.encoders.items()
        }
