"""Whether a difference between two methods is more than the luck of the test set and of the seeds."""

from collections.abc import Sequence

import numpy as np


def p_value(difference: float, resampled: np.ndarray, groups: int, by_run: Sequence[np.ndarray]) -> float:
    """Two-sided, from Student's t with Welch and Satterthwaite's degrees of freedom.

    The difference's variance is that of its bootstrap over groups, plus that of the mean of each array of runs. The
    bootstrap's own tails would be too coarse: 1,000 resamples can't show the 0.0005 that 100 comparisons ask for.
    """
    from scipy.special import stdtr

    resampled = resampled[~np.isnan(resampled)]
    if np.isnan(difference) or len(resampled) < 2:
        return np.nan
    parts = [(resampled.var() * groups / (groups - 1), groups - 1)]
    parts += [(runs.var(ddof=1) / len(runs), len(runs) - 1) for runs in by_run if len(runs) > 1]
    variances, freedoms = np.array(parts).T
    if variances.sum() < 1e-24:
        return float(abs(difference) < 1e-12)
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return float(2 * stdtr(freedom, -abs(difference) / variances.sum() ** 0.5))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's (1979) correction, which holds however the comparisons depend on each other. NaN is no comparison."""
    order = np.argsort(p_values)[: (~np.isnan(p_values)).sum()]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
