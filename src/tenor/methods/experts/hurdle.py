"""Experts fused by the hurdle model (nn/hurdle.py), in which a modality can say how surely and not which way.

Each expert m gives evidence on the side, on being polar at all, and on strength. Each kind k is summed apart:

    evidence_k = Σ_m (scale_mk · evidence_mk + bias_mk) · exp(Σ_n overlap_mnk)    over the modalities that are present

So a raised voice can make mild words count, while the words still choose the side. A side is learned only from polar
samples, so beside other modalities it is also multiplied by the expert's own chance that the sample is polar.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.missing import after_dropout
from tenor.methods.experts.expert import NEUTRALITY, POLARITY
from tenor.methods.experts.panel import Panel, PanelSettings, aims_of
from tenor.nn import hurdle
from tenor.nn.network import Shape
from tenor.nn.supervision import targets_of, visits_of
from tenor.nn.trainer import Trainer
from tenor.settings import Chance, Count

# The log-gain of another modality beside words, unless samples that have both show better. Faces and voices are
# learned from posed ones, and alone they seem far surer than they should be of a stranger.
_BESIDE_WORDS = -1.6
_OVERLAP_PENALTY = 2.0  # in samples


class HurdleSettings(PanelSettings):
    balance: Chance = 0.0  # 0 learns each corpus's shares of the classes, and 1 learns as if they were equal
    epochs: Count = 60
    decay_every: Count = 45


class Fusion(nn.Module):
    def __init__(self, modalities: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(modalities, 4))
        self.bias = nn.Parameter(torch.zeros(modalities, 4))
        self.overlap = nn.Parameter(torch.zeros(modalities, modalities, 4))

    def forward(self, evidence: Tensor, presence: Tensor) -> Tensor:
        """(samples, modalities, 4) to (samples, 4)."""
        present = presence.to(evidence.dtype)
        others = 1 - torch.eye(presence.shape[1], device=presence.device)
        gains = torch.einsum("sn,mnk->smk", present, self.overlap * others[..., None]).exp()
        own = self.scale * evidence + self.bias
        has_opinion = torch.where(present @ others > 0, own[..., hurdle.POLAR].sigmoid(), 1)
        gains = torch.cat([gains[..., :1] * has_opinion[..., None], gains[..., 1:]], -1)
        return (own * gains * present[..., None]).sum(1)


def _as_evidence(opinions: Tensor) -> Tensor:
    """A ridge regression's outputs, near the logits that they stand for."""
    polarity, neutrality = opinions[..., POLARITY], opinions[..., NEUTRALITY]
    return torch.stack([1.5 * polarity, 2 - 4 * neutrality, polarity.abs() - 1, torch.zeros_like(polarity)], -1)


class Hurdle(Panel[HurdleSettings]):
    settings_type = HurdleSettings
    keeps_tuned_head = True
    fusion: Fusion
    is_tuned: Tensor

    def __init__(self, shape: Shape, settings: HurdleSettings) -> None:
        super().__init__(shape, settings)
        self.fusion = Fusion(len(self.modalities))
        # Where the text encoder was tuned, the head that it was tuned under takes the place of the text's expert.
        self.head = nn.Linear(shape.widths.get("text", 1), 4)
        self.register_buffer("is_tuned", torch.zeros(len(self.modalities), 1, dtype=torch.bool))

    def centres(self, modality: str, width: int) -> int:
        return 0 if modality == "text" else super().centres(modality, width)

    def opinions(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        features, opinions = super().opinions(batch)
        evidence = _as_evidence(opinions)
        if "text" in features:
            evidence = torch.where(self.is_tuned, self.head(features["text"])[:, None], evidence)
        return features, evidence

    def fuse(self, opinions: Tensor, presence: Tensor) -> dict[str, Tensor]:
        fused = self.fusion(opinions, presence)
        log_chances = hurdle.log_chances(fused)
        prediction = hurdle.score(fused)[:, None] if self.shape.task == "regression" else log_chances
        return {"prediction": prediction, "expected_error": hurdle.expected_error(fused), "chances": log_chances.exp()}

    @torch.no_grad()
    def _take_head(self, trainer: Trainer) -> None:
        """It read the features as they were, and here they are standardised."""
        assert trainer.text_head is not None
        scaling, weight, bias = trainer.train.feed.scalings["text"], trainer.text_head[:, :-1], trainer.text_head[:, -1]
        self.head.weight.copy_(torch.from_numpy(weight * np.nan_to_num(scaling.std, posinf=0)))
        self.head.bias.copy_(torch.from_numpy(bias + weight @ scaling.mean))
        self.is_tuned[self.modalities.index("text")] = True

    def fit(self, trainer: Trainer) -> None:
        """The fusion learns only from opinions that have not seen the sample's label."""
        train, valid, settings = trainer.train, trainer.valid, self.settings
        labels, weights, presence = self.columns(train)
        frozen = [name for name in self.modalities if name != "text" or trainer.text_head is None]
        evidence = _as_evidence(self.fit_experts(trainer, aims_of(labels), frozen))
        if trainer.text_head is not None:
            self._take_head(trainer)
            evidence = torch.where(self.is_tuned, self.opinions_of(train), evidence)
            seen = torch.from_numpy(visits_of(train.feed.store) > 0).to(presence.device)
            presence = presence & ~(seen[:, None] & self.is_tuned.T)

        _, valid_weights, valid_presence = self.columns(valid)
        evidence, presence = torch.cat([evidence, self.opinions_of(valid)]), torch.cat([presence, valid_presence])
        weights = torch.cat([weights, valid_weights]) * presence.any(1)
        weights /= weights.mean()
        targets = [targets_of(part.feed.store, settings.balance, trainer.device) for part in (train, valid)]
        both = hurdle.Targets(*map(torch.cat, zip(*(vars(part).values() for part in targets), strict=True)))

        prior = torch.zeros_like(self.fusion.overlap)
        prior[:, [name == "text" for name in self.modalities]] = _BESIDE_WORDS
        self.fusion.overlap.data.copy_(prior)

        def loss(rows: np.ndarray) -> Tensor:
            fused = self.fusion(evidence[rows], after_dropout(presence[rows], settings.modality_dropout))
            penalty = _OVERLAP_PENALTY / len(weights) * (self.fusion.overlap - prior).square().sum()
            return (hurdle.losses(fused, both[rows]) * weights[rows]).mean() + penalty

        self.fit_fusion(trainer, loss, len(weights))
