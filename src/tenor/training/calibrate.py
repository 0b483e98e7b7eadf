"""Setting a scorer's calibration on labelled samples that it has not learned from."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from tenor.data.labels import classes_of
from tenor.data.store import Store
from tenor.nn.supervision import CORPUS, graded_of
from tenor.scoring.calibration import (
    LEAST_SAMPLES,
    Calibration,
    class_thresholds,
    confidence_weights,
    conformal_reach,
    neutral_band,
    pattern_name,
)
from tenor.scoring.scorer import Scorer

_MOST_MODALITIES_IN_PATTERNS = 5


def _reaches(scorer: Scorer, valid: Store) -> dict[str, float]:
    """Interval widths for every pattern of modalities that the samples can be cut down to."""
    names, labels, graded = list(scorer.scalings), valid.common_labels(), graded_of(valid)
    patterns = {tuple(np.compress(row, names).tolist()) for row in np.unique(valid.presence(names), axis=0)}
    sizes = range(len(names) + 1 if len(names) <= _MOST_MODALITIES_IN_PATTERNS else 2)
    patterns |= {pattern for size in sizes for pattern in combinations(names, size)}
    reach = {}
    enough_graded = [name for name in names if (valid.has_any([name]) & graded).sum() >= LEAST_SAMPLES]
    for pattern in sorted(patterns):
        # A class's stand-in would widen the intervals for nothing, so graded labels decide where a part has them.
        has = valid.has_all(pattern) & (graded | set(pattern).isdisjoint(enough_graded))
        if has.sum() >= LEAST_SAMPLES:
            scores = scorer.score(valid.select(has).only(pattern))
            reach[pattern_name(pattern)] = conformal_reach(np.abs(scores.score - labels[has]) / scores.expected_error)
    return reach


def calibrate(scorer: Scorer, valid: Store) -> Scorer:
    labels = valid.common_labels()
    # Corpora that are joined must agree on neutral: it is what rounds to zero, and not only a mean rating of zero.
    labels = labels.round() if CORPUS in valid.samples.columns else labels
    calibration = Calibration(_reaches(scorer, valid), neutral_band(scorer.score(valid).score, labels))
    # On frozen features, the papers' methods take the likeliest class, as published.
    if scorer.network.shape.task == "classification" and scorer.text_updates:
        calibration = replace(calibration, thresholds=class_thresholds(scorer.outputs(valid)["prediction"], labels))
    scores = replace(scorer, calibration=calibration).score(valid)
    confidence = confidence_weights(scores.cues, scores.classes == classes_of(labels))
    return replace(scorer, calibration=replace(calibration, confidence=confidence))
