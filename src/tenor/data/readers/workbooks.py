"""Excel and OpenDocument workbooks. A sheet is loaded only if it may be the one to read."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tenor.data.readers.columns import HEADER_WITHIN, Columns, filled
from tenor.data.readers.grids import grid_tables, note_titles
from tenor.data.readers.table import Table, whole
from tenor.data.readers.workbook_limits import check_archive, check_sheet
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option


@contextmanager
def _opened(path: Path, origin: str) -> Iterator[Any]:
    import fastexcel

    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column
    try:
        check_archive(path, origin)
        yield fastexcel.read_excel(path if str(path).isprintable() else path.read_bytes())
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, SyntaxError, KeyError) as error:
        raise TenorError(f"{origin} can't be read as a workbook: {str(error).splitlines()[0]}") from error


def sheet_names(path: Path) -> list[str]:
    with _opened(path, str(path)) as book:
        return list(book.sheet_names)


def _named_sheet(names: list[str], wanted: str, origin: str) -> str:
    """By name in any case, or by number from 1."""
    spellings = {str(number): name for number, name in enumerate(names, 1)}
    spellings |= {name.strip().casefold(): name for name in names}
    if (name := spellings.get(wanted.strip().casefold())) is None:
        raise TenorError(f"{origin} has no sheet '{wanted}'. Its sheets are: {some_of(names, 20)}.")
    return name


def _grid(book: Any, path: Path, name: str, origin: str) -> pl.DataFrame:
    check_sheet(path, name, origin)
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()


def _first_usable(book: Any, path: Path, columns: Columns, origin: str) -> tuple[str, pl.DataFrame]:
    """The first sheet that names a known column, since a cover may come before it. Failing that, the first table."""
    fallback = None
    for name in book.sheet_names:
        try:
            grid = _grid(book, path, name, origin)
        except TenorError:
            if fallback is None:
                raise
            continue
        top = grid.head(HEADER_WITHIN).rows()
        if not any(map(filled, top)):
            continue
        named = columns.sources(filled(top[columns.header_index(top)]))
        if named and all(ours in named for ours, theirs in columns.renames.items() if theirs):
            return name, grid
        fallback = fallback or (name, grid)
    if fallback is None:
        raise TenorError(f"{origin} is empty.")
    return fallback


def _as_shown(words: pl.Series, values: pl.Series | None) -> pl.Series:
    """A column of numbers or dates keeps its type. Excel keeps a time as a date in 1899, and a day as its midnight."""
    words = words.str.replace(r"^(?:1899-12-3[01]|1904-01-01) ([\d:.]+)$", "$1")
    if values is None or values.dtype == pl.String or values.count() != words.count():
        return words.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    if values.dtype.is_float() and not words.str.contains("true|false").any():
        return values.cast(pl.Int64) if ((values == values.round()) & (values.abs() < 2**53)).all() else values
    if values.dtype == pl.Datetime and words.str.contains("-").all():
        return values.dt.date() if words.str.ends_with(" 00:00:00").all() else values
    return values if values.dtype in (pl.Boolean, pl.Duration, pl.Date) else words


def workbook_table(path: Path, columns: Columns, sheet: str | None, origin: str) -> Table:
    with _opened(path, origin) as book:
        if sheet is None:
            name, grid = _first_usable(book, path, columns, origin)
            if others := [other for other in book.sheet_names if other != name]:
                notice = "%s: reading the sheet '%s', and not %s. Choose with %s."
                log.info(notice, origin, name, some_of(f"'{other}'" for other in others), option("sheet"))
        else:
            name = _named_sheet(book.sheet_names, str(sheet), origin)
            grid = _grid(book, path, name, origin)
        top = grid.head(HEADER_WITHIN).rows()
        start = columns.header_index(top)
        values = pl.DataFrame()
        if start + 1 < len(grid):
            values = book.load_sheet(name, header_row=None, skip_rows=start + 1, schema_sample_rows=None).to_polars()
    note_titles(top[:start], origin)
    grid = grid[start:].select(column.name for column in grid[start:] if column.str.len_bytes().sum())
    table = whole(list(grid_tables(enumerate(grid.iter_rows(), start + 1), origin)))
    places = table.rows - start - 2
    typed = {
        words.name: _as_shown(words, values[source][places] if source in values.columns and places[0] >= 0 else None)
        for words, source in zip(table.typed, grid.columns, strict=True)
    }
    return replace(table, typed=pl.DataFrame(typed))
