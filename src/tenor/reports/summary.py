"""What a table of scores adds up to, by group and by period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import polars as pl
from scipy.special import stdtrit

from tenor.data.cells import as_text
from tenor.data.labels import CLASSES, LabelRange
from tenor.reports.columns import own_columns, texts_of
from tenor.reports.days import days_of, time_column
from tenor.reports.declines import declines
from tenor.system.errors import TenorError, some_of
from tenor.system.wording import option

PERIODS = {"day": "1d", "week": "1w", "month": "1mo"}
_FIGURES = ("count", "score", "low", "high", *CLASSES, "worse_since")
_PRIOR_ROWS = 2


@dataclass(frozen=True)
class Decline:
    first_row: int  # of its group
    name: str
    since: date
    before: float
    after: float


def group_figures(scores: pl.DataFrame, keys: Sequence[pl.Series], label_range: LabelRange) -> pl.DataFrame:
    """A row per combination of the keys: `count`, the mean `score`, its 95% interval, and each label's share.

    The interval is Student's, with the deviations of _PRIOR_ROWS more rows from anywhere on the scale. Without
    them, three rows that happen to agree would look certain.
    """
    low, high = label_range
    score, count = pl.col("score"), pl.col("count")
    rows, names = scores.select("score", "label"), [key.name for key in keys]
    aggregates = {
        "count": score.count().cast(pl.Int64),
        "score": score.mean(),
        "squares": ((score - score.mean()) ** 2).sum(),
        **{name: pl.col("label").eq_missing(name).filter(score.is_not_null()).mean() for name in CLASSES},
    }
    # Numbered, since a user's column may have any name.
    numbered = [key.alias(str(number)) for number, key in enumerate(keys)]
    if numbered:
        order = [expression for key in numbered for expression in _natural_order(key)]
        groups = rows.with_columns(numbered).group_by(k.name for k in numbered).agg(**aggregates)
        groups = groups.sort(order, nulls_last=True)
    else:
        groups = rows.select(**aggregates)
    freedom = groups["count"] - 1 + _PRIOR_ROWS
    prior_square = (high - low) ** 2 / 12 + (score - (low + high) / 2) ** 2
    variance = (pl.col("squares") + _PRIOR_ROWS * prior_square) / freedom
    reach = (variance / count).sqrt() * pl.Series(stdtrit(freedom.to_numpy(), 0.975))
    figures = groups.with_columns(low=(score - reach).clip(low, high), high=(score + reach).clip(low, high))
    return figures.select(
        *(pl.col(key.name).alias(name) for key, name in zip(numbered, names, strict=True)),
        count,
        pl.col("score", "low", "high", *CLASSES).cast(pl.Float64).round(4),
    )


def _natural_order(key: pl.Series) -> list[pl.Expr]:
    """Cells are text, but 2 comes before 10."""
    cell = pl.col(key.name)
    return [cell.cast(pl.Float64, strict=False), cell] if key.dtype == pl.String else [cell]


class Summary:
    """`scores` is as `predict` gives it, and each of `by` is a column or a period.

    `time` and `text` name the columns of dates and of texts, where they are not to be guessed.
    """

    def __init__(
        self,
        scores: pl.DataFrame,
        label_range: LabelRange,
        by: Sequence[str] = (),
        time: str | None = None,
        text: str | None = None,
    ) -> None:
        self.scores, self.label_range, self._time, self.texts = scores, label_range, time, texts_of(scores, text)
        self.notice: str | None = None  # why there is no trend, if there are dates that can't be read
        self.by = list(dict.fromkeys(self._resolved(name) for name in by))
        self.columns = [name for name in self.by if name in scores.columns]
        self.periods = [name for name in self.by if name not in scores.columns]

    def regrouped(self, by: Sequence[str]) -> Summary:
        other = Summary(self.scores, self.label_range, by, self._time, self.texts.name)
        other.days, other.notice = self.days, self.notice
        return other

    def _resolved(self, name: str, periods: Sequence[str] = tuple(PERIODS)) -> str:
        """A user's own column comes before a period of the same name, and an exact name before another case."""
        names = [*self.scores.columns, *periods]
        alike = (known for known in names if known.strip().casefold() == name.strip().casefold())
        if (found := name if name in names else next(alike, None)) is None:
            raise TenorError(f"There is no column '{name}'. Choose from: {some_of([*periods, *_choices(names)], 30)}.")
        return found

    @cached_property
    def days(self) -> pl.Series | None:
        """Each row's date. Dates that can't be read are a mistake only where they were asked for."""
        try:
            name = self._resolved(self._time, ()) if self._time else time_column(self.scores)
            days = None if name is None else days_of(self.scores[name])
        except TenorError as error:
            if self.periods or self._time:
                raise
            self.notice = f"Changes over time were not looked for. {error}"
            return None
        if days is None and self.periods:
            remedy = option("columns", {"time": "NAME"})
            raise TenorError(f"Grouping by {self.periods[0]} needs a column of dates. Name it, as in {remedy}.")
        return days

    def key(self, name: str) -> pl.Series:
        """A column's cells, or the first day of each row's period. Weeks start on Monday."""
        if name not in self.scores.columns:
            return self.period(name)
        cells = self.scores[name]
        if cells.dtype == pl.String or cells.dtype.is_nested():
            cells = as_text(cells).str.strip_chars().replace("", None)
        return cells.alias(f"input_{name}" if name in _FIGURES else name)

    def period(self, name: str) -> pl.Series:
        assert self.days is not None
        return self.days.dt.truncate(PERIODS[name]).alias(name)

    @cached_property
    def groups(self) -> pl.Series:
        """Each row's group, as the number of that group's first row."""
        keys = [self.key(name) for name in self.columns]
        return _first_rows(pl.DataFrame(keys)) if keys else pl.zeros(len(self.scores), pl.UInt32, eager=True)

    @cached_property
    def text_numbers(self) -> pl.Series:
        """The number of the first row of each row's text, which is its own unless there is a row per sentence."""
        rows = pl.int_range(len(self.scores), dtype=pl.UInt32, eager=True)
        if "id" not in self.scores.columns:
            return rows
        # The sentences of a text follow one another, and differ only in their words and scores.
        is_new = rows == 0
        for name in ("id", *own_columns(self.scores)):
            if name != self.texts.name and not is_new.all():
                is_new |= self.scores[name].ne_missing(self.scores[name].shift())
        return rows.set(~is_new, None).forward_fill()

    @cached_property
    def _declines(self) -> pl.DataFrame | None:
        if self.days is None:
            return None
        # A row without a thread is an event of its own, which the sentences of one text share.
        events = self.text_numbers
        if "thread" in self.scores.columns:
            threads = self.key("thread")
            events = _first_rows(threads.to_frame()).zip_with(threads.is_not_null(), events)
        rows = pl.DataFrame({"group": self.groups, "day": self.days, "event": events, "score": self.scores["score"]})
        return declines(rows, self.label_range[1] - self.label_range[0])

    def declines(self) -> list[Decline] | None:
        """The groups that have got worse, by the most first. None if there are no dates to tell by."""
        if self._declines is None:
            return None
        return [Decline(group, self.group_name(group), *rest) for group, *rest in self._declines.iter_rows()]

    def group_name(self, row: int) -> str:
        cells = [self.scores[name][row] for name in self.columns]
        return ", ".join("(blank)" if cell is None else str(cell).strip() or "(blank)" for cell in cells) or "Overall"

    def table(self) -> pl.DataFrame:
        """With dates, `worse_since` is the day from which a row's group has been worse, if it has."""
        keys = [self.key(name) for name in self.by]
        if self._declines is None:
            return group_figures(self.scores, keys, self.label_range)
        since = self.groups.replace_strict(
            self._declines["group"], self._declines["since"], default=None, return_dtype=pl.Date
        )
        # It is the same throughout a group, so as a key it splits none.
        table = group_figures(self.scores, [*keys, since.alias("worse_since")], self.label_range)
        worse = pl.col("worse_since")
        for period in self.periods:
            worse = pl.when(pl.col(period) >= pl.col("worse_since").dt.truncate(PERIODS[period])).then(worse)
        return table.select(pl.exclude("worse_since"), worse.alias("worse_since"))


def _first_rows(keys: pl.DataFrame) -> pl.Series:
    keys.columns = [str(number) for number in range(keys.width)]
    return keys.with_row_index().select(pl.col("index").first().over(keys.columns)).to_series()


def _choices(names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in (*PERIODS, "score", "low", "high") and not name.endswith("_score")]
