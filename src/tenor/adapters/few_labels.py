"""Refining a model with a few labelled samples."""

from dataclasses import replace

import numpy as np

from tenor.data.labels import LEAST_LABELS, LIMIT, classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.calibration import Calibration, conformal_reach, neutral_band
from tenor.scoring.correction import Correction, Readout, polarity_of
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import pooled_matrix

# How far a new domain is expected to move the offset, the log of the slope, and the neutral logit.
_PRIOR_WIDTHS = np.array([0.5, 0.3, 1.0])
_PENALTIES = np.logspace(-1, 2, 7)
_MOST_LABELS_FOR_FEATURES = 4000


def _fit_line(prediction: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The most probable offset, log-slope and neutral offset, under a prior that leaves the model as it is."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    polarity = polarity_of(prediction).astype(np.float64)
    error = max(np.abs(polarity - labels).mean(), 0.1)

    def cost(line: np.ndarray) -> float:
        moved = np.exp(line[1]) * polarity + line[0]
        if prediction.shape[1] == 1:
            misfit = np.hypot(moved - labels, 0.3 * error).sum() / error
        else:
            logits = prediction + (moved - polarity)[:, None] * [-1, 0, 1] + [0, line[2], 0]
            misfit = -log_softmax(logits, 1)[np.arange(len(labels)), classes_of(labels)].sum()
        return float(misfit + np.square(line / _PRIOR_WIDTHS).sum() / 2)

    return minimize(cost, np.zeros(3)).x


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


def refine(scorer: Scorer, target: Store, known: Store) -> tuple[Scorer, list[str]]:
    labels, correction = known.common_labels(), scorer.correction or Correction()
    offset, steepness, neutral = _fit_line(scorer.outputs(known)["prediction"], labels).tolist()
    slope = float(np.exp(steepness))
    correction = replace(
        correction,
        slope=slope * correction.slope,
        offset=slope * correction.offset + offset,
        neutral_offset=correction.neutral_offset + neutral,
    )
    refined = scorer.corrected(correction, target)
    changes = [f"From {len(known):,} labels: scaled the scores by {slope:.2f} and moved them by {offset:+.2f} (on ±3)."]

    some = known.select(np.arange(len(known))[:_MOST_LABELS_FOR_FEATURES])
    residuals = some.common_labels() - refined.score(some).score
    usable = [name for name, steps in target.features.items() if steps.present.any() and name not in correction.muted]
    readouts = {
        m: correction.readouts.get(m)
        or Readout(Scaling.fit(target.features[m].pooled()), np.zeros(target.widths[m], np.float32))
        for m in usable
    }
    blocks = [pooled_matrix(some.features[m], readouts[m].scaling) / np.sqrt(target.widths[m]) for m in usable]
    optimism = 1.0
    if fit := _fit_features(np.concatenate(blocks, 1, dtype=np.float64), residuals):
        unit = correction.slope * (1 if scorer.network.shape.outputs == 1 else LIMIT / 2)
        for name, weights in zip(usable, np.split(fit[0], np.cumsum([b.shape[1] for b in blocks])[:-1]), strict=True):
            added = weights / np.sqrt(len(weights)) / unit
            readouts[name] = replace(readouts[name], weights=(readouts[name].weights + added).astype(np.float32))
        refined = scorer.corrected(replace(correction, readouts={**correction.readouts, **readouts}), target)
        fitted = some.common_labels() - refined.score(some).score
        optimism = max(float(np.abs(fit[1]).mean() / max(np.abs(fitted).mean(), 1e-6)), 1.0)
        changes.append("Fitted what was left of their errors to the features.")
    return replace(refined, calibration=_recalibrated(refined, known, optimism)), changes


def _recalibrated(scorer: Scorer, known: Store, optimism: float) -> Calibration:
    """Interval widths from the new labels, and a neutral band that moves toward theirs as they grow in number."""
    labels, scores, old = known.common_labels(), scorer.score(known), scorer.calibration
    widths = old.half_widths(list(scorer.scalings), known.presence(scorer.scalings), scores.expected_error)
    stretch = optimism * conformal_reach(np.abs(scores.score - labels) / widths.clip(min=1e-6))
    share = len(known) / (len(known) + LEAST_LABELS)
    low, high = (1 - share) * np.array(old.neutral) + share * np.array(neutral_band(scores.score, labels))
    reaches = {name: reach * (stretch or 1) for name, reach in old.reach.items()}
    return replace(old, reach=reaches, neutral=(float(low), float(high)))
