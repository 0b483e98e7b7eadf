"""What a report says above its rows: the answer, the trend, the groups, the recordings and the quotations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tenor.data.labels import CLASSES
from tenor.reports.columns import modality_columns, own_columns
from tenor.reports.highlights import Highlight
from tenor.reports.summary import PERIODS, Decline, Summary, group_figures

_MOST_GROUPS, _MOST_RECORDINGS, _MOST_LANES, _MOST_POINTS, _QUOTATIONS, _BINS = 30, 20, 12, 400, 4, 24
_PEOPLE = re.compile(r"speaker|author|user|login|name|person|employee|agent|assignee|owner|member|e-?mail", re.I)

_NO_GROUPS = ("time", "date", "start", "end", "split")

Row = dict[str, Any]


@dataclass(frozen=True)
class Recording:
    name: str
    start: float
    end: float
    lanes: dict[str, list[Row]]  # by speaker


@dataclass(frozen=True)
class Quotation:
    text: str
    score: float
    label: str
    source: list[str]
    highlight: Highlight | None


def natural_groups(summary: Summary) -> list[str]:
    """What to compare where the user named nothing: speakers, or else the first column that has few values."""
    scores = summary.scores
    for name in sorted(own_columns(scores), key=lambda name: name != "speaker"):
        cells = scores[name]
        if cells.dtype == pl.String and name not in (summary.texts.name, "input_text", *_NO_GROUPS):
            most = len(cells) if name == "speaker" else min(12, len(cells) // 3)
            if 2 <= cells.drop_nulls().n_unique() <= most and not (cells.str.len_chars() > 80).any():
                return [name]
    return []


def extreme_rows(summary: Summary, label: str) -> list[int]:
    """The rows to quote for a label, with no text twice."""
    rows = summary.scores.select("score", "label", text=summary.texts).with_row_index()
    rows = rows.filter(pl.col("label") == label, pl.col("text").str.strip_chars() != "").drop_nulls("score")
    rows = rows.sort("score", descending=label == "positive", maintain_order=True).head(1000)
    return rows.unique("text", keep="first", maintain_order=True)["index"].head(_QUOTATIONS).to_list()


class Overview:
    def __init__(self, summary: Summary, highlights: dict[int, Highlight]) -> None:
        self.summary, self.scores, self.range = summary, summary.scores, summary.label_range
        self._highlights = highlights
        self.whole = group_figures(self.scores, [], self.range).row(0, named=True)
        self.counts = {name: int((self.scores["label"] == name).sum()) for name in CLASSES}
        self.unscored = self.scores["score"].null_count()

    @property
    def verdict(self) -> tuple[str, str]:
        """A few words, and the label whose colour they take."""
        negative, _, positive = (self.whole[name] or 0 for name in CLASSES)
        for name in CLASSES:
            if (self.whole[name] or 0) > 0.6:
                return (name.capitalize() if self.whole["count"] == 1 else f"Mostly {name}"), name
        if abs(negative - positive) < 0.1:
            return ("Evenly divided" if negative > 0.25 else "Largely neutral"), "neutral"
        more, less = ("negative", "positive") if negative > positive else ("positive", "negative")
        return f"More {more} than {less}", more

    @property
    def histogram(self) -> list[dict[str, int]]:
        """Each bin's rows by label, since the neutral band needn't end where a bin does."""
        scored = self.scores.drop_nulls("score")
        counts = [
            np.histogram(scored.filter(label=name)["score"].clip(*self.range), _BINS, self.range)[0].tolist()
            for name in CLASSES
        ]
        return [dict(zip(CLASSES, bin_, strict=True)) for bin_ in zip(*counts, strict=True)]

    @cached_property
    def declines(self) -> list[Decline] | None:
        return self.summary.declines()

    @cached_property
    def period(self) -> str | None:
        """The period that was asked for, or one that suits the span. None where there is no trend to draw."""
        days = self.summary.days
        if days is None or days.drop_nulls().n_unique() < 2:
            return None
        span = (days.max() - days.min()).days  # type: ignore[operator, union-attr]
        suited = "day" if span <= 45 else "week" if span <= 400 else "month"
        period = next((name for name in PERIODS if name in self.summary.periods), suited)
        return period if self.summary.period(period).n_unique() <= _MOST_POINTS else suited

    @cached_property
    def trend(self) -> list[Row]:
        return self._trend(pl.repeat(True, len(self.scores), eager=True))

    def _trend(self, chosen: pl.Series) -> list[Row]:
        if self.period is None:
            return []
        starts = self.summary.period(self.period).alias("day").filter(chosen)
        points = group_figures(self.scores.select("score", "label").filter(chosen), [starts], self.range)
        return points.drop_nulls(["day", "score"]).to_dicts()

    @cached_property
    def _group_figures(self) -> pl.DataFrame:
        return group_figures(self.scores, [self.summary.groups.alias("first_row")], self.range).drop_nulls("score")

    @property
    def group_count(self) -> int:
        return len(self._group_figures)

    @cached_property
    def groups(self) -> list[Row]:
        """From the lowest score up. Of many, those that got worse and then the largest."""
        if not self.summary.columns:
            return []
        worse = {decline.first_row: decline.since for decline in self.declines or []}
        shown = self._group_figures.sort(
            pl.col("first_row").is_in(list(worse)), "count", descending=True, maintain_order=True
        ).head(_MOST_GROUPS)
        return [
            group
            | {
                "name": self.summary.group_name(group["first_row"]),
                "worse_since": worse.get(group["first_row"]),
                "trend": self._trend(self.summary.groups == group["first_row"]),
            }
            for group in shown.sort("score", maintain_order=True).to_dicts()
        ]

    @property
    def is_about_people(self) -> bool:
        has_speakers = "speaker" in self.scores.columns and self.scores["speaker"].count() > 0
        return has_speakers or any(_PEOPLE.search(name) for name in self.summary.columns)

    @cached_property
    def _segments(self) -> pl.DataFrame:
        """The rows that are parts of a recording."""
        scores = self.scores
        if not all(name in scores.columns and scores[name].dtype.is_numeric() for name in ("start", "end")):
            return pl.DataFrame({"recording": []})
        names = [pl.col(name).cast(pl.String) for name in ("audio", "video", "thread", "id") if name in scores.columns]
        rows = scores.select(
            pl.int_range(pl.len()).alias("row"),
            "start",
            "end",
            "score",
            "label",
            pl.col(self.modality_columns),
            recording=pl.coalesce(*names, pl.lit("")),
            speaker=pl.col("speaker").cast(pl.String).fill_null("") if "speaker" in scores.columns else pl.lit(""),
            text=self.summary.texts,
        )
        return rows.filter(pl.col("end") > pl.col("start")).filter(pl.len().over("recording") > 1)

    @cached_property
    def modality_columns(self) -> list[str]:
        return [name for name in modality_columns(self.scores) if self.scores[name].count()]

    @property
    def recording_count(self) -> int:
        return self._segments["recording"].n_unique()

    @cached_property
    def recordings(self) -> list[Recording]:
        names = self._segments["recording"].unique(maintain_order=True).head(_MOST_RECORDINGS)
        return [self._recording(name) for name in names]

    def _recording(self, name: str) -> Recording:
        rows = self._segments.filter(recording=name).sort("start").to_dicts()
        lanes: dict[str, list[Row]] = {}
        for row in rows:
            has_lane = row["speaker"] in lanes or len(lanes) < _MOST_LANES
            lanes.setdefault(row["speaker"] if has_lane else "others", []).append(row)
        return Recording(name, rows[0]["start"], max(row["end"] for row in rows), lanes)

    @cached_property
    def quotations(self) -> dict[str, list[Quotation]]:
        mixed = {self.summary.texts[row]: row for row, h in self._highlights.items() if h.mixed and len(h.spans) > 1}
        rows = {
            "Most negative": extreme_rows(self.summary, "negative"),
            "Most positive": extreme_rows(self.summary, "positive"),
            "Mixed": list(mixed.values())[:_QUOTATIONS],
        }
        return {title: list(self._quoted(numbers)) for title, numbers in rows.items() if numbers}

    @property
    def mixed_count(self) -> int:
        texts = self.summary.text_numbers
        return len({texts[row] for row, highlight in self._highlights.items() if highlight.mixed})

    @property
    def uncoloured(self) -> int:
        has_words = (self.summary.texts.str.strip_chars() != "") & self.scores["score"].is_not_null()
        return max(int(has_words.sum()) - len(self._highlights), 0)

    def _quoted(self, numbers: Sequence[int]) -> Iterator[Quotation]:
        texts, days = self.summary.texts, self.summary.days
        for number in numbers:
            row = self.scores.row(number, named=True)
            who = [row.get(name) for name in dict.fromkeys(["speaker", *self.summary.columns])]
            day: date | None = None if days is None else days[number]
            source = [str(part) for part in (*who, day) if part] or [str(row.get("id") or "")]
            yield Quotation(texts[number], row["score"], row["label"], source, self._highlights.get(number))
