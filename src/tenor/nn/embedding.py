"""From a modality's features to a transformer's tokens."""

from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.nn.dropout import dropout
from tenor.nn.packing import Layout, Tokens, pack
from tenor.nn.per_modality import PerModality


class Embedding(nn.Module):
    """A modality's real steps, projected to the model's width and given positions."""

    def __init__(self, features: int, width: int, rate: float, bias: bool = False) -> None:
        super().__init__()
        self.project = nn.Linear(features, width, bias=bias)
        self.rate = rate

    def steps(self, values: Tensor, mask: Tensor) -> Tensor:
        """(real steps, width), without positions."""
        return self.project(values.flatten(0, 1).index_select(0, mask.flatten().nonzero()[:, 0]))

    def padded(self, values: Tensor, mask: Tensor) -> Tensor:
        """(samples, steps, width), zero under the mask and without positions."""
        steps = self.steps(values, mask)
        return steps.new_zeros(*mask.shape, steps.shape[1]).index_put((mask,), steps)

    def forward(self, values: Tensor, mask: Tensor, layout: Layout) -> Tokens:
        return self.place(self.steps(values, mask), layout)

    def place(self, steps: Tensor, layout: Layout) -> Tokens:
        states = layout.scatter(steps) + layout.encode_positions(self.project.out_features)
        return Tokens(dropout(states, self.rate, self.training), layout)


class Embeddings(PerModality[Embedding]):
    def forward(self, batch: Batch, dense: bool = False) -> dict[str, Tokens]:
        """Every modality's tokens, in the same buckets."""
        layouts = pack([batch.masks[name] for name, _ in self.items()], dense)
        return {
            name: embedding(batch.values[name], batch.masks[name], layout)
            for (name, embedding), layout in zip(self.items(), layouts, strict=True)
        }
