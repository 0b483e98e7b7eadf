"""The day of each row, from whichever column has dates. A date counts as it is written, whatever its time zone."""

import re

import polars as pl

from tenor.data.readers.table import BLANKS
from tenor.system.errors import TenorError, some_of
from tenor.system.wording import option

_LIKELY_NAMES = ("time", "date", "timestamp", "datetime", "createdat", "created", "ts")
_UNAMBIGUOUS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y", "%d.%m.%y")
_MONTH_NAMED = ("%d %B %Y", "%B %d %Y", "%d-%B-%Y", "%d-%B-%y")
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y")
_CLOCK = r"(T|[\s,]+(at )?)\d{1,2}:\d\d.*$"
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _without_clock(cells: pl.Series) -> pl.Series:
    dates = cells.cast(pl.String).str.strip_chars().str.replace(_CLOCK, "")
    return dates.set(dates.str.to_lowercase().is_in(BLANKS).fill_null(True), None)


def _read(dates: pl.Series, formats: tuple[str, ...]) -> pl.Series:
    cell = pl.col("date").str.replace(_WEEKDAY, "").str.replace_all(",", "")
    # %Y would also take the first two digits of 01/02/24, as the year 1.
    read = [cell.str.to_date(form, strict=False) for form in (*_UNAMBIGUOUS, *_MONTH_NAMED, *formats)]
    plausible = [pl.when(day.dt.year() >= 1900).then(day) for day in read]
    compact = cell.str.extract(r"^((?:19|20)\d{6})$").str.to_date("%Y%m%d", strict=False)
    unix = pl.from_epoch(cell.str.extract(r"^(1\d{9})(\d{3})?(\.\d+)?$").cast(pl.Int64)).dt.date()
    return dates.alias("date").to_frame().select(pl.coalesce(*plausible, compact, unix)).to_series()


def _holds_dates(cells: pl.Series) -> bool:
    if not (cells.dtype in (pl.String, pl.Date, pl.Datetime) or cells.dtype.is_numeric()):
        return False
    first = _without_clock(cells.drop_nulls().head(20)).drop_nulls()
    # A bare number is a date only under a name that says so: it could as well be a telephone number.
    if _key(cells.name) not in _LIKELY_NAMES and first.cast(pl.Float64, strict=False).count():
        return False
    return 2 * _read(first, _DAY_FIRST + _MONTH_FIRST).count() > len(first)


def time_column(table: pl.DataFrame) -> str | None:
    """The column of dates, or None if there is none."""
    dated = [cells.name for cells in table if _holds_dates(cells)]
    likely = [name for key in _LIKELY_NAMES for name in dated if _key(name) == key]
    if len(dated) > 1 and not likely:
        remedy = option("columns", {"time": dated[0]})
        raise TenorError(f"The columns {some_of(dated)} all hold dates. Say which to use, as in {remedy}.")
    return next(iter(likely or dated), None)


def days_of(cells: pl.Series) -> pl.Series:
    """Dates, null where a cell is blank. The column as a whole must show whether days or months come first."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.date()
    dates = _without_clock(cells)
    distinct = dates.drop_nulls().unique(maintain_order=True)
    best, other = sorted((_read(distinct, order) for order in (_DAY_FIRST, _MONTH_FIRST)), key=pl.Series.null_count)
    if best.has_nulls():
        strange = distinct.filter(best.is_null())[0]
        raise TenorError(f"'{strange[:40]}' in the column '{cells.name}' is not a date. Write dates as 2026-11-30.")
    if not other.has_nulls() and (best != other).any():
        raise TenorError(
            f"'{distinct.filter(best != other)[0]}' in the column '{cells.name}' could have the day or the month "
            "first. Write dates as 2026-11-30."
        )
    return dates.replace_strict(distinct, best, default=None, return_dtype=pl.Date)
