"""Self-contained HTML pages, which load nothing from elsewhere."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from tenor.data.labels import LabelRange
from tenor.reports.columns import layout
from tenor.reports.highlights import Highlight, Highlighter, Predictor, mixed_across_rows
from tenor.reports.overview import Overview, extreme_rows, natural_groups
from tenor.reports.summary import Summary
from tenor.system.wording import MODALITY_WORDS

if TYPE_CHECKING:
    from tenor.adapters.report import AdaptationReport

WEB = Path(__file__).with_name("web")  # the styles and the table of rows, which the served page uses too
_MOST_ROWS, _MOST_POINTS, _BINS = 200_000, 1500, 24


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _script_json(value: Any) -> Markup:
    """Inside a script element only `<` can begin markup, and JSON has another way to write it."""
    return Markup(to_json(value, inf_nan_mode="null", bytes_mode="base64").decode().replace("<", "\\u003c"))


def _day(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("tenor.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "signed": lambda score: f"{score:+z.2f}".replace("-", "−").replace("+0.00", "0.00"),
        "plain": lambda number: f"{number:zg}".replace("-", "−"),
        "thousands": "{:,}".format,
        "percent": lambda share: "<1%" if 0 < share < 0.005 else f"{share:.0%}",
        "clock": _clock,
        "day": _day,
        "modality": lambda name: MODALITY_WORDS.get(name, name),
        "script_json": _script_json,
    }
    environment.globals["styles"] = Markup((WEB / "report.css").read_text(encoding="utf-8"))
    return environment


def _render(template: str, **values: Any) -> str:
    return templates().get_template(template).render(**values)


def prediction_page(
    table: pl.DataFrame, label_range: LabelRange, model: Predictor | None = None, text: str | None = None
) -> str:
    """With a `model`, the sentences of longer texts are scored and coloured. `text` is the user's name for them."""
    return summary_page(Summary(table, label_range, text=text), model)


def summary_page(summary: Summary, model: Predictor | None = None) -> str:
    scores, listed = summary.scores, _listed_rows(summary)
    quoted = [row for label in ("negative", "positive") for row in extreme_rows(summary, label)]
    shown = scores[listed]
    first = listed.is_in(quoted).arg_true().to_list()
    highlights = Highlighter(model, summary.label_range)(summary.texts[listed], shown, first)
    return report_page(summary, highlights)


def _listed_rows(summary: Summary) -> pl.Series:
    """All of them, or as many as a browser can hold of those furthest from neutral."""
    distance = (summary.scores["score"] - sum(summary.label_range) / 2).abs()
    return distance.arg_sort(descending=True, nulls_last=True).head(_MOST_ROWS).sort()


def _overview(summary: Summary, highlights: Sequence[Highlight | None]) -> Overview:
    if not summary.columns and (groups := natural_groups(summary)):
        summary = summary.regrouped([*groups, *summary.periods])
    return Overview(summary, {row: h for row, h in zip(_listed_rows(summary), highlights, strict=True) if h})


def overview_html(summary: Summary, highlights: Sequence[Highlight | None]) -> str:
    """The part of a report above its rows, for the served page."""
    return _render("overview.html", overview=_overview(summary, highlights))


def report_page(summary: Summary, highlights: Sequence[Highlight | None]) -> str:
    """`highlights` has an item per listed row."""
    listed = _listed_rows(summary)
    shown, highlights = summary.scores[listed], mixed_across_rows(highlights, summary.text_numbers[listed])
    script = (WEB / "rows.js").read_text(encoding="utf-8") + (WEB / "report.js").read_text(encoding="utf-8")
    return _render(
        "report.html",
        overview=_overview(summary, highlights),
        left_out=len(summary.scores) - len(shown),
        data={
            "layout": layout(shown, summary.texts.name),
            "cells": {column.name: column.to_list() for column in shown},
            "highlights": highlights,
        },
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def adaptation_page(report: AdaptationReport) -> str:
    from tenor.reports.adaptation import SHIFT_KEY, modality_rows, opening  # this brings in PyTorch

    def histogram(scores: np.ndarray) -> list[dict[str, int]]:
        return [{"neutral": count} for count in np.histogram(scores, _BINS, report.label_range)[0].tolist()]

    step = -(-len(report.before) // _MOST_POINTS)
    return _render(
        "adaptation.html",
        report=report,
        range=report.label_range,
        opening=opening(report),
        table=modality_rows(report),
        key=SHIFT_KEY,
        before=histogram(report.before),
        after=histogram(report.after),
        points=zip(report.before[::step].tolist(), report.after[::step].tolist(), strict=True),
    )
