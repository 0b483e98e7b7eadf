"""JSON Lines and JSON arrays, a record at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import polars as pl

from tenor.data.cells import column_of
from tenor.data.readers.columns import Columns, distinct_names
from tenor.data.readers.grids import batches
from tenor.data.readers.table import Table
from tenor.system.errors import TenorError

_BLOCK = 1 << 16
_GAP = re.compile(r"[\s,]*")

Record = tuple[int, Any, int]  # the line that it starts on, its value and its length


class _Decimal(float):
    """A number that remembers how it was typed, so that the id 1.10 is not read as 1.1."""

    def __init__(self, typed: str) -> None:
        self._typed = typed

    def __str__(self) -> str:
        return self._typed


def json_records(file: TextIO, origin: str) -> Iterator[Record]:
    """The values that follow one another in a file, or in its outermost arrays."""
    decoder = json.JSONDecoder(parse_float=_Decimal, parse_constant=lambda _: None, strict=False)
    text, position, line, in_array, ended = "", 0, 1, False, False
    while True:
        start = _GAP.match(text, position).end()  # type: ignore[union-attr]
        line, position = line + text.count("\n", position, start), start
        if text.startswith("]" if in_array else "[", position):
            position, in_array = position + 1, not in_array
            continue
        if ended and position == len(text) and not in_array:
            return
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            if ended:
                raise TenorError(f"{origin}, row {line}: the JSON that starts here is malformed or cut off.") from error
            more = file.read(max(_BLOCK, len(text) - position))
            text, position, ended = text[position:] + more, 0, not more
            continue
        yield line, value, end - position
        line, position = line + text.count("\n", position, end), end


def _unwrapped(only: Record, columns: Columns) -> list[Record]:
    """A file's one object may hold the rows under a key, or be pandas' columns of cells by row."""
    line, value, size = only
    if not isinstance(value, dict) or not value:
        return [only]
    lists = [rows for rows in value.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    if (
        len(lists) == 1
        and columns.recognised(list(lists[0][0])) >= columns.recognised(list(value))
        and "text" not in value
    ):
        rows = lists[0]
    elif all(isinstance(cells, dict) for cells in value.values()):
        rows = [{name: cells.get(key) for name, cells in value.items()} for key in next(iter(value.values()))]
    else:
        return [only]
    return [(line, row, size // len(rows)) for row in rows]


def record_tables(records: Iterator[Record], columns: Columns, origin: str) -> Iterator[Table]:
    """A row per object, or per string."""
    first = list(islice(records, 2))
    rows: Iterable[Record] = _unwrapped(first[0], columns) if len(first) == 1 else chain(first, records)
    keys: dict[str, None] = {}
    for batch in batches(rows, lambda record: record[2]):
        objects = [{"text": value} if isinstance(value, str) else value for _, value, _ in batch]
        for (line, _, _), value in zip(batch, objects, strict=True):
            if not isinstance(value, dict):
                raise TenorError(f"{origin}, row {line}: each row must be a JSON object or a string.")
            keys.update(dict.fromkeys(value))
        yield Table(origin, _frame(objects, list(keys), columns), np.array([line for line, _, _ in batch]))


def _frame(objects: list[dict[str, Any]], keys: list[str], columns: Columns) -> pl.DataFrame:
    sources = columns.sources(keys)
    words = [*sources.get("id", []), *sources.get("text", [])]

    def cells(key: str) -> pl.Series:
        values = [row.get(key) for row in objects]
        return column_of([str(v) if isinstance(v, float) else v for v in values] if key in words else values)

    return pl.DataFrame(dict(zip(distinct_names(keys), map(cells, keys), strict=True)))
