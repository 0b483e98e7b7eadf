"""How often `tenor summary` says that a group got worse, on shuffled scores and after a real drop.

python benchmarks/false_alarms.py SCORED_TABLE

The scores are drawn from a table that `tenor predict` wrote, and dealt at random to groups and to 12 weeks of days.
"""

import sys
import time

import numpy as np
import polars as pl

import tenor

_DAYS, _DROP_FROM, _TRIALS = 84, 56, 200
_SHAPES = {"1 group, 60 rows": (1, 60), "5 groups, 600 rows": (5, 600), "50 unequal groups, 2,000 rows": (50, 2000)}


def dealt(scored: pl.DataFrame, groups: int, rows: int, seed: int, drop: float = 0) -> pl.DataFrame:
    """Group 0 loses `drop` in the last four weeks. With many groups, their sizes follow Zipf's law."""
    random = np.random.default_rng(seed)
    shares = 1 / np.arange(1, groups + 1) if groups > 5 else np.ones(groups)
    group, day = random.choice(groups, rows, p=shares / shares.sum()), random.integers(0, _DAYS, rows)
    drawn = scored[random.integers(0, len(scored), rows)]
    lowered = (drawn["score"] - drop * ((group == 0) & (day >= _DROP_FROM))).clip(-3, 3)
    return drawn.with_columns(score=lowered, group=group, time=pl.Series(20_000 + day).cast(pl.Date).cast(pl.String))


def alarmed(table: pl.DataFrame) -> set[int]:
    return set(tenor.summary(table, by="group").drop_nulls("worse_since")["group"])


def main(path: str) -> None:
    scored = pl.read_csv(path, columns=["score", "label"]).drop_nulls()
    rare = pl.DataFrame({"score": [0.0] * 19 + [-2.5], "label": ["neutral"] * 19 + ["negative"]})
    print(f"The scores' standard deviation is {scored['score'].std():.2f}.\n")
    print("| data | false alarms | with 95% of scores tied | a drop of 1 is found |\n| --- | --- | --- | --- |")
    for name, shape in _SHAPES.items():
        false, tied = ([bool(alarmed(dealt(s, *shape, seed))) for seed in range(_TRIALS)] for s in (scored, rare))
        found = [0 in alarmed(dealt(scored, *shape, seed, drop=1)) for seed in range(_TRIALS // 2)]
        print(f"| {name} | {np.mean(false):.1%} | {np.mean(tied):.1%} | {np.mean(found):.0%} |")
    million, started = dealt(scored, 50, 1_000_000, 0), time.process_time()
    tenor.summary(million, by=["group", "week"])
    print(f"\nA million rows, by 50 groups and by week: {time.process_time() - started:.1f} CPU seconds.")


if __name__ == "__main__":
    main(sys.argv[1])
