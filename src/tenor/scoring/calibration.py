"""What is set on validation data after training: interval widths, the neutral band, thresholds, confidence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenor.data.labels import CLASSES, LIMIT, classes_of
from tenor.evaluation.metrics import f1, mean

COVERAGE = 0.9
_PRIOR_PRECISION = 0.25
LEAST_SAMPLES = 9  # with fewer, no residual is large enough to promise 90%


def pattern_name(modalities: Iterable[str]) -> str:
    return "+".join(sorted(modalities))


@dataclass(frozen=True)
class Calibration:
    # Per pattern of present modalities: an interval's half-width, in units of the network's expected error.
    reach: dict[str, float] = field(default_factory=dict)
    neutral: tuple[float, float] = (0.0, 0.0)  # for scores
    thresholds: tuple[float, ...] = (0.0, 0.0, 0.0)  # for classes: taken from the logits before the largest is chosen
    confidence: tuple[float, ...] = ()  # the weights of a logistic regression on `cues`

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Calibration:
        return cls(saved["reach"], tuple(saved["neutral"]), tuple(saved["thresholds"]), tuple(saved["confidence"]))

    def cues(
        self, scores: np.ndarray, classes: np.ndarray, errors: np.ndarray, chances: np.ndarray | None
    ) -> np.ndarray:
        """What tells a right class from a wrong one, apart for neutral and polar answers.

        That is the score's distance from the band's edge, in expected errors, and the network's own odds on the class.
        """
        margin = np.log1p(np.abs(scores[:, None] - self.neutral).min(1) / errors)
        own = np.full(len(scores), 0.5) if chances is None else chances[np.arange(len(scores)), classes]
        cues = np.column_stack([np.ones(len(scores)), margin, np.log(own + 1e-3) - np.log(1 + 1e-3 - own)])
        is_neutral = (classes == CLASSES.index("neutral"))[:, None]
        return np.hstack([cues, cues * is_neutral])

    def chance_right(self, cues: np.ndarray) -> np.ndarray:
        return _sigmoid(cues @ self.confidence) if self.confidence else np.full(len(cues), np.nan)

    def half_widths(self, modalities: Sequence[str], presence: np.ndarray, expected_error: np.ndarray) -> np.ndarray:
        patterns, members = np.unique(presence, axis=0, return_inverse=True)
        reaches = [self._reach({name for name, has in zip(modalities, p, strict=True) if has}) for p in patterns]
        return np.array(reaches)[members.reshape(-1)] * expected_error

    def _reach(self, present: set[str]) -> float:
        """A pattern that validation data lacked borrows the widest of its parts; failing that, nothing is promised."""
        parts = [reach for name, reach in self.reach.items() if name and set(name.split("+")) <= present]
        return self.reach.get(pattern_name(present), max(parts, default=np.inf))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def confidence_weights(cues: np.ndarray, is_right: np.ndarray) -> tuple[float, ...]:
    """Logistic regression by Newton's method. The prior keeps a few samples that are all right from giving 100%."""
    weights = np.zeros(cues.shape[1])
    for _ in range(20):
        chances = _sigmoid(cues @ weights)
        curvature = cues.T * (chances * (1 - chances)) @ cues + _PRIOR_PRECISION * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, cues.T @ (chances - is_right) + _PRIOR_PRECISION * weights)
    return tuple(weights.tolist())


def conformal_reach(errors: np.ndarray) -> float:
    """The split-conformal quantile of at least LEAST_SAMPLES absolute errors."""
    rank = int(np.ceil(COVERAGE * (len(errors) + 1) - 1e-9))
    return float(np.sort(errors)[rank - 1])


def neutral_band(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The band around zero in which calling a score neutral gives the best mean of accuracy and macro-F1."""
    truth = classes_of(labels)
    weights = np.ones((1, len(scores))) if weights is None else weights[None]

    def quality(band: tuple[float, float]) -> float:
        guess = classes_of(scores, band)
        return float(mean(truth == guess, weights)[0] + f1(truth, guess, weights, macro=True)[0])

    edges = np.linspace(0, LIMIT * 2 / 3, 21).round(2).tolist()
    return max(((-low, high) for low in edges for high in edges), key=quality)


def class_thresholds(logits: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
    """Thresholds with the best macro-F1. A few rare samples would decide a hard count, so the counts are soft."""
    truth = np.eye(len(CLASSES))[classes_of(labels)]

    def quality(thresholds: tuple[float, ...]) -> float:
        shifted = 2 * (logits - thresholds)
        chances = np.exp(shifted - shifted.max(1, keepdims=True))
        chances /= chances.sum(1, keepdims=True)
        soft_f1 = 2 * (chances * truth).sum(0) / (chances + truth).sum(0).clip(min=1e-9)
        return float(soft_f1.mean() - np.square(thresholds).sum() / len(labels))

    steps = np.linspace(-3, 3, 25).tolist()
    return max(((negative, 0.0, positive) for negative in steps for positive in steps), key=quality)
