"""The hurdle model of a sentiment: whether there is one, which side it takes, and how strong it is.

From four numbers per sample, its evidence:

    p+ = σ(polar) · σ(side)     p- = σ(polar) · σ(-side)     p0 = 1 - σ(polar)     u = p+ - p-
    expected score = u · (1.5 + (m - 1.5) · u²)              m = 1 + 2.25 · σ(strength)
    expected error = exp(error) · sqrt(0.25 + p+ + p- - u²)

Strength counts only once the side is sure. A class says nothing about strength or error, and leaves them to graded
labels. The expected score is what is trained, and `score` is what is shown.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE, POLAR, STRENGTH, LOG_ERROR = range(4)
_UNSURE_STRENGTH, _WEAKEST, _STRONGEST = 1.5, 1.0, 3.25
# A graded label is polar if it doesn't round to zero, and raters blur that line by about this much.
_NEUTRAL_WITHIN, _BLUR = 0.5, 0.15
_ERROR_LOSS_SHARE = 0.2
_TIE_SHARPNESS = 10  # a tie between the sides is neutral, and not a jump


def log_chances(evidence: Tensor) -> Tensor:
    """(samples, 3), in the order of CLASSES."""
    side, polar = evidence[:, SIDE], evidence[:, POLAR]
    negative, positive = (F.logsigmoid(polar) + F.logsigmoid(sign * side) for sign in (-1, 1))
    return torch.stack([negative, F.logsigmoid(-polar), positive], 1)


def _lean(evidence: Tensor) -> Tensor:
    return evidence[:, POLAR].sigmoid() * (evidence[:, SIDE] / 2).tanh()


def expected_score(evidence: Tensor) -> Tensor:
    lean, strength = _lean(evidence), _WEAKEST + (_STRONGEST - _WEAKEST) * evidence[:, STRENGTH].sigmoid()
    return lean * (_UNSURE_STRENGTH + (strength - _UNSURE_STRENGTH) * lean.square())


def score(evidence: Tensor) -> Tensor:
    """The expected score, moved into the range of the likeliest class: it rounds to zero if that is neutral.

    A band on the expected score would call a text neutral when only its side is unsure, and cost 3 points of F1.
    Here the size is the likelier side's chance against neutral, and grows into the expected one as that passes a half.
    """
    side = evidence[:, SIDE]
    against_neutral = (evidence[:, POLAR] + F.logsigmoid(side.abs())).sigmoid()
    beyond = (expected_score(evidence).abs() - against_neutral).relu() * (4 * against_neutral - 2).clamp(0, 1)
    return (_TIE_SHARPNESS * side).tanh() * (against_neutral + beyond)


def expected_error(evidence: Tensor) -> Tensor:
    variance = (evidence[:, POLAR].sigmoid() - _lean(evidence).square()).detach()
    return evidence[:, LOG_ERROR].clamp(-3, 2).exp() * (0.25 + variance).sqrt()


@dataclass(frozen=True)
class Targets:
    chances: Tensor  # (samples, 3)
    scores: Tensor  # (samples,)
    graded: Tensor  # (samples,) whether the score is a point of the scale, and not a class's stand-in
    log_priors: Tensor  # (samples, 3), added to the model's own: what the sample's corpus explains by itself

    @classmethod
    def of(cls, labels: Tensor, graded: Tensor) -> Targets:
        polar = torch.where(graded, ((labels.abs() - _NEUTRAL_WITHIN) / _BLUR).sigmoid(), 1) * (labels != 0)
        chances = torch.stack([polar * (labels < 0), 1 - polar, polar * (labels > 0)], 1)
        return cls(chances, labels, graded, torch.zeros_like(chances))

    def __getitem__(self, rows: object) -> Targets:
        return Targets(*(values[rows] for values in vars(self).values()))

    def with_priors(self, corpora: Tensor, balance: float) -> Targets:
        """Logit adjustment (Menon et al. 2021). A corpus with few neutrals then doesn't teach that they are rare."""
        counts = self.chances.new_ones(int(corpora.max()) + 1, 3).index_add(0, corpora, self.chances)
        return Targets(self.chances, self.scores, self.graded, balance * counts.log()[corpora] * ~self.graded[:, None])


def losses(evidence: Tensor, targets: Targets) -> Tensor:
    """Per sample: cross-entropy, and for a graded label the score's error and Laplace's likelihood of that error."""
    of_classes = F.cross_entropy(log_chances(evidence) + targets.log_priors, targets.chances, reduction="none")
    scores, expected = expected_score(evidence), expected_error(evidence)
    of_scores = F.smooth_l1_loss(scores, targets.scores, reduction="none", beta=0.5)
    of_errors = (scores - targets.scores).abs().detach() / expected + expected.log()
    return of_classes + targets.graded * (of_scores + _ERROR_LOSS_SHARE * of_errors)
