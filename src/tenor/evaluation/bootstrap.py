"""Bootstrap intervals. Whole groups are resampled, because clips of one video or speaker are not independent."""

import warnings
from collections.abc import Callable

import numpy as np

from tenor.evaluation.metrics import Values

RESAMPLES = 1000


def resampled(statistic: Callable[[np.ndarray], Values], groups: np.ndarray) -> Values:
    """`statistic(weights)`, with resamples on the last axis. One group says nothing about the next, and gives NaN."""
    names, members = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(0)
    parts = []
    for chunk in np.array_split(np.arange(RESAMPLES), min(len(groups) // 5000 + 1, RESAMPLES)):
        draws = random.integers(len(names), size=(len(chunk), len(names)))
        counts = np.stack([np.bincount(row, minlength=len(names)) for row in draws]).astype(np.float64)
        parts.append(statistic(counts[:, members] * (len(names) > 1)))
    return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}


def interval(resamples: np.ndarray) -> tuple[float, float]:
    """The 95% percentile interval."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = np.nanquantile(resamples, [0.025, 0.975])
    return float(low), float(high)


def intervals(statistic: Callable[[np.ndarray], Values], groups: np.ndarray) -> dict[str, tuple[float, float]]:
    return {name: interval(values) for name, values in resampled(statistic, groups).items()}
