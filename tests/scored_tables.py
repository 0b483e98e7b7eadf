"""Tables as `predict` gives them, with scores that the test chooses."""

from datetime import date, timedelta

import numpy as np
import polars as pl

MONDAY = date(2026, 1, 5)


def scored(scores, **columns):
    score = pl.Series(scores, dtype=pl.Float64)
    label = pl.when(score < -0.5).then(pl.lit("negative")).when(score > 0.5).then(pl.lit("positive"))
    return pl.select(
        id=pl.int_range(1, len(score) + 1).cast(pl.String),
        score=score,
        label=label.when(score.is_not_null()).then(pl.lit("neutral")),
        low=score - 0.5,
        high=score + 0.5,
        modalities=pl.lit("text"),
        error=pl.lit(None, pl.String),
    ).with_columns(pl.Series(name, cells) for name, cells in columns.items())


def teams_over_time(rows=600, drop=0.0, seed=0):
    """Twelve weeks of four teams. Billing's scores fall by `drop` from the ninth."""
    random = np.random.default_rng(seed)
    team, day = random.choice(["billing", "mobile", "search", "web"], rows), random.integers(0, 84, rows)
    scores = (
        random.choice([-1.5, 0, 1.5], rows) + random.normal(0, 0.3, rows) - drop * ((team == "billing") & (day >= 56))
    )
    times = [f"{MONDAY + timedelta(int(days))}T10:00:00Z" for days in day]
    return scored(scores.clip(-3, 3), team=team, time=times, text=[f"Remark {n}." for n in range(rows)])
