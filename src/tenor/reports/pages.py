"""Self-contained HTML pages: no scripts, and nothing loaded from elsewhere."""

from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from tenor.adapters.report import AdaptationReport
from tenor.data.labels import CLASSES, LabelRange
from tenor.reports.adaptation import SHIFT_KEY, modality_rows, verdict

_MOST_ROWS, _MOST_RECORDINGS, _MOST_POINTS, _BINS = 500, 50, 1500, 24


def _render(template: str, **values: Any) -> str:
    environment = Environment(loader=PackageLoader("tenor.reports"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(**values)


def _histogram(scores: np.ndarray, label_range: LabelRange) -> list[int]:
    return np.histogram(scores, _BINS, label_range)[0].tolist()


def prediction_page(table: pl.DataFrame, label_range: LabelRange, model: Any = None) -> str:
    own = [
        name
        for name in table.columns[: table.columns.index("error")]
        if name.endswith("_score") and table[name].count()
    ]
    recordings, others = [], table
    if {"start", "end"} <= set(table.columns):
        is_segment = pl.col("id").is_duplicated() & pl.col("start").is_not_null() & pl.col("end").is_not_null()
        recordings = [
            rows.sort("start").to_dicts() for rows in table.filter(is_segment).partition_by("id")[:_MOST_RECORDINGS]
        ]
        others = table.filter(~(is_segment & pl.col("id").is_in([rows[0]["id"] for rows in recordings])))
    return _render(
        "predictions.html",
        range=label_range,
        total=len(table),
        mean=table["score"].mean(),
        labels={name: (table["label"] == name).sum() for name in CLASSES},
        unscored=table["score"].null_count(),
        counts=_histogram(table["score"].drop_nulls().to_numpy(), label_range),
        own=own,
        recordings=recordings,
        rows=others.head(_MOST_ROWS).to_dicts(),
        left_out=max(len(others) - _MOST_ROWS, 0),
    )


def adaptation_page(report: AdaptationReport) -> str:
    step = -(-len(report.before) // _MOST_POINTS)
    return _render(
        "adaptation.html",
        report=report,
        range=report.label_range,
        verdict=verdict(report),
        table=modality_rows(report),
        key=SHIFT_KEY,
        before=_histogram(report.before, report.label_range),
        after=_histogram(report.after, report.label_range),
        points=zip(report.before[::step].tolist(), report.after[::step].tolist(), strict=True),
    )
