"""Which groups have got worse: a change-point test whose threshold comes from shuffling the data at hand.

A group's n scores are ranked, in order of time, and standardised to r. Cutting after the k-th gives Wilcoxon's

    z(k) = (r₁ + … + rₖ) · √(n / (k (n − k))),

which is large where the later scores are lower. The threshold is a high quantile of the largest z over every cut
of every group, with each group's scores shuffled (Westfall and Young's max-T). So where nothing has changed, the
chance of any alarm at all is _RANK / (_SHUFFLES + 1), however many groups there are and whatever their scores.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

_SHUFFLES, _RANK = 149, 3
_LEAST_EACH_SIDE = 3
_LEAST_DROP = 1 / 30  # of the scale: among a million rows, a drop can be certain and still not matter


@dataclass(frozen=True)
class _Series:
    """Groups of one length, a row each."""

    positions: np.ndarray  # groups × n, into the table of observations
    ranks: np.ndarray  # groups × n, standardised
    weights: np.ndarray  # groups × n: √(n / (k (n − k))), or 0 where no cut may follow

    def z(self, ranks: np.ndarray) -> np.ndarray:
        return ranks.cumsum(1) * self.weights


def _observations(rows: pl.DataFrame) -> pl.DataFrame:
    """One quarrel is one event: a thread's messages of one day are averaged."""
    events = rows.group_by("group", "day", "event").agg(pl.col("score").mean()).sort("group", "day", "event")
    n, k, rank = pl.len().over("group"), pl.int_range(1, pl.len() + 1).over("group"), pl.col("score").rank()
    may_cut = (pl.col("day") != pl.col("day").shift(-1)) & (pl.min_horizontal(k, n - k) >= _LEAST_EACH_SIDE)
    return events.with_columns(
        n=n,
        rank=((rank - rank.mean()) / rank.std()).over("group").fill_nan(0),
        weight=pl.when(may_cut).then((n / k / (n - k)).sqrt()).otherwise(0),
    ).filter(pl.col("weight").max().over("group") > 0)


def _by_length(observations: pl.DataFrame) -> list[_Series]:
    parts = observations.with_row_index().partition_by("n")
    return [
        _Series(*(part[name].to_numpy().reshape(-1, part["n"][0]) for name in ("index", "rank", "weight")))
        for part in parts
    ]


def _threshold(series: list[_Series]) -> float:
    random = np.random.default_rng(0)
    peaks = [max(s.z(random.permuted(s.ranks, axis=1)).max() for s in series) for _ in range(_SHUFFLES)]
    return sorted(peaks)[-_RANK] + 1e-9


def declines(rows: pl.DataFrame, scale: float) -> pl.DataFrame:
    """From `group`, `day`, `event` and `score`, the groups that got worse: `group`, `since`, `before` and `after`."""
    rows = rows.drop_nulls(["day", "score"])
    observations, firsts_after = _observations(rows), []
    if series := _by_length(observations):
        threshold = _threshold(series)
        for part in series:
            z = part.z(part.ranks)
            last_before = part.positions[np.arange(len(z)), z.argmax(1)]
            firsts_after += (last_before[z.max(1) > threshold] + 1).tolist()
    cuts = observations.select(pl.col("group", "day").gather(pl.Series(firsts_after, dtype=pl.Int64)))
    is_after = pl.col("day") >= pl.col("since")
    return (
        rows.join(cuts.rename({"day": "since"}), on="group")
        .group_by("group", "since")
        .agg(before=pl.col("score").filter(~is_after).mean(), after=pl.col("score").filter(is_after).mean())
        .filter(pl.col("before") - pl.col("after") >= _LEAST_DROP * scale)
        .sort(pl.col("after") - pl.col("before"), "group")
    )
