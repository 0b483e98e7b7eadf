"""From a grid of cells, as delimited files and workbooks hold, to batches of a table."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from tenor.data.readers.columns import Cells, distinct_names, filled
from tenor.data.readers.table import BATCH_ROWS, Table
from tenor.system.errors import TenorError
from tenor.system.progress import log

_BATCH_CHARACTERS = 1 << 21
_MMSA_COLUMNS = ["video_id", "clip_id", "text", "label", "label_T", "label_A", "label_V", "annotation", "mode"]
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?|sum(me|a)?|gesamt|totaa?le?|итого|合[计計]|总计|總計|합계")

Row = tuple[int, Cells]  # with its number in the file


def batches[T](items: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += characters(item)
        if len(batch) == BATCH_ROWS or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _is_total(cells: Cells) -> bool:
    first, *rest = filled(cells)
    are_figures = bool(rest) and not any(character.isalpha() for cell in rest for character in cell)
    return are_figures and bool(_TOTAL.fullmatch(first.strip(" :")))


def _without_total(rows: Iterator[Row], origin: str) -> Iterator[Row]:
    last = None
    for row in rows:
        if last:
            yield last
        last = row
    if last and _is_total(last[1]):
        log.info("%s: left out row %d, which is a total.", origin, last[0])
    elif last and filled(last[1]) != ["```"]:
        yield last


def note_titles(above: Iterable[Cells], origin: str) -> None:
    if titles := [cells for cells in map(filled, above) if cells and not cells[0].startswith("sep=")]:
        log.info("%s: skipped %d row(s) above the header, starting with '%.40s'.", origin, len(titles), titles[0][0])


def grid_tables(rows: Iterable[Row], origin: str, delimiter: str = "") -> Iterator[Table]:
    """The first row with any cell is the header. Every cell stays text."""
    body: Iterator[Row] = (row for row in rows if filled(row[1]))
    number, header = next(body, (0, []))
    if not header:
        raise TenorError(f"{origin} is empty.")
    if len(header) == len(_MMSA_COLUMNS) and header[-1] in ("train", "valid", "test"):
        # Some copies of CH-SIMS's label.csv come without a header.
        body, header = chain([(number, header)], body), _MMSA_COLUMNS
    names, is_empty = distinct_names(header), True
    unnamed = [name for name, cell in zip(names, header, strict=True) if not filled([cell])]

    def fitted(number: int, cells: Cells) -> Cells:
        if len(cells) == len(names):
            return cells
        if filled(cells[len(names) :]):
            raise TenorError(
                f"{origin}, row {number}: {len(cells)} cells under {len(names)} column names. "
                "Put quotes around any cell that contains the separator."
            )
        return [*cells[: len(names)], *[None] * (len(names) - len(cells))]

    # The garbage collector soon stops tracking a flat tuple of texts. Lists that live as long as a batch would make it
    # search all of Python's objects again and again, which took half the time of a large file.
    flat: Iterator[tuple[Any, ...]] = (
        (number, *fitted(number, cells)) for number, cells in _without_total(body, origin)
    )
    for batch in batches(flat, lambda row: sum(map(len, filter(None, row[1:])))):
        numbers, *columns = ([row[column] for row in batch] for column in range(len(names) + 1))
        frame = pl.DataFrame(
            {name: pl.Series(cells, dtype=pl.String) for name, cells in zip(names, columns, strict=True)}
        )
        padding = [name for name in unnamed if not frame[name].str.len_bytes().sum()]
        yield Table(origin, frame.drop(padding), np.array(numbers), delimiter)
        is_empty = False
    if is_empty:
        raise TenorError(f"{origin} has column names but no rows.")
