"""Learning from a few scores: a line through the model's own, and then ridge weights for what the line leaves."""

from dataclasses import replace

import numpy as np

from tenor.data.labels import LEAST_LABELS, LIMIT, classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.calibration import conformal_reach, neutral_band
from tenor.scoring.refinement import Refinement, opinion_chance, with_more_weights
from tenor.scoring.scorer import Scorer, answer_of
from tenor.scoring.source_profile import pooled_matrix

# How far a new domain is expected to move the offset, and the log of the slope.
_PRIOR_WIDTHS = np.array([0.5, 0.3])
_PENALTIES = np.logspace(-1, 2, 7)
_MOST_LABELS_FOR_FEATURES = 4000
_INTO_CLASS = 0.75  # how far past the neutral band a score is drawn, when its class is all that is known


def _fit_line(scores: np.ndarray, gate: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The most probable offset and log-slope, under a prior that leaves the model as it is."""
    from scipy.optimize import minimize

    error = max(np.abs(scores - labels).mean(), 0.1)

    def cost(line: np.ndarray) -> float:
        moved = scores + gate * (np.expm1(line[1]) * scores + line[0])
        return float(np.hypot(moved - labels, 0.3 * error).sum() / error + np.square(line / _PRIOR_WIDTHS).sum() / 2)

    return minimize(cost, np.zeros(2)).x


def _fit_features(features: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Ridge weights for what the line leaves, and their leave-one-out errors, if those are clearly smaller."""
    values, vectors = np.linalg.eigh(features @ features.T)
    fits = []
    for penalty in _PENALTIES:
        dual = vectors @ (vectors.T @ residuals / (values + penalty))
        fits.append((dual, dual / (np.square(vectors) @ (1 / (values + penalty)))))
    dual, errors = min(fits, key=lambda fit: np.square(fit[1]).mean())
    gains = np.square(residuals) - np.square(errors)
    return (features.T @ dual, errors) if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) else None


def _aims(scorer: Scorer, known: Store) -> np.ndarray:
    """A class is a range of the scale, so a score that is well inside it already is right as it is."""
    labels = known.common_labels()
    if not known.labels_are_classes:
        return labels
    low, high = scorer.calibration.neutral
    ranges = np.array([(-LIMIT, low - _INTO_CLASS), (low / 2, high / 2), (high + _INTO_CLASS, LIMIT)])
    return scorer.score(known).score.clip(*ranges[classes_of(labels)].T)


def learn_scores(scorer: Scorer, known: Store, scalings: dict[str, Scaling]) -> Scorer:
    """For a network that gives a score."""
    answer, aims, earlier = answer_of(scorer.outputs(known)), _aims(scorer, known), scorer.refinement or Refinement()
    gate = opinion_chance(answer).numpy()
    offset, steepness = _fit_line(answer.prediction[:, 0].numpy(), gate, aims).tolist()
    slope = float(np.exp(steepness))
    line = replace(earlier, slope=slope * earlier.slope, offset=slope * earlier.offset + offset)
    refined = scorer.refined(line, known.fingerprints)
    residuals, optimism = aims - refined.score(known).score, 1.0
    blocks = {m: pooled_matrix(known.features[m], s) / np.sqrt(s.width) for m, s in scalings.items()}
    features = gate[:, None] * np.concatenate(list(blocks.values()), 1, dtype=np.float64)
    if fit := _fit_features(features[:_MOST_LABELS_FOR_FEATURES], residuals[:_MOST_LABELS_FOR_FEATURES]):
        roots = np.concatenate([np.full(scaling.width, np.sqrt(scaling.width)) for scaling in scalings.values()])
        readouts = with_more_weights(line.readouts, fit[0] / roots / line.slope, scalings)
        refined = scorer.refined(replace(line, readouts=readouts), known.fingerprints)
        left = np.abs(aims - refined.score(known).score).mean()
        optimism = max(float(np.abs(fit[1]).mean() / max(left, 1e-6)), 1.0)
    return _with_band_for(with_intervals_for(refined, known, optimism), known)


def with_intervals_for(scorer: Scorer, known: Store, optimism: float = 1.0) -> Scorer:
    """Widened to cover these labels, if they are graded. `optimism` is how much better it fits them than others.

    They are never narrowed, since the labelled samples are few and may have been picked.
    """
    if known.labels_are_classes:
        return scorer
    scores, old = scorer.score(known), scorer.calibration
    widths = old.half_widths(list(scorer.scalings), known.presence(scorer.scalings), scores.expected_error)
    stretch = max(optimism * conformal_reach(np.abs(scores.score - known.common_labels()) / widths.clip(min=1e-6)), 1)
    return replace(scorer, calibration=replace(old, reach={name: stretch * reach for name, reach in old.reach.items()}))


def _with_band_for(scorer: Scorer, known: Store) -> Scorer:
    """The neutral band moves toward these labels' as they have more neutrals."""
    labels, old = known.common_labels(), scorer.calibration
    share = (labels == 0).sum() / ((labels == 0).sum() + LEAST_LABELS)
    low, high = (1 - share) * np.array(old.neutral) + share * np.array(neutral_band(scorer.score(known).score, labels))
    return replace(scorer, calibration=replace(old, neutral=(float(low), float(high))))
