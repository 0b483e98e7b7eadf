"""Experts: one per modality, each with a score and its own uncertainty, fused by precision.

A missing modality is a missing term, so experts may be trained on corpora that share no samples. They are
fitted in closed form. The few parameters of the fusion then learn from their out-of-fold opinions.

Expert m gives a polarity μ_m and an expected error e_m, so a precision τ_m = 1 / e_m². The prior's are μ_0 and τ_0.

    τ = τ_0 + Σ transfer_m · max(τ_m - τ_0, 0)        each τ_m contains the prior's, which must count only once
    w_m = transfer_m · τ_m / τ · exp(Σ_n overlap_mn)   over the modalities n that are present
    μ = μ_0 + Σ w_m · (μ_m - μ_0)                      and likewise for neutrality
"""

import numpy as np
import torch
from torch import Tensor, nn

from tenor.data.labels import LIMIT
from tenor.data.missing import after_dropout
from tenor.methods.experts.expert import EXPECTED_ERROR, NEUTRALITY, POLARITY
from tenor.methods.experts.panel import Panel, PanelSettings, aims_of
from tenor.nn.losses import class_targets, score_of, task_losses
from tenor.nn.network import Shape
from tenor.nn.trainer import Trainer
from tenor.settings import Chance, Share

# In groups. The samples of one video or thread err to the same side, so a few groups say little about a bias.
_BIAS_PENALTY = 20.0


class ExpertsSettings(PanelSettings):
    balance: Chance = 0.25  # for classes: 0 weighs every sample alike, and 1 every class
    distillation: Share = 0.0  # refit each expert toward the fused prediction, as PAMD's student does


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

    @property
    def bias(self) -> Tensor:
        """How far the offsets favour the positive side."""
        return self.offsets[0] if len(self.offsets) == 1 else (self.offsets[2] - self.offsets[0]) / 2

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


class Experts(Panel[ExpertsSettings]):
    settings_type = ExpertsSettings
    fusion: Fusion

    def __init__(self, shape: Shape, settings: ExpertsSettings) -> None:
        super().__init__(shape, settings)
        self.fusion = Fusion(len(self.modalities), shape.outputs)

    def fuse(self, opinions: Tensor, presence: Tensor) -> dict[str, Tensor]:
        prediction, expected_error = self.fusion(opinions, presence)
        return {"prediction": prediction, "expected_error": expected_error}

    def fit(self, trainer: Trainer) -> None:
        train, settings = trainer.train, self.settings
        labels, weights, presence = self.columns(train)
        means = weights @ aims_of(labels) / len(train)
        error = (weights @ (labels - means[POLARITY]).abs() / len(train)).clamp(min=0.02)
        self.fusion.prior.copy_(torch.cat([means, error[None]]))
        opinions = self.fit_experts(trainer, aims_of(labels), self.modalities)
        if settings.distillation:
            aims, taught = aims_of(labels), score_of(self.fusion(opinions, presence)[0]).detach()
            aims[:, POLARITY] = labels.lerp(taught, settings.distillation)
            opinions = self.fit_experts(trainer, aims, self.modalities)

        bias_penalty = 0.0
        if trainer.tuned:
            # Out-of-fold opinions of tuned features have still seen their labels. Only validation samples haven't.
            train = trainer.valid
            bias_penalty = _BIAS_PENALTY / len(np.unique(train.feed.store.groups))
            (labels, weights, presence), opinions = self.columns(train), self.opinions_of(train)
            for name in trainer.tuned:
                column, expert = self.modalities.index(name), self.experts[name]
                opinions[:, column] = expert.recalibrate_error(
                    opinions[:, column], labels, weights * presence[:, column]
                )

        if self.shape.task == "classification":
            classes = class_targets(labels)
            weights = weights * classes.bincount()[classes] ** -settings.balance
            weights = weights / weights.mean()

        def loss(rows: np.ndarray) -> Tensor:
            prediction, _ = self.fusion(opinions[rows], after_dropout(presence[rows], settings.modality_dropout))
            penalty = 10 / len(train) * self.fusion.overlap.square().sum() + bias_penalty * self.fusion.bias.square()
            return (task_losses(prediction, labels[rows]) * weights[rows]).mean() + penalty

        self.fit_fusion(trainer, loss, len(train))
