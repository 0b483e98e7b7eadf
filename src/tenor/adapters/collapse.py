"""Telling, without labels, that an adaptation has collapsed. Consistency can't: a constant model is consistent."""

import numpy as np
import polars as pl

from tenor.scoring.source_profile import correlation

_LEAST_SPREAD, _LEAST_AGREEMENT = 0.4, 0.5


def rank_agreement(before: np.ndarray, after: np.ndarray) -> float:
    return correlation(*(pl.Series(scores.round(5)).rank().to_numpy() for scores in (before, after)))


def collapse(before: np.ndarray, after: np.ndarray) -> str | None:
    """What went wrong with the scores, if anything."""
    if before.std() < 1e-6 or len(before) < 3:
        return None
    if (spread := after.std() / before.std()) < _LEAST_SPREAD:
        return f"the scores kept only {spread:.0%} of their spread."
    if (agreement := rank_agreement(before, after)) < _LEAST_AGREEMENT:
        return f"the scores' rank agreement with the source model's fell to {agreement:.2f}."
    return None
