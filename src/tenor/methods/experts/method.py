"""Experts: one per modality, each with a score and its own uncertainty, fused by precision.

A missing modality is a missing term, so experts may be trained on corpora that share no samples. They are
fitted in closed form. The few parameters of the fusion then learn from their out-of-fold opinions.

Expert m gives a polarity μ_m and an expected error e_m, so a precision τ_m = 1 / e_m². The prior's are μ_0 and τ_0.

    τ = τ_0 + Σ transfer_m · max(τ_m - τ_0, 0)        each τ_m contains the prior's, which must count only once
    w_m = transfer_m · τ_m / τ · exp(Σ_n overlap_mn)   over the modalities n that are present
    μ = μ_0 + Σ w_m · (μ_m - μ_0)                      and likewise for neutrality
"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
import polars as pl
import torch
from pydantic import Field
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.labels import LIMIT
from tenor.data.missing import after_dropout
from tenor.data.splits import shuffled_positions
from tenor.methods.base import Method
from tenor.methods.experts.expert import EXPECTED_ERROR, NEUTRALITY, POLARITY, Evidence, Expert
from tenor.nn.losses import class_targets, score_of, task_losses
from tenor.nn.masked import masked_mean, zeroed
from tenor.nn.network import Output, Role, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.ridge import FOLDS
from tenor.nn.trainer import Labelled, Trainer
from tenor.settings import Chance, Count, Positive, Schedule, Share, Weight
from tenor.system.errors import TenorError
from tenor.system.progress import progress

_NEUTRAL_WITHIN = 0.25


class ExpertsSettings(Schedule):
    centres: Annotated[int, Field(ge=0, le=4096)] = 256
    weights: str = ""  # a column of sample weights
    balance: Chance = 0.25  # for classes: 0 weighs every sample alike, and 1 every class
    distillation: Share = 0.0  # refit each expert toward the fused prediction, as PAMD's student does
    # The schedule is the fusion's.
    epochs: Count = 30
    batch_size: Count = 32
    learning_rate: Positive = 0.03
    decay_every: Count = 20
    weight_decay: Weight = 0.0
    modality_dropout: Chance = 0.5


class Fusion(nn.Module):
    prior: Tensor  # the labels' mean, their share of neutrals, and the error of always answering the mean
    transfer: Tensor  # (modalities,) how well each expert carries over to new data; only the ratios matter

    def __init__(self, modalities: int, outputs: int) -> None:
        super().__init__()
        # The correction for experts that know the same things: log-gain of the row's expert beside the column's.
        self.overlap = nn.Parameter(torch.zeros(modalities, modalities))
        self.steepness = nn.Parameter(torch.zeros(()))
        self.offsets = nn.Parameter(torch.zeros(outputs))
        self.gate = nn.Parameter(torch.tensor([3.0, 1.0]))
        self.register_buffer("prior", torch.tensor([0.0, 0.0, 1.0]))
        self.register_buffer("transfer", torch.ones(modalities))

    def forward(self, opinions: Tensor, presence: Tensor) -> tuple[Tensor, Tensor]:
        """Opinions (samples, modalities, 3) to a prediction and its expected error."""
        transfer = self.transfer * presence
        transfer = transfer / transfer.amax(1, keepdim=True).clamp(min=1e-9)
        precisions = opinions[..., EXPECTED_ERROR].pow(-2) * presence
        prior_precision = self.prior[EXPECTED_ERROR].pow(-2)
        # Experts that know less than the prior set the floor themselves, so that a lone one is left as it is.
        floor = torch.where(presence.any(1), precisions.amax(1).clamp(max=prior_precision), prior_precision)
        total = floor + ((precisions - prior_precision).relu() * transfer).sum(1)
        weights = precisions * transfer / total[:, None] * (presence.to(transfer.dtype) @ self.overlap.T).exp()
        prior = self.prior[:EXPECTED_ERROR]
        fused = prior + (weights[..., None] * (opinions[..., :EXPECTED_ERROR] - prior)).sum(1)
        polarity = self.steepness.exp() * fused[:, POLARITY]
        polar_logit = self.gate[0] - 4 * self.gate[1] * fused[:, NEUTRALITY]  # of not being neutral
        if len(self.offsets) == 3:
            return torch.stack([-polarity, -polar_logit, polarity], 1) + self.offsets, total.rsqrt()
        # The gate draws likely neutrals toward zero, and can't change a sign.
        score = LIMIT * ((polarity + self.offsets) / LIMIT).tanh() * polar_logit.sigmoid()
        return score[:, None], total.rsqrt()


class Experts(Method[ExpertsSettings]):
    settings_type = ExpertsSettings
    exportable = True
    pooled = True

    def __init__(self, shape: Shape, settings: ExpertsSettings) -> None:
        super().__init__(shape, settings)
        # Few features have little room for centres to differ in.
        self.experts = PerModality({m: Expert(n, min(settings.centres, 32 + 2 * n)) for m, n in shape.widths.items()})
        self.fusion = Fusion(len(self.modalities), shape.outputs)

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        if role == "norm":
            return [parameter for _, expert in self.experts.items() for parameter in (expert.gain, expert.shift)]
        return list(self.fusion.parameters()) if role == "fusion" else super().parameters_with_role(role)

    def _opinions(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        features = {m: e.normalise(masked_mean(batch.values[m], batch.masks[m])) for m, e in self.experts.items()}
        return features, torch.stack([expert(features[name]) for name, expert in self.experts.items()], 1)

    def forward(self, batch: Batch) -> Output:
        presence = batch.presence
        features, opinions = self._opinions(batch)
        prediction, expected_error = self.fusion(opinions, presence)
        alone = torch.eye(len(features), dtype=torch.bool, device=presence.device)
        own = {
            name: score_of(self.fusion(opinions, alone[i].expand_as(presence))[0]) for i, name in enumerate(features)
        }
        embedding = torch.cat([zeroed(part, has) for part, has in zip(features.values(), presence.T, strict=True)], 1)
        return Output(prediction, embedding, features, own, expected_error)

    def _sample_weights(self, train: Labelled) -> np.ndarray:
        name, samples = self.settings.weights, train.feed.store.samples
        if not name:
            return np.ones(len(train))
        weights = samples.get_column(name, default=pl.Series([None])).cast(pl.Float64, strict=False).to_numpy()
        if not (np.isfinite(weights) & (weights > 0)).all():
            raise TenorError(f"weights={name} needs a column of that name, with a positive number in every row.")
        return weights / weights.mean()

    def fit(self, trainer: Trainer) -> None:
        train, settings = trainer.train, self.settings

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None, device=trainer.device)

        def batches(name: str) -> Iterator[tuple[Tensor, Tensor]]:
            has = np.flatnonzero(train.feed.store.features[name].present)
            feed = train.feed.only(name).select(has)
            for rows in feed.by_length():
                batch = feed[rows]
                yield tensor(has[rows]), masked_mean(batch.values[name], batch.masks[name])

        labels, weights = tensor(train.targets), tensor(self._sample_weights(train))
        targets = torch.stack([labels, (labels.abs() < _NEUTRAL_WITHIN).float()], 1)
        folds = tensor((shuffled_positions(train.feed.store.groups, trainer.run.seed) * FOLDS).astype(np.int64))
        presence = tensor(train.feed.store.presence(self.modalities))
        means = weights @ targets / len(train)
        self.fusion.prior.copy_(
            torch.cat([means, (weights @ (labels - means[0]).abs() / len(train)).clamp(min=0.02)[None]])
        )

        def fit_experts(aims: Tensor) -> Tensor:
            experts = progress(list(self.experts.items()), "Experts")
            return torch.stack(
                [e.fit(Evidence(partial(batches, name), aims, folds, weights)) for name, e in experts], 1
            )

        opinions = fit_experts(targets)
        if settings.distillation:
            taught = score_of(self.fusion(opinions, presence)[0]).detach()
            opinions = fit_experts(torch.stack([labels.lerp(taught, settings.distillation), targets[:, 1]], 1))

        if trainer.tuned:
            # Out-of-fold opinions of tuned features have still seen their labels. Only validation samples haven't.
            train = trainer.valid
            labels, weights = tensor(train.targets), tensor(self._sample_weights(train))
            presence = tensor(train.feed.store.presence(self.modalities))
            opinions = tensor(train.feed.map(lambda batch: {"opinions": self._opinions(batch)[1]})["opinions"])
            for name in trainer.tuned:
                column = self.modalities.index(name)
                opinions[:, column] = self.experts[name].recalibrate_error(
                    opinions[:, column], labels, weights * presence[:, column]
                )

        if self.shape.task == "classification":
            classes = class_targets(labels)
            weights = weights * classes.bincount()[classes] ** -settings.balance
            weights = weights / weights.mean()

        def loss(rows: np.ndarray) -> Tensor:
            prediction, _ = self.fusion(opinions[rows], after_dropout(presence[rows], settings.modality_dropout))
            penalty = 10 / len(train) * self.fusion.overlap.square().sum()
            return (task_losses(prediction, labels[rows]) * weights[rows]).mean() + penalty

        # About as many steps for any amount of data: the fusion has a dozen parameters.
        schedule = settings.model_copy(update={"batch_size": max(len(train) // 8, settings.batch_size)})
        trainer.run.optimise("Fusion", self.fusion, list(self.fusion.parameters()), loss, len(train), schedule)
