"""Label ranges, and the common scale on which every network works."""

from typing import Any

import numpy as np

from tenor.system.errors import TenorError
from tenor.system.wording import option

LabelRange = tuple[float, float]

CLASSES = ("negative", "neutral", "positive")
LIMIT = 3.0
LEAST_LABELS = 16  # to refine a model with
COMMON_RANGE: LabelRange = (-LIMIT, LIMIT)
# Where a word label may lie on the common scale, by class: neutral is what rounds to zero.
CLASS_RANGES = np.array([[-LIMIT, -0.5], [-0.5, 0.5], [0.5, LIMIT]])
_MOST_GRADES = 11  # as in 0 to 10


def convert[Values: Any](values: Values, source: LabelRange, target: LabelRange = COMMON_RANGE) -> Values:
    """Map an array or a tensor linearly from one range to another; the middle of a range is neutral."""
    if tuple(source) == tuple(target):
        return values
    stretch = (target[1] - target[0]) / (source[1] - source[0])
    return (values - sum(source) / 2) * stretch + sum(target) / 2


def classes_of(scores: np.ndarray, neutral: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """Indices into CLASSES: below, inside and above the neutral band of the common scale."""
    return 1 + (scores > neutral[1]).astype(np.int64) - (scores < neutral[0])


def folding(labels: np.ndarray, label_range: LabelRange) -> str | None:
    """Which labels make each class, for a message. None if no two of them share a class."""
    grades = np.unique(labels[~np.isnan(labels)])
    classes = classes_of(convert(grades, label_range))
    if len(grades) == len(set(classes)):
        return None
    if len(grades) > _MOST_GRADES:
        middle = f"{sum(label_range) / 2:g}"
        return f"below {middle} is negative, exactly {middle} is neutral, and above it is positive"
    members = {name: [f"{grade:g}" for grade in grades[classes == index]] for index, name in enumerate(CLASSES)}
    return "; ".join(f"{name} is {', '.join(listed) or 'no label'}" for name, listed in members.items())


def infer_range(labels: np.ndarray) -> LabelRange | None:
    """The smallest of ±1, ±2, ±3 that holds the labels, or None if they look like another scale."""
    known = labels[~np.isnan(labels)]
    if not len(known) or known.min() >= 0:
        return None
    size = np.abs(known)
    # Old releases of CMU-MOSEI have a few labels just past 3.
    if size.max() > LIMIT + 1 or np.mean(size > LIMIT + 1e-6) > 0.002:
        return None
    limit = float(min(np.ceil(size.max() - 1e-6), LIMIT))
    return (-limit, limit)


def check_range(labels: np.ndarray, stated: LabelRange) -> LabelRange:
    low, high = map(float, stated)
    if not (low < high and np.isfinite([low, high]).all()):
        raise TenorError(f"{option('label_range')} needs LOW below HIGH, but got {low:g} and {high:g}.")
    outside = labels[(labels < low - 1e-6) | (labels > high + 1e-6)]
    if len(outside):
        raise TenorError(f"The label {outside[0]:g} lies outside {option('label_range', (low, high))}.")
    return (low, high)
