"""One evaluation: each metric with its interval, beside a constant predictor's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenor.data.labels import LabelRange
from tenor.evaluation.bootstrap import intervals
from tenor.evaluation.metrics import Truth, Values


@dataclass(frozen=True)
class Evaluation:
    samples: int
    groups: int
    label_range: LabelRange  # of the data; `mae` is on it
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    constant: dict[str, float]
    unreadable: int = 0

    def to_json(self) -> dict[str, Any]:
        """Undefined values, such as a constant's correlation, become null."""

        def number(value: float) -> float | None:
            return None if math.isnan(value) else value

        return {
            "samples": self.samples,
            "groups": self.groups,
            "unreadable": self.unreadable,
            "label_range": self.label_range,
            "metrics": {name: number(value) for name, value in self.metrics.items()},
            "intervals": {name: [number(bound) for bound in bounds] for name, bounds in self.intervals.items()},
            "constant": {name: number(value) for name, value in self.constant.items()},
        }


def assess(
    truth: Truth, groups: np.ndarray, scores: np.ndarray, classes: np.ndarray, bounds: np.ndarray, unreadable: int = 0
) -> Evaluation:
    """`scores` and their `bounds`, (2, samples), are on the common scale."""

    def statistic(weights: np.ndarray) -> Values:
        return truth.metrics(scores, classes, weights) | truth.coverage(bounds, weights)

    return Evaluation(
        len(scores),
        len(np.unique(groups)),
        truth.label_range,
        {name: float(value[0]) for name, value in statistic(np.ones((1, len(scores)))).items()},
        intervals(statistic, groups),
        truth.best_constant(),
        unreadable,
    )
