"""A report from rows that a client sends back. So the server keeps nothing, and the page has no charts of its own."""

import codecs
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
from starlette.responses import HTMLResponse, Response

from tenor.data.cells import text_of
from tenor.data.labels import LabelRange
from tenor.reports.columns import SCORE_COLUMNS
from tenor.reports.pages import overview_html, report_page
from tenor.reports.summary import Summary
from tenor.reports.tables import write_table
from tenor.serving.refusals import TooLarge
from tenor.serving.schemas import ReportOptions, ScoredRows, parse_scored_rows
from tenor.system.errors import TenorError
from tenor.system.wording import interface

_MOST_CELLS = 5_000_000
_WORDS = ("id", "label", "modalities", "error")


def _column(name: str, cells: list[Any]) -> pl.Series:
    """Numbers where a chart may need them, and otherwise text."""
    is_drawn = name in (*SCORE_COLUMNS, "start", "end") or name.endswith("_score")
    if is_drawn and name not in _WORDS and all(cell is None or _is_number(cell) for cell in cells):
        return pl.Series(name, cells, pl.Float64)
    if name in SCORE_COLUMNS and name not in _WORDS:
        raise TenorError(f"'{name}' holds a number that no model gives.")
    return pl.Series(name, map(text_of, cells), pl.String)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 1e12


def _frame(sent: ScoredRows) -> pl.DataFrame:
    rows = [dict(row) for row in sent.rows]
    shown = [name for name in sent.columns or rows[0] if name != "subsets"]
    names = [name for name in rows[0] if name in (*shown, "id", *SCORE_COLUMNS)]
    names += [name for name in dict.fromkeys(shown) if name not in names]
    if len(names) * len(rows) > _MOST_CELLS:
        raise TooLarge(f"A report takes at most {_MOST_CELLS:,} cells.")
    return pl.DataFrame({name: _column(name, [row.get(name) for row in rows]) for name in names})


def _csv(scores: pl.DataFrame, temporary: Path) -> Response:
    with tempfile.TemporaryDirectory(dir=temporary) as folder:
        write_table(scores, path := Path(folder, "scores.csv"))
        return Response(codecs.BOM_UTF8 + path.read_bytes(), media_type="text/csv")


def report_of(body: bytes, options: ReportOptions, label_range: LabelRange, temporary: Path) -> Response:
    interface.set("http")
    sent = parse_scored_rows(body)
    if options.format == "csv":
        return _csv(_frame(sent), temporary)
    highlights = sent.highlights or [None] * len(sent.rows)
    if len(highlights) != len(sent.rows):
        raise TenorError("`highlights` must have an item for each row.")
    summary = Summary(_frame(sent), label_range, options.by, text=sent.text_column)
    return HTMLResponse((report_page if options.format == "html" else overview_html)(summary, highlights))
