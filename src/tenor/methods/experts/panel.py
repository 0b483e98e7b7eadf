"""What `experts` and `hurdle` share: an expert per modality, fitted in closed form, under a small fusion."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import polars as pl
import torch
from pydantic import Field
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.splits import shuffled_positions
from tenor.methods.base import Method
from tenor.methods.experts.expert import Evidence, Expert
from tenor.nn.masked import masked_mean, zeroed
from tenor.nn.network import Output, Role, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.ridge import FOLDS
from tenor.nn.supervision import weights_of
from tenor.nn.trainer import Labelled, Trainer
from tenor.settings import Chance, Count, Positive, Schedule, Weight
from tenor.system.errors import TenorError
from tenor.system.progress import progress

_NEUTRAL_WITHIN = 0.25


class PanelSettings(Schedule):
    centres: Annotated[int, Field(ge=0, le=4096)] = 256
    linear: list[str] = Field(default_factory=list)  # modalities without centres, which new domains lie far from
    weights: str = ""  # a column of sample weights
    # By modality. Cross-validation picks the penalty for more of the same data, and other data wants a heavier one.
    least_penalty: dict[str, Positive] = Field(default_factory=dict)
    # The schedule is the fusion's.
    epochs: Count = 30
    batch_size: Count = 32
    learning_rate: Positive = 0.03
    decay_every: Count = 20
    weight_decay: Weight = 0.0
    modality_dropout: Chance = 0.5


def aims_of(labels: Tensor) -> Tensor:
    """What an expert learns, (samples, 2): POLARITY and NEUTRALITY."""
    return torch.stack([labels, (labels.abs() < _NEUTRAL_WITHIN).float()], 1)


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None, device=device)


class Panel[S: PanelSettings](Method[S]):
    exportable = True
    pooled = True
    fusion: nn.Module

    def __init__(self, shape: Shape, settings: S) -> None:
        super().__init__(shape, settings)
        self.experts = PerModality({name: Expert(n, self.centres(name, n)) for name, n in shape.widths.items()})

    def centres(self, modality: str, width: int) -> int:
        """Few features have little room for centres to differ in."""
        return 0 if modality in self.settings.linear else min(self.settings.centres, 32 + 2 * width)

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        if role == "norm":
            return [parameter for _, expert in self.experts.items() for parameter in (expert.gain, expert.shift)]
        return list(self.fusion.parameters()) if role == "fusion" else super().parameters_with_role(role)

    def opinions(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """Each modality's pooled features, and what the experts make of them: (samples, modalities, outputs)."""
        features = {m: e.normalise(masked_mean(batch.values[m], batch.masks[m])) for m, e in self.experts.items()}
        return features, torch.stack([expert(features[name]) for name, expert in self.experts.items()], 1)

    def opinions_of(self, data: Labelled) -> Tensor:
        return _tensor(data.feed.map(lambda batch: {"all": self.opinions(batch)[1]})["all"], data.feed.device)

    def fuse(self, opinions: Tensor, presence: Tensor) -> dict[str, Tensor]:
        """The fields of an `Output` that the fusion gives."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Output:
        """The experts run once, and one pass of the fusion takes them together and each alone."""
        (features, opinions), presence = self.opinions(batch), batch.presence
        lone = torch.eye(len(self.modalities), dtype=torch.bool, device=presence.device)
        patterns = torch.cat([presence[None], presence & lone[:, None]])
        fused = self.fuse(opinions.repeat(len(patterns), 1, 1), patterns.flatten(0, 1))
        by_pattern = {name: values.unflatten(0, patterns.shape[:2]) for name, values in fused.items()}

        def output(pattern: int, embedding: Tensor) -> Output:
            fields: dict[str, Any] = {name: values[pattern] for name, values in by_pattern.items()}
            return Output(embedding=embedding, **fields)

        joined = torch.cat([zeroed(part, presence[:, column]) for column, part in enumerate(features.values())], 1)
        alone = {name: output(pattern, part) for pattern, (name, part) in enumerate(features.items(), 1)}
        return replace(output(0, joined), modality_embeddings=features, alone=alone)

    def columns(self, data: Labelled) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's label, weight and modalities."""
        store, name = data.feed.store, self.settings.weights
        weights = weights_of(store)
        if name:
            given = store.samples.get_column(name, default=pl.Series([None])).cast(pl.Float64, strict=False).to_numpy()
            if not (np.isfinite(given) & (given > 0)).all():
                raise TenorError(f"weights={name} needs a column of that name, with a positive number in every row.")
            weights = weights * given
        arrays = (data.targets, weights / weights.mean(), store.presence(self.modalities))
        labels, scaled_weights, presence = (_tensor(array, data.feed.device) for array in arrays)
        return labels, scaled_weights, presence

    def fit_experts(self, trainer: Trainer, aims: Tensor, names: list[str]) -> Tensor:
        """Returns their out-of-fold opinions of the training samples, and zeros for the other experts'."""
        train, device = trainer.train, trainer.device
        folds = (shuffled_positions(train.feed.store.groups, trainer.run.seed) * FOLDS).astype(np.int64)

        def batches(name: str) -> Iterator[tuple[Tensor, Tensor]]:
            has = np.flatnonzero(train.feed.store.features[name].present)
            feed = train.feed.only(name).select(has)
            for rows in feed.by_length():
                batch = feed[rows]
                yield _tensor(has[rows], device), masked_mean(batch.values[name], batch.masks[name])

        opinions, (_, weights, _) = aims.new_zeros(len(train), len(self.modalities), 3), self.columns(train)
        for name in progress(names, "Experts"):
            least_penalty = self.settings.least_penalty.get(name, 0.0)
            evidence = Evidence(partial(batches, name), aims, _tensor(folds, device), weights)
            opinions[:, self.modalities.index(name)] = self.experts[name].fit(evidence, least_penalty)
        return opinions

    def fit_fusion(self, trainer: Trainer, loss: Callable[[np.ndarray], Tensor], samples: int) -> None:
        """In about as many steps for any amount of data, since a fusion has few parameters."""
        schedule = self.settings.model_copy(update={"batch_size": max(samples // 8, self.settings.batch_size)})
        trainer.run.optimise("Fusion", self.fusion, list(self.fusion.parameters()), loss, samples, schedule)
