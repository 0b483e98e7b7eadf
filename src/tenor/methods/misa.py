"""MISA (Hazarika et al. 2020): each modality's vector is split into a shared and a private part, which attention joins.

A missing modality's parts are masked in the attention, and each loss is taken over the samples that have its parts.
"""

from collections.abc import Iterable
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.baseline import Baseline, BaselineSettings
from tenor.nn.buckets import in_buckets
from tenor.nn.losses import squared_task_loss
from tenor.nn.masked import mean_where, zeroed
from tenor.nn.network import Example, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.recurrent import Bidirectional, last_step
from tenor.nn.vectors import Sentence, mlp
from tenor.settings import Count, Positive, Share, Weight

_MOMENTS = 5
_HEADS = 2


class MisaSettings(BaselineSettings):
    similarity: Weight = 1.0
    difference: Weight = 0.3
    reconstruction: Weight = 1.0
    dropout: Share = 0.5
    batch_size: Count = 64
    learning_rate: Positive = 5e-4


def similarity_loss(first: Tensor, second: Tensor) -> Tensor:
    """The central moment discrepancy between two sets of vectors, (samples, width) each."""

    def moments(vectors: Tensor) -> Tensor:
        centred = vectors - vectors.mean(0)
        return torch.stack([vectors.mean(0), *(centred.pow(order).mean(0) for order in range(2, _MOMENTS + 1))])

    return (moments(first) - moments(second)).norm(dim=1).sum()


def difference_loss(first: Tensor, second: Tensor) -> Tensor:
    """How far the same samples' two vectors are from orthogonal. The authors' code averages where the paper sums."""

    def directions(vectors: Tensor) -> Tensor:
        centred = vectors - vectors.mean(0)
        return centred / (centred.norm(dim=1, keepdim=True).detach() + 1e-6)

    return (directions(first).T @ directions(second)).square().mean()


class TwoBiLstms(nn.Module):
    """The four final states of two layers."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.first = Bidirectional(nn.LSTM, features, width)
        self.norm = nn.LayerNorm(2 * width)
        self.second = Bidirectional(nn.LSTM, 2 * width, width)

    def _finals(self, values: Tensor, mask: Tensor) -> Tensor:
        first = self.first(values, mask)
        halves = (states.chunk(2, 2) for states in (first, self.second(self.norm(first), mask)))
        return torch.cat(
            [end for forwards, backwards in halves for end in (last_step(forwards, mask), backwards[:, 0])], 1
        )

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return in_buckets(self._finals, values[mask], mask)


class Branch(nn.Module):
    """What one modality has to itself."""

    def __init__(self, modality: str, features: int, width: int) -> None:
        super().__init__()
        # The authors' LSTMs are as wide as their input, which for a speech encoder's states would be 2,048.
        recurrent = min(features, width)
        self.encoder = Sentence() if modality == "text" else TwoBiLstms(features, recurrent)
        encoded = features if modality == "text" else 4 * recurrent
        self.project = nn.Sequential(nn.Linear(encoded, width), nn.ReLU(), nn.LayerNorm(width))
        self.private = nn.Linear(width, width)
        self.rebuild = nn.Linear(width, width)


class Misa(Baseline[MisaSettings]):
    settings_type = MisaSettings

    def __init__(self, shape: Shape, settings: MisaSettings) -> None:
        super().__init__(shape, settings)
        width = _HEADS * settings.size(128 // _HEADS)
        self.branches = PerModality({name: Branch(name, features, width) for name, features in shape.widths.items()})
        self.shared = nn.Linear(width, width)
        self.fusion = nn.TransformerEncoderLayer(width, _HEADS, settings.size(2048), batch_first=True)
        self.head = mlp(2 * len(shape.widths) * width, settings.size(384), shape.outputs, rate=settings.dropout)

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.self_attn.parameters()

    def parts(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The whole vectors, their shared parts and their private parts: (samples, modalities, width) each."""
        whole = {m: b.project(b.encoder(batch.values[m], batch.masks[m])) for m, b in self.branches.items()}
        private = torch.stack([branch.private(whole[name]) for name, branch in self.branches.items()], 1)
        stacked = torch.stack(list(whole.values()), 1)
        return stacked, self.shared(stacked).sigmoid(), private.sigmoid()

    def _output(self, shared: Tensor, private: Tensor, presence: Tensor) -> Output:
        present = presence.repeat(1, 2)
        ignored = ~present & present.any(1, keepdim=True)  # attention needs a key, even in an empty sample
        fused = zeroed(self.fusion(torch.cat([private, shared], 1), src_key_padding_mask=ignored), present).flatten(1)
        return Output(self.head(fused), fused, dict(zip(self.modalities, (shared + private).unbind(1), strict=True)))

    def forward(self, batch: Batch) -> Output:
        _, shared, private = self.parts(batch)
        return self._output(shared, private, batch.presence)

    def loss(self, example: Example) -> Tensor:
        (whole, shared, private), presence = self.parts(example.batch), example.batch.presence
        similarities, differences, errors = [], [], []
        for m, (_, branch) in enumerate(self.branches.items()):
            has = presence[:, m]
            rebuilt = branch.rebuild(private[:, m] + shared[:, m])
            errors.append(mean_where(F.mse_loss(rebuilt, whole[:, m], reduction="none").mean(1), has))
            differences.append(difference_loss(private[has, m], shared[has, m]))
        for m, n in combinations(range(len(self.modalities)), 2):
            both = presence[:, m] & presence[:, n]
            differences.append(difference_loss(private[both, m], private[both, n]))
            if both.any():
                similarities.append(similarity_loss(shared[both, m], shared[both, n]))
        return (
            squared_task_loss(self._output(shared, private, presence).prediction, example.target)
            + self.settings.similarity * sum(similarities) / max(len(similarities), 1)
            + self.settings.difference * sum(differences)
            + self.settings.reconstruction * sum(errors) / len(errors)
        )
