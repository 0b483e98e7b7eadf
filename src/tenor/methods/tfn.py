"""TFN (Zadeh et al. 2017): the outer product of the modalities' vectors, each behind a 1, under an MLP.

A missing modality's vector is zero, which leaves the products of the others as they are.
"""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.labels import LIMIT
from tenor.methods.baseline import Baseline, BaselineSettings
from tenor.nn.dropout import dropout
from tenor.nn.masked import masked_mean
from tenor.nn.network import Output, Shape
from tenor.nn.recurrent import LastState
from tenor.nn.trainer import Labelled, Trainer
from tenor.nn.vectors import Rescale, Vectors, mlp
from tenor.settings import Count, Positive, Share
from tenor.system.errors import TenorError

_LARGEST_TENSOR = 150_000  # the authors' has 33 × 33 × 129 entries


class SubnetworkSettings(BaselineSettings):
    """With the authors' settings, the LSTM learns the training texts by heart before the other modalities get a say."""

    dropout: Share = 0.1
    text_dropout: Share = 0.7
    batch_size: Count = 64
    learning_rate: Positive = 4e-3


class TfnSettings(SubnetworkSettings):
    fusion_dropout: Share = 0.5


class MeanMlp(nn.Module):
    """The mean over time, batch normalisation and three ReLU layers.

    The normalisation uses the whole training set's statistics, so a batch may have any number of samples.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, features: int, width: int, rate: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(Rescale(features), nn.Dropout(rate), mlp(features, width, width, width), nn.ReLU())
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return self.layers(F.batch_norm(masked_mean(values, mask), self.mean, self.variance, eps=1e-3))


class Subnetworks(Vectors):
    """TFN's encoders, which LMF shares."""

    def __init__(self, shape: Shape, widths: Mapping[str, int], settings: SubnetworkSettings) -> None:
        encoders = {
            name: LastState(features, settings.size(128), widths[name], settings.text_dropout)
            if name == "text"
            else MeanMlp(features, widths[name], settings.dropout)
            for name, features in shape.widths.items()
        }
        super().__init__(encoders, widths)

    def measure(self, train: Labelled) -> None:
        for name, encoder in self.encoders.items():
            if isinstance(encoder, MeanMlp):
                steps = train.feed.store.features[name].pooled()
                means = torch.from_numpy(train.feed.scalings[name](steps.values[steps.starts[steps.present]]))
                encoder.mean.copy_(means.mean(0))
                encoder.variance.copy_(means.var(0, correction=0))


def behind_a_one(vector: Tensor) -> Tensor:
    return F.pad(vector, (1, 0), value=1.0)


def tensor_fusion(vectors: Iterable[Tensor]) -> Tensor:
    """(samples, width_m) each, to (samples, Π (width_m + 1))."""
    return reduce(lambda product, vector: (product[..., None] * vector[:, None]).flatten(1), map(behind_a_one, vectors))


def _narrowed(widths: dict[str, int]) -> dict[str, int]:
    """Each further modality multiplies the tensor's size, so the widest vectors shrink until it fits."""
    if 2 ** len(widths) > _LARGEST_TENSOR:
        raise TenorError(f"The tensor of tfn can't hold {len(widths)} modalities. Use lmf, which never builds it.")
    while math.prod(width + 1 for width in widths.values()) > _LARGEST_TENSOR:
        widths[max(widths, key=widths.__getitem__)] -= 1
    return widths


class Tfn(Baseline[TfnSettings]):
    settings_type = TfnSettings

    def __init__(self, shape: Shape, settings: TfnSettings) -> None:
        super().__init__(shape, settings)
        widths = _narrowed({name: settings.size_for(name, text=32, vision=128, other=32) for name in shape.widths})
        self.vectors = Subnetworks(shape, widths, settings)
        entries, hidden = math.prod(width + 1 for width in widths.values()), settings.size(64)
        self.fusion = nn.Linear(entries, hidden)
        self.head = mlp(hidden, hidden, shape.outputs)

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.parameters()

    def forward(self, batch: Batch) -> Output:
        vectors = self.vectors(batch)
        fused = self.fusion(
            dropout(tensor_fusion(vectors.values()), self.settings.fusion_dropout, self.training)
        ).relu()
        prediction = self.head(fused)
        if self.shape.task == "regression":
            prediction = LIMIT * (2 * prediction.sigmoid() - 1)
        return Output(prediction, fused, vectors)

    def fit(self, trainer: Trainer) -> None:
        self.vectors.measure(trainer.train)
        super().fit(trainer)
