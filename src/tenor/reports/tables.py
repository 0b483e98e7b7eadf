"""A table of results as a file, in the format that its suffix names."""

import io
import re
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

import polars as pl

from tenor.data.cells import Schema, as_text, conformed, text_of, widened
from tenor.system.errors import TenorError
from tenor.system.files import atomic_write, nameless_file_beside, writing

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_EXCEL_CELL, _EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_DIGITS = 32_767, 1_048_575, 16_384, 15
_PLAIN_NUMBER = re.compile(r"(?!-0\.?0*$)-?(?:0|[1-9][0-9]*)(?:\.([0-9]+))?")
_EXCEL_TIMES = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Time: "hh:mm:ss",
    pl.Duration: "[h]:mm:ss",
}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise TenorError(f"Can't tell which format {path} should have. End its name in one of {', '.join(SUFFIXES)}.")


def write_table(frame: pl.DataFrame, path: Path, separator: str | None = None) -> None:
    """`separator` takes the place of a CSV file's comma."""
    check_suffix(path)
    _check_fits(frame, len(frame), path)
    _write([frame], dict(frame.schema), path, separator)


def write_batches(batches: Iterable[pl.DataFrame], path: Path, separator: str | None = None) -> None:
    """Each batch goes to disk as it comes. The file is put together at the end, when all its columns are known."""
    check_suffix(path)
    schema, sizes, rows = Schema(), [], 0
    with writing(path):
        spool = nameless_file_beside(path)
    with spool:
        for batch in batches:
            schema, rows = widened(schema, batch.schema), rows + len(batch)
            _check_fits(batch, rows, path)
            with writing(path):
                sizes.append(_write_all(spool, batch.write_ipc_stream(None, compression="lz4").getvalue()))
        spool.seek(0)
        _write((conformed(pl.read_ipc_stream(spool.read(size)), schema) for size in sizes), schema, path, separator)


def _write_all(file: IO[bytes], content: bytes) -> int:
    """An unbuffered file may take only part of it, and says why only when it is given the rest."""
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]
    return len(content)


def _check_fits(frame: pl.DataFrame, rows: int, path: Path) -> None:
    if path.suffix.lower() != ".xlsx":
        return
    too_long = any((as_text(c).str.len_chars() > _EXCEL_CELL).any() for c in frame if not c.dtype.is_numeric())
    if rows > _EXCEL_ROWS or frame.width > _EXCEL_COLUMNS or too_long:
        raise TenorError(
            f"Excel holds {_EXCEL_ROWS:,} rows, {_EXCEL_COLUMNS:,} columns and {_EXCEL_CELL:,} characters a cell. "
            "Write .csv instead."
        )


def _write(batches: Iterable[pl.DataFrame], schema: Schema, path: Path, separator: str | None) -> None:
    """Always through Python's own files, so that a full disk is the same error in every format."""
    suffix = path.suffix.lower()
    with atomic_write(path) as draft, draft.open("wb") as file:
        if suffix == ".parquet":
            _write_parquet(batches, schema, file)
        elif suffix == ".xlsx":
            _write_workbook(batches, schema, file, draft.parent)
        elif suffix == ".jsonl":
            file.writelines(_json_lines(batch).encode() for batch in batches)
        else:
            separator = "\t" if suffix == ".tsv" else separator or ","
            file.writelines(text.encode() for text in _delimited(batches, separator))


def _write_parquet(batches: Iterable[pl.DataFrame], schema: Schema, file: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(file, pl.DataFrame(schema=schema).to_arrow().schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_table(batch.to_arrow())


def _json_lines(frame: pl.DataFrame) -> str:
    return frame.with_columns(as_text(column) for column in frame if "Binary" in str(column.dtype)).write_ndjson()


def _inert(cells: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula.

    A sign before a number, a phone number or one bare word can call nothing. Those are left alone, so that ids like
    -3g5yACwYnA still join.
    """
    harmless = cells.str.contains(r"^[+-]([\w$.,-]*|[\d.,]+([ \u00a0\u202f]\d[\d.,]*)*([eE][+-]?\d+| ?[%€£])?)$")
    risky = cells.str.contains(r"^\s*[=@+\-＝＠＋－]|^[\t\r]") & ~harmless
    return pl.select(pl.when(risky).then("'" + cells).otherwise(cells).alias(cells.name)).to_series()


def _delimited(batches: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    def lines(frame: pl.DataFrame) -> str:
        safe = [c if c.dtype.is_numeric() else _inert(as_text(c)).replace("", None) for c in frame]
        return frame.with_columns(safe).write_csv(include_header=False, separator=separator)

    for number, batch in enumerate(batches):
        if not number:
            yield lines(pl.DataFrame([batch.columns], orient="row"))
        yield lines(batch)


def _write_workbook(batches: Iterable[pl.DataFrame], schema: Schema, file: IO[bytes], scratch: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # Its temporary files hold the cells, so they lie beside the draft and go with it. The zip is made in memory,
    # where it can't fail half-way.
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True, "tmpdir": str(scratch)}
    book = Workbook(packed := io.BytesIO(), options)
    sheet = book.add_worksheet()
    style = cache(lambda number_format: book.add_format({"num_format": number_format}))
    times = [_EXCEL_TIMES.get(kind.base_type()) for kind in schema.values()]
    are_words = [name in ("id", "text") for name in schema]

    def write(row: int, column: int, cell: Any) -> None:
        """`sheet.write` would guess at formulas and links."""
        if isinstance(cell, float | bool):
            sheet.write(row, column, cell)
        elif times[column]:
            sheet.write_datetime(row, column, cell, style(times[column]))
        elif (number := _plain_number(text := text_of(cell) or "")) is not None and not are_words[column]:
            sheet.write_number(row, column, float(text), style(number))
        elif text:
            sheet.write_string(row, column, text)

    for column, name in enumerate(schema):
        sheet.write_string(0, column, name)
    for row, cells in enumerate((cells for batch in batches for cells in batch.iter_rows()), 1):
        for column, cell in enumerate(cells):
            if cell is not None:
                write(row, column, cell)
    try:
        book.close()
    except FileCreateError as error:
        traceback.clear_frames(error.args[0].__traceback__)  # closes its zip while that can still be done quietly
        raise error.args[0] from None
    file.write(packed.getbuffer())


def _plain_number(text: str) -> str | None:
    """The format that shows it as it was typed, if it is a number that Excel can hold. 007 and long codes are text."""
    number = _PLAIN_NUMBER.fullmatch(text)
    if number is None or sum(map(str.isdigit, text)) > _EXCEL_DIGITS:
        return None
    return "0." + "0" * len(number[1]) if number[1] else "0"
