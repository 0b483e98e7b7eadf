"""Results for a terminal."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

    from tenor.evaluation.result import Evaluation

_LONGEST_TEXT = 70


def printable(text: str) -> str:
    """Control characters would be obeyed by the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e]+", " ", text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _cell(column: str, value: Any) -> str:
    from tenor.data.cells import text_of

    if isinstance(value, float) and column in ("start", "end"):
        return f"{value:.1f}"
    if isinstance(value, float) and column == "confidence":
        return f"{value:.2f}"
    if isinstance(value, float) and (column in ("score", "low", "high") or column.endswith("_score")):
        return f"{value:+z.2f}"
    text = printable(text_of(value) or "")
    return text if column in ("id", "error") or len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def frames_text(frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    """A piece of one table per frame. Empty columns are left out, and the header is repeated if one is added.

    The text goes last, where its width disturbs nothing.
    """
    widths: dict[str, int] = {}
    for frame in frames:
        names = [n for n in frame.columns if n in ("id", "score", "label", *widths) or frame[n].count()]
        names = [name for name in names if name != "input_text"]  # a sentence's whole text would fill the screen
        names.sort(key=lambda name: name == "text")
        rows = [list(map(_cell, names, row, strict=True)) for row in frame[names].iter_rows()]
        if names != list(widths):
            rows, widths = [list(map(printable, names)), *rows], dict.fromkeys(names, 0)
        for name, cells in zip(names, zip(*rows, strict=True), strict=False):
            widths[name] = max(widths[name], *map(len, cells))
        yield "\n".join("  ".join(map(str.ljust, row, widths.values(), strict=True)).rstrip() for row in rows)


def metric_text(metric: str, value: float) -> str:
    from tenor.evaluation.metrics import is_share

    if math.isnan(value):
        return "–"
    return f"{100 * value:.1f}" if is_share(metric) else f"{value:.3f}"


def evaluation_text(evaluation: Evaluation) -> str:
    from tenor.evaluation.metrics import TITLES

    rows = [["metric", "model", "95% interval", "constant"]]
    for name, value in evaluation.metrics.items():
        if name != "mae_3" or evaluation.label_range != (-3, 3):
            low, high = (metric_text(name, bound) for bound in evaluation.intervals[name])
            constant = metric_text(name, evaluation.constant.get(name, math.nan))
            rows.append([TITLES[name], metric_text(name, value), "–" if low == "–" else f"{low} to {high}", constant])
    return (
        f"{evaluation.samples:,} samples in {evaluation.groups:,} groups, labels from {evaluation.label_range[0]:g} "
        f"to {evaluation.label_range[1]:g}\n\n{aligned(rows)}\n\n"
        "constant: the best that one answer for every sample can do. Intervals resample whole groups."
    )


def description_lines(description: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in description.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict) and value:
            yield printable(f"{indent}{key}:")
            yield from description_lines(value, indent + "  ")
        elif value not in ({}, "", None):
            if isinstance(value, list | tuple):
                value = ", ".join(map(str, value[:12])) + (f", … ({len(value)} in all)" if len(value) > 12 else "")
            yield printable(f"{indent}{key}: {round(value, 4) if isinstance(value, float) else value}")
