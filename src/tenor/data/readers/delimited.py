"""CSV and its kin, and plain files with a text per line."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import polars as pl

from tenor.data.readers.columns import HEADER_WITHIN, Cells, Columns, filled
from tenor.data.readers.grids import Row, batches, grid_tables, note_titles
from tenor.data.readers.table import Table
from tenor.system.errors import TenorError
from tenor.system.progress import log
from tenor.system.wording import option

# A comma inside a column's name is likelier than a tab or a semicolon, so it comes later.
DELIMITERS = "\t;,|"
_LINES_SAMPLED = 200


@dataclass(frozen=True)
class _Layout:
    """What a file's first rows look like when they are split at one delimiter."""

    delimiter: str
    rows: list[Cells]
    header: int
    recognised: int

    @classmethod
    def of(cls, lines: list[str], delimiter: str, columns: Columns) -> _Layout:
        rows: list[Cells] = []
        with suppress(csv.Error):
            rows.extend(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEADER_WITHIN))
        rows = rows or [[]]
        header = columns.header_index(rows)
        return cls(delimiter, rows, header, columns.recognised(rows[header]))

    @property
    def width(self) -> int:
        return len(self.rows[self.header])

    @property
    def is_regular(self) -> bool:
        if self.width <= 1:
            return self.recognised > 0
        fits = [len(row) == self.width for row in self.rows[self.header + 1 :] if filled(row)]
        return sum(fits) >= 0.8 * len(fits) and (bool(fits) or not self.header)

    @property
    def rank(self) -> tuple[object, ...]:
        """Lowest for the likeliest. Sentences are full of commas, but seldom have the same number each."""
        if self.is_regular:
            return (0, self.header, -self.recognised, -self.width)
        return (1, -self.recognised, self.header, -self.width)


def _layout(top: list[str], columns: Columns) -> _Layout:
    # The limit on a text's length has its own message, so the parser's must lie above it.
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    return min((_Layout.of(top, delimiter, columns) for delimiter in DELIMITERS), key=lambda layout: layout.rank)


def delimited_tables(lines: Iterator[str], columns: Columns, origin: str) -> Iterator[Table]:
    top = list(islice(lines, _LINES_SAMPLED))
    layout = _layout(top, columns)
    note_titles(layout.rows[: layout.header], origin)
    titles = csv.reader(top, delimiter=layout.delimiter, skipinitialspace=True)
    list(islice(titles, layout.header))
    start, delimiter = titles.line_num, layout.delimiter if layout.width > 1 else ","
    header = top[start] if top[start:] else ""
    # Where the header has a space after every separator, those spaces are layout and not content.
    is_spaced = 0 < header.count(delimiter) == header.count(f"{delimiter} ")
    reader = csv.reader(chain(top[start:], lines), delimiter=delimiter, strict=True, skipinitialspace=is_spaced)

    def rows() -> Iterator[Row]:
        line = start + 1
        try:
            for cells in reader:
                yield line, cells if layout.width > 1 else [delimiter.join(cells)]
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise TenorError(
                f"{origin}, row {line}: {error}. A cell that starts with a quote must end with one, "
                'and a quote inside it is written twice ("").'
            ) from error

    return grid_tables(rows(), origin, delimiter)


def plain_tables(lines: Iterator[str], columns: Columns, origin: str) -> Iterator[Table]:
    """A text per line, unless the first line is clearly a header, as in Excel's "Unicode text"."""
    top = list(islice(lines, _LINES_SAMPLED))
    layout, everything = _layout(top, columns), chain(top, lines)
    has_header = layout.is_regular and not any(map(filled, layout.rows[: layout.header]))
    named = columns.sources(filled(layout.rows[layout.header]))
    if columns.are_named or (has_header and ("text" in named or len(named) > 1)):
        return delimited_tables(everything, columns, origin)
    if has_header and layout.width > 1 and len(layout.rows) > 3:
        log.info(
            "Reading %s as a text per line. If it is a table, pass %s.", origin, option("columns", {"text": "NAME"})
        )
    return _line_tables(everything, origin)


def _line_tables(lines: Iterable[str], origin: str) -> Iterator[Table]:
    numbered = ((number, line.rstrip("\r\n")) for number, line in enumerate(lines, 1) if line.strip())
    for batch in batches(numbered, lambda row: len(row[1])):
        numbers, texts = zip(*batch, strict=True)
        yield Table(origin, pl.DataFrame({"text": texts}), np.array(numbers))
