"""A table of results as a file, in the format that its suffix names."""

from pathlib import Path

import polars as pl

from tenor.system.errors import TenorError
from tenor.system.files import atomic_write

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_EXCEL_CELL, _EXCEL_ROWS = 32_767, 1_048_575


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise TenorError(f"Can't tell which format {path} should have. End its name in one of {', '.join(SUFFIXES)}.")


def _inert(cells: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula.

    One bare word after a sign can call nothing, and is left alone so that ids like -3g5yACwYnA still join.
    """
    risky = cells.str.contains(r"^\s*[=@+\-＝＠＋－]|^[\t\r]") & ~cells.str.contains(r"^[+-][\w$.,-]*$")
    return pl.select(pl.when(risky).then("'" + cells).otherwise(cells).alias(cells.name)).to_series()


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_suffix(path)
    suffix = path.suffix.lower()
    with atomic_write(path) as draft:
        if suffix == ".parquet":
            frame.write_parquet(draft)
        elif suffix == ".jsonl":
            frame.write_ndjson(draft)
        elif suffix == ".xlsx":
            _write_workbook(_flat(frame), draft)
        else:
            safe = pl.DataFrame([_inert(column) if column.dtype == pl.String else column for column in _flat(frame)])
            safe.columns = _inert(pl.Series(safe.columns)).to_list()
            safe.write_csv(draft, separator="\t" if suffix == ".tsv" else ",")


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Only numbers and text, which is all that a cell can hold."""
    return pl.DataFrame(
        [
            column
            if column.dtype.is_numeric() or column.dtype == pl.String
            else pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
            for column in frame
        ]
    )


def _write_workbook(frame: pl.DataFrame, path: Path) -> None:
    from xlsxwriter import Workbook

    longest = [(column.str.len_chars() > _EXCEL_CELL).any() for column in frame if column.dtype == pl.String]
    if len(frame) > _EXCEL_ROWS or any(longest):
        raise TenorError(f"Excel holds {_EXCEL_ROWS:,} rows and {_EXCEL_CELL:,} characters a cell. Write .csv instead.")
    with Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([frame.columns, *frame.iter_rows()]):
            for column, cell in enumerate(cells):
                # `write` would guess at formulas and links.
                (sheet.write_string if isinstance(cell, str) else sheet.write)(row, column, cell)
