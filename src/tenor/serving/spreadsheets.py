"""An uploaded table: read, previewed, and given back with its scores."""

import base64
import codecs
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tenor.data.cells import as_text
from tenor.data.readers import slack
from tenor.data.readers.columns import Columns
from tenor.data.readers.subtitles import SUBTITLES
from tenor.data.readers.table import Table
from tenor.data.readers.tables import JSON, WORKBOOKS, from_frame
from tenor.data.readers.uploads import sheets_of, uploaded_table
from tenor.reports.columns import texts_of
from tenor.reports.tables import SUFFIXES, write_table
from tenor.serving.refusals import TooLarge
from tenor.serving.schemas import MAX_ROWS, Preview
from tenor.system.errors import TenorError

_PREVIEW_ROWS, _PREVIEW_CHARACTERS, _SHEETS_TRIED = 4, 200, 20
_ADDED = ("score", "label", "low", "high", "confidence")
_NEAREST_FORMAT = dict.fromkeys(WORKBOOKS, ".xlsx") | dict.fromkeys(JSON, ".jsonl")


def read(path: Path, name: str, text_column: str | None, sheet: str | None, encoding: str | None) -> Table:
    """`name` is the client's for the file."""
    if path.suffix == ".zip":
        table = from_frame(slack.messages(path), Columns(("id", "text"), {}), name)
    else:
        renames = {"text": text_column} if text_column and text_column != "text" else {}
        table = uploaded_table(path, renames, sheet, encoding)
    if len(table.rows) > MAX_ROWS:
        raise TooLarge(f"{name} has {len(table.rows):,} rows; the limit is {MAX_ROWS:,}.")
    typed = table.typed.with_columns(thread=pl.lit(name)) if path.suffix in SUBTITLES else table.typed
    return replace(table, origin=name, typed=typed)


def _likeliest_sheet(path: Path, name: str, sheets: Sequence[str]) -> tuple[str, Table]:
    """The first with a column `text`, and otherwise the one with the most rows, since a cover may come first."""
    tables, mistakes = {}, []
    for sheet in sheets[:_SHEETS_TRIED]:
        try:
            tables[sheet] = read(path, name, None, sheet, None)
        except TenorError as mistake:
            mistakes.append(mistake)
            continue
        if "text" in tables[sheet].frame.columns:
            return sheet, tables[sheet]
    if not tables:
        raise mistakes[0]
    return max(tables.items(), key=lambda item: len(item[1].rows))


def preview(path: Path, name: str, sheet: str | None, encoding: str | None) -> Preview:
    sheets = sheets_of(path)
    if sheets and sheet is None:
        sheet, table = _likeliest_sheet(path, name, sheets)
    else:
        table = read(path, name, None, sheet, encoding)
    first = pl.DataFrame([as_text(cells).str.slice(0, _PREVIEW_CHARACTERS) for cells in table.typed[:_PREVIEW_ROWS]])
    likeliest = texts_of(table.typed).name
    return Preview(
        sheets=sheets,
        sheet=sheet,
        columns=first.columns,
        rows=[list(row) for row in first.iter_rows()],
        text_column=likeliest if likeliest in first.columns else None,
        is_certain="text" in table.frame.columns,
    )


def with_scores(path: Path, table: Table, sheet: str | None, scores: pl.DataFrame) -> dict[str, str]:
    """The `name` and base64 `content` of the user's file, with the scores to the right of their own columns."""
    suffix = path.suffix if path.suffix in SUFFIXES else _NEAREST_FORMAT.get(path.suffix, ".csv")
    out, is_row_for_row = path.with_name(f"scored{suffix}"), len(scores) == len(table.rows)
    added, sheets = _added_columns(scores, table.typed.columns), sheets_of(path)
    sheet = sheets[0] if len(sheets) == 1 else sheet
    if is_row_for_row and path.suffix == ".xlsx" and sheet in sheets:
        _add_to_workbook(path, sheet, table, added, out)
    else:
        whole = table.typed.hstack(added) if is_row_for_row else scores
        write_table(
            _with_decimal_commas(whole, added.columns) if _has_decimal_commas(table) else whole, out, table.delimiter
        )
    mark = codecs.BOM_UTF8 if suffix in (".csv", ".tsv") and not _is_bare_utf8(path) else b""
    content = base64.b64encode(mark + out.read_bytes()).decode()
    return {"name": f"{Path(table.origin).stem}-scored{suffix}", "content": content}


def _added_columns(scores: pl.DataFrame, taken: Sequence[str]) -> pl.DataFrame:
    """Here it is Tenor's names that give way, since the file is the user's."""
    names = {name: name for name in (*_ADDED, *(["error"] if scores["error"].count() else []))}
    while {name.casefold() for name in taken} & set(names.values()):
        names = {name: f"sentiment_{shown}" for name, shown in names.items()}
    return scores[list(names)].rename(names)


def _is_bare_utf8(path: Path) -> bool:
    """Any other file comes back as UTF-8 with a byte-order mark, without which Excel would garble it."""
    content = path.read_bytes()
    return not content.startswith(codecs.BOM_UTF8) and content.decode(errors="ignore").encode() == content


def _has_decimal_commas(table: Table) -> bool:
    return table.delimiter == ";" and any(cells.str.contains(r"^-?\d+,\d+$").any() for cells in table.typed)


def _with_decimal_commas(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    numbers = [cells for cells in frame if cells.name in (*names, *_ADDED) and cells.dtype.is_float()]
    return frame.with_columns(cells.cast(pl.String).str.replace(".", ",", literal=True) for cells in numbers)


def _add_to_workbook(path: Path, sheet: str | None, table: Table, added: pl.DataFrame, out: Path) -> None:
    """In place, so that the other sheets, the formulas and the formatting stay."""
    from openpyxl import load_workbook
    from openpyxl.cell import MergedCell

    book = load_workbook(path, rich_text=True)
    cells: Any = book[sheet]
    rows = table.rows.tolist()
    header = next(row for row in range(rows[0] - 1, 0, -1) if any(cell.value is not None for cell in cells[row]))
    last_heading = [cell for cell in cells[header] if cell.value is not None][-1]

    def is_free(column: int) -> bool:
        below = (cells.cell(row, column) for row in (header, *rows))
        return all(cell.value is None and not isinstance(cell, MergedCell) for cell in below)

    column = last_heading.column
    for values in added:
        while not is_free(column):
            column += 1
        for row, value in zip((header, *rows), (values.name, *values), strict=True):
            cells.cell(row, column, value)
        cells.cell(header, column).font = copy(last_heading.font)
        cells.cell(header, column).fill = copy(last_heading.fill)
    book.save(out)
