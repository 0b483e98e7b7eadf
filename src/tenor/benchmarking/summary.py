"""From per-sample predictions to means, spreads and paired intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tenor.benchmarking.plan import PSEUDO_LABEL_GAIN, SWAPPED_F1, Entry, Plan
from tenor.data.labels import convert
from tenor.data.store import Store
from tenor.evaluation.bootstrap import interval, resampled
from tenor.evaluation.metrics import Truth, Values, f1
from tenor.evaluation.significance import p_value

CONSTANT, MEAN = "constant", "mean"


class BenchmarkTruth(Truth):
    """With a metric that serves only to compare with a published table."""

    def metrics(self, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None) -> Values:
        weights = np.ones((1, len(scores))) if weights is None else weights
        swapped = f1(scores > 0, convert(self.labels, self.label_range) > 0, weights)
        return super().metrics(scores, classes, weights) | {SWAPPED_F1: swapped}


@dataclass(frozen=True)
class Outcome:
    """One row of a plan on one source and target."""

    source: str
    target: str
    entry: Entry
    test: Store
    by_seed: list[pl.DataFrame]
    cost: dict[str, float]

    @property
    def data(self) -> str:
        return self.source if self.source == self.target else f"{self.source} → {self.target}"

    @property
    def truth(self) -> Truth:
        return BenchmarkTruth(self.test.labels, self.test.known_range(), self.test.labels_are_classes)

    def values(self, plan: Plan, weights: np.ndarray | None = None) -> Values:
        """Per metric: (seeds, conditions, resamples). A metric that doesn't apply is NaN."""
        undefined = np.full(1 if weights is None else len(weights), np.nan)

        def measured(rows: pl.DataFrame) -> Values:
            values = self.truth.metrics(rows["score"].to_numpy(), rows["class"].to_numpy(), weights)
            if weights is None and PSEUDO_LABEL_GAIN in rows.columns:
                values[PSEUDO_LABEL_GAIN] = rows[PSEUDO_LABEL_GAIN][:1].to_numpy()
            return values

        grid = [
            [measured(table.filter(condition=condition)) for condition in plan.conditions] for table in self.by_seed
        ]
        return {name: np.array([[cell.get(name, undefined) for cell in row] for row in grid]) for name in plan.metrics}

    def count(self, note: str) -> int:
        return sum(bool(table[note][0]) for table in self.by_seed if note in table.columns)


def _with_mean(grid: np.ndarray) -> np.ndarray:
    """(seeds, conditions, resamples), with one more condition that is the mean of the others."""
    return np.concatenate([grid, grid.mean(1, keepdims=True)], 1)


def _comparisons(plan: Plan, outcome: Outcome, baseline: Outcome) -> dict[str, list[dict[str, Any]]]:
    """By metric and condition: the difference in the mean over seeds, with the same groups resampled for both."""

    def by_run(weights: np.ndarray | None = None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        ours, theirs = outcome.values(plan, weights), baseline.values(plan, weights)
        return {name: (_with_mean(ours[name]), _with_mean(theirs[name])) for name in ours}

    def difference(weights: np.ndarray) -> Values:
        return {name: ours.mean(0) - theirs.mean(0) for name, (ours, theirs) in by_run(weights).items()}

    def compared(ours: np.ndarray, theirs: np.ndarray, resamples: np.ndarray) -> dict[str, Any]:
        # Tenor's runs of one seed share their losses, and often a source model. Another toolkit's share nothing.
        runs = [ours, theirs] if outcome.entry.predictions or baseline.entry.predictions else [ours - theirs]
        gap, (low, high) = ours.mean() - theirs.mean(), interval(resamples)
        p = p_value(gap, resamples, len(np.unique(outcome.test.groups)), runs)
        return {"baseline": baseline.entry.title, "difference": gap, "low": low, "high": high, "p": p}

    resamples = resampled(difference, outcome.test.groups)
    return {
        name: list(map(compared, ours[..., 0].T, theirs[..., 0].T, resamples[name], strict=True))
        for name, (ours, theirs) in by_run().items()
    }


def summarise(plan: Plan, outcomes: list[Outcome]) -> pl.DataFrame:
    """A row per data, method, metric and condition. The condition `mean` averages the others."""
    rows: list[dict[str, Any]] = []
    by_name = {(outcome.data, outcome.entry.name): outcome for outcome in outcomes}
    for outcome in outcomes:
        if outcome.entry is plan.methods[0]:
            constant = outcome.truth.best_constant()
            for metric in plan.metrics:
                named = {"data": outcome.data, "method": CONSTANT, "metric": metric, "value": constant.get(metric)}
                rows += [named | {"condition": condition} for condition in (*plan.conditions, MEAN)]
        baseline = by_name[outcome.data, plan.baseline_of(outcome.entry)]
        comparisons = {} if baseline is outcome else _comparisons(plan, outcome, baseline)
        for metric, grid in outcome.values(plan).items():
            named = {"data": outcome.data, "method": outcome.entry.title, "metric": metric}
            for index, condition in enumerate((*plan.conditions, MEAN)):
                by_seed = _with_mean(grid)[:, index, 0]
                spread = by_seed.std() if len(by_seed) > 1 else None
                rows.append(named | {"condition": condition, "value": by_seed.mean(), "spread": spread})
                rows[-1] |= comparisons[metric][index] if comparisons else {}
            rows[-1] |= outcome.cost | {note: outcome.count(note) for note in ("collapsed", "kept_source")}
    texts = dict.fromkeys(("data", "method", "metric", "condition", "baseline"), pl.String)
    numbers = ("value", "spread", "difference", "low", "high", "parameters", "latency_ms", "training_seconds")
    schema = texts | dict.fromkeys(numbers, pl.Float64) | dict.fromkeys(("collapsed", "kept_source"), pl.Int64)
    return pl.DataFrame(rows, schema | {"p": pl.Float64}).fill_nan(None)
