"""Metrics in the conventions of CASP and MMSA.

Each takes weights of shape (resamples, samples) and returns a value per resample, so that a whole
bootstrap is a few matrix products.
"""

from dataclasses import dataclass

import numpy as np

from tenor.data.labels import CLASS_RANGES, COMMON_RANGE, LabelRange, classes_of, convert

Values = dict[str, np.ndarray]

LOWER_IS_BETTER = ("mae", "mae_3", "sims_mae")
TITLES = {
    "acc": "ACC", "f1": "F1", "mae": "MAE", "mae_3": "MAE on ±3", "corr": "Correlation",
    "has0_acc": "Has0 Acc-2", "has0_f1": "Has0 F1", "non0_acc": "Non0 Acc-2", "non0_f1": "Non0 F1",
    "acc_3": "Acc-3", "acc_5": "Acc-5", "acc_7": "Acc-7",
    "sims_acc_2": "SIMS Acc-2", "sims_f1": "SIMS F1", "sims_acc_3": "SIMS Acc-3", "sims_acc_5": "SIMS Acc-5",
    "sims_mae": "SIMS MAE", "sims_corr": "SIMS correlation",
    "class_acc": "Class accuracy", "macro_f1": "Macro-F1", "coverage": "90% interval coverage",
}  # fmt: skip


def is_share(metric: str) -> bool:
    """Shares are shown as percentages."""
    return "mae" not in metric and "corr" not in metric


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _ratio(weights @ values.astype(np.float64), weights.sum(1))


def correlation(truth: np.ndarray, guess: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pearson's; NaN when either side is constant."""
    x, y = truth - truth[0], guess - guess[0]
    mean_x, mean_y = mean(x, weights), mean(y, weights)
    variances = (mean(x * x, weights) - mean_x**2) * (mean(y * y, weights) - mean_y**2)
    return _ratio(mean(x * y, weights) - mean_x * mean_y, np.sqrt(np.where(variances > 1e-20, variances, 0)))


def f1(truth: np.ndarray, guess: np.ndarray, weights: np.ndarray, macro: bool = False) -> np.ndarray:
    """Weighted by the true classes' sizes, or the plain mean over the classes that occur on either side."""
    classes = np.union1d(truth, guess)
    is_true, is_guessed = truth[:, None] == classes, guess[:, None] == classes
    sizes, guessed, hits = (weights @ marks.astype(np.float64) for marks in (is_true, is_guessed, is_true & is_guessed))
    shares = sizes + guessed > 0 if macro else sizes
    return _ratio((np.nan_to_num(_ratio(2 * hits, sizes + guessed)) * shares).sum(1), shares.sum(1))


def mosi_metrics(truth: np.ndarray, guess: np.ndarray, weights: np.ndarray) -> Values:
    """MMSA's conventions for CMU-MOSI and CMU-MOSEI, on -3 to 3."""
    polar = weights * (truth != 0)
    values = {
        "has0_acc": mean((truth >= 0) == (guess >= 0), weights),
        "has0_f1": f1(truth >= 0, guess >= 0, weights),
        "non0_acc": mean((truth > 0) == (guess > 0), polar),
        "non0_f1": f1(truth > 0, guess > 0, polar),
    }
    for limit in (1, 2, 3):
        same = truth.clip(-limit, limit).round() == guess.clip(-limit, limit).round()
        values[f"acc_{2 * limit + 1}"] = mean(same, weights)
    return values


def sims_metrics(truth: np.ndarray, guess: np.ndarray, weights: np.ndarray) -> Values:
    """MMSA's conventions for CH-SIMS, on -1 to 1: everything is clipped, and bins are closed on the right."""
    truth, guess = truth.clip(-1, 1), guess.clip(-1, 1)
    values = {
        f"sims_acc_{len(edges) + 1}": mean(np.digitize(truth, edges, True) == np.digitize(guess, edges, True), weights)
        for edges in ([0.0], [-0.1, 0.1], [-0.7, -0.1, 0.1, 0.7])
    }
    return values | {
        "sims_f1": f1(truth > 0, guess > 0, weights),
        "sims_mae": mean(np.abs(truth - guess), weights),
        "sims_corr": correlation(truth, guess, weights),
    }


@dataclass(frozen=True)
class Truth:
    labels: np.ndarray  # on `label_range`
    label_range: LabelRange
    labels_are_classes: bool = False

    @property
    def ranges(self) -> np.ndarray:
        """(2, samples): what each label allows on the common scale. A number is a point, and a word a range."""
        points = convert(self.labels, self.label_range)
        return CLASS_RANGES[classes_of(points)].T if self.labels_are_classes else np.stack([points, points])

    def coverage(self, bounds: np.ndarray, weights: np.ndarray) -> Values:
        """Of intervals, (2, samples) on the common scale. A word shows only whether one can have held the truth."""
        low, high = self.ranges
        reached = (bounds[0] - 1e-6 <= high) & (low <= bounds[1] + 1e-6)
        return {"coverage": mean(reached, weights)}

    def metrics(self, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None) -> Values:
        """Every metric that suits these labels, for scores on the common scale and predicted classes."""
        weights = np.ones((1, len(scores))) if weights is None else weights
        guess, truth = scores.astype(np.float64), convert(self.labels, self.label_range)
        # Rounding undoes the conversion's own error, which would push a guess on a bin's edge across it.
        own = convert(guess, COMMON_RANGE, self.label_range).round(12)
        distance = mean(np.abs(guess - guess.clip(*self.ranges)), weights)
        values = {
            "acc": mean((truth > 0) == (guess > 0), weights),
            "f1": f1(truth > 0, guess > 0, weights),
            "mae": distance * np.ptp(self.label_range) / np.ptp(COMMON_RANGE),
            "mae_3": distance,
            "corr": correlation(truth, guess, weights),
            **mosi_metrics(truth, guess, weights),
        }
        if self.labels_are_classes:
            # These would take "positive" for the end of the scale.
            values = {name: value for name, value in values.items() if not name.startswith(("has0", "acc_"))}
        elif self.label_range == (-1, 1):
            values |= sims_metrics(self.labels, own, weights)
        return values | {
            "class_acc": mean(classes_of(truth) == classes, weights),
            "macro_f1": f1(classes_of(truth), classes, weights, macro=True),
        }

    def best_constant(self) -> dict[str, float]:
        """For each metric, the best that any one answer for all samples achieves on these very labels."""
        median = np.median(convert(self.labels, self.label_range))
        edges = CLASS_RANGES[1] if self.labels_are_classes else ()  # one of them is nearest to all the ranges
        answers = [np.full(len(self.labels), answer) for answer in (median, *range(-3, 4), *edges)]
        results = [self.metrics(answer, classes_of(answer)) for answer in answers]
        return {
            name: float((min if name in LOWER_IS_BETTER else max)(result[name][0] for result in results))
            for name in results[0]
        }
