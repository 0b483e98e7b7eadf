"""Refining a model with a few labelled samples."""

from dataclasses import replace

import numpy as np
import torch

from tenor.adapters.base import Adapted
from tenor.data.labels import LEAST_LABELS, LIMIT, classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.calibration import Calibration, conformal_reach, neutral_band
from tenor.scoring.correction import Readout, polarity_of
from tenor.scoring.refinement import Refinement, opinion_chance
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import pooled_matrix

# How far a new domain is expected to move the offset, the log of the slope, and the neutral logit.
_PRIOR_WIDTHS = np.array([0.5, 0.3, 1.0])
_PENALTIES = np.logspace(-1, 2, 7)
_MOST_LABELS_FOR_FEATURES = 4000
_FOLDS = 4
_INTO_CLASS = 0.75  # how far past the neutral band a score is drawn, when its class is all that is known


def _fit_line(prediction: np.ndarray, gate: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The most probable offset, log-slope and neutral offset, under a prior that leaves the model as it is."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    polarity = polarity_of(prediction).astype(np.float64)
    error = max(np.abs(polarity - labels).mean(), 0.1)

    def cost(line: np.ndarray) -> float:
        moved = polarity + gate * (np.expm1(line[1]) * polarity + line[0])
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


def _aims(scorer: Scorer, known: Store) -> np.ndarray:
    """A class is a range of the scale, so a score that is well inside it already is right as it is."""
    labels = known.common_labels()
    if not known.labels_are_classes or scorer.network.shape.task == "classification":
        return labels
    low, high = scorer.calibration.neutral
    ranges = np.array([(-LIMIT, low - _INTO_CLASS), (low / 2, high / 2), (high + _INTO_CLASS, LIMIT)])
    return scorer.score(known).score.clip(*ranges[classes_of(labels)].T)


def _fitted(scorer: Scorer, known: Store, scalings: dict[str, Scaling]) -> Scorer:
    """A line through the polarities, and then ridge weights for what it leaves."""
    outputs, aims, earlier = scorer.outputs(known), _aims(scorer, known), scorer.refinement or Refinement()
    chances = torch.from_numpy(outputs["chances"]) if "chances" in outputs else None
    gate = opinion_chance(torch.from_numpy(outputs["prediction"]), chances).numpy()
    offset, steepness, neutral = _fit_line(outputs["prediction"], gate, aims).tolist()
    slope = float(np.exp(steepness))
    line = Refinement(
        earlier.readouts, slope * earlier.slope, slope * earlier.offset + offset, earlier.neutral_offset + neutral
    )
    refined = scorer.refined(line, known.fingerprints)
    residuals, optimism = aims - refined.score(known).score, 1.0
    blocks = {m: pooled_matrix(known.features[m], s) / np.sqrt(s.width) for m, s in scalings.items()}
    features = gate[:, None] * np.concatenate(list(blocks.values()), 1, dtype=np.float64)
    if fit := _fit_features(features[:_MOST_LABELS_FOR_FEATURES], residuals[:_MOST_LABELS_FOR_FEATURES]):
        unit = line.slope * (1 if scorer.network.shape.outputs == 1 else LIMIT / 2)
        ends, readouts = np.cumsum([scaling.width for scaling in scalings.values()]), dict(line.readouts)
        for (name, scaling), weights in zip(scalings.items(), np.split(fit[0], ends[:-1]), strict=True):
            before = readouts[name].weights if name in readouts else 0
            readouts[name] = Readout(scaling, (before + weights / np.sqrt(scaling.width) / unit).astype(np.float32))
        refined = scorer.refined(replace(line, readouts=readouts), known.fingerprints)
        left = np.abs(aims - refined.score(known).score).mean()
        optimism = max(float(np.abs(fit[1]).mean() / max(left, 1e-6)), 1.0)
    return replace(refined, calibration=_recalibrated(refined, known, optimism))


def _is_judged_by_class(scorer: Scorer, known: Store) -> bool:
    return known.labels_are_classes or scorer.network.shape.task == "classification"


def _errors(scorer: Scorer, known: Store) -> np.ndarray:
    scores, labels = scorer.score(known), known.common_labels()
    if _is_judged_by_class(scorer, known):
        return 1.0 * (scores.classes != classes_of(labels))
    return np.abs(scores.score - labels)


def refine(scorer: Scorer, target: Store, known: Store) -> Adapted:
    """The labels are used only if, in cross-validation, they help on those that were held out."""
    muted, earlier = scorer.correction.muted if scorer.correction else (), (scorer.refinement or Refinement()).readouts
    scalings = {
        name: earlier[name].scaling if name in earlier else Scaling.fit(steps.pooled())
        for name, steps in target.without(*muted).features.items()
    }
    folds = np.argsort(np.argsort(known.labels, kind="stable")) % _FOLDS
    held_out = [
        _errors(_fitted(scorer, known.select(folds != f), scalings), known.select(folds == f)) for f in range(_FOLDS)
    ]
    before, after = _errors(scorer, known).mean(), np.concatenate(held_out).mean()
    what = "share of wrong classes" if _is_judged_by_class(scorer, known) else "mean error on ±3"
    figures = f"on held-out ones, the {what} went from {before:.2f} to {after:.2f}."
    if after >= before:
        return Adapted(
            scorer, [f"Tried {len(known):,} labels, and didn't use them: {figures}"], "The labels didn't help."
        )
    return Adapted(_fitted(scorer, known, scalings), [f"Learned from {len(known):,} labels: {figures}"])


def _recalibrated(scorer: Scorer, known: Store, optimism: float) -> Calibration:
    """Interval widths from graded labels, and a neutral band that moves toward theirs as they have more neutrals."""
    labels, scores, old = known.common_labels(), scorer.score(known), scorer.calibration
    widths = old.half_widths(list(scorer.scalings), known.presence(scorer.scalings), scores.expected_error)
    stretch = optimism * conformal_reach(np.abs(scores.score - labels) / widths.clip(min=1e-6))
    reaches = {name: reach * (1 if known.labels_are_classes else stretch or 1) for name, reach in old.reach.items()}
    share = (labels == 0).sum() / ((labels == 0).sum() + LEAST_LABELS)
    low, high = (1 - share) * np.array(old.neutral) + share * np.array(neutral_band(scores.score, labels))
    return replace(old, reach=reaches, neutral=(float(low), float(high)))
