"""Which row is a table's header, and which of its columns mean something."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import polars as pl

from tenor.data.cells import as_text, encodable
from tenor.data.readers.table import Table
from tenor.system.errors import TenorError, some_of

HEADER_WITHIN = 30
_NO_HEADER = re.compile(r"sep=.?$|```|# \w+.*:")  # Excel's hint, a code fence, or a remark such as "# Exported: …"

Cells = Sequence[str | None]


def _key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name or "").strip(" \t\r\n\"'\ufeff\xa0").casefold())


def filled(cells: Cells) -> list[str]:
    return [cell for cell in cells if cell and not cell.isspace()]


def distinct_names(header: Iterable[object]) -> list[str]:
    """The names as typed. An empty or repeated one gets its column's number."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = "" if cell is None else encodable(str(cell))
        name = name if name.strip() else f"column_{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


@dataclass(frozen=True)
class Columns:
    """The column names that mean something to a reader, and the user's names for them."""

    known: Collection[str]
    renames: Mapping[str, str]  # Tenor's name to the user's. An empty one says that the table has no such column.

    @property
    def are_named(self) -> bool:
        return any(self.renames.values())

    def _named(self, ours: str, header: Sequence[str]) -> list[str]:
        """The columns that the user named for a field: one, or for the text several joined by +."""
        wanted = self.renames[ours]
        for parts in [[wanted], wanted.split("+")] if ours == "text" else [[wanted]]:
            by_key = {_key(name): name for name in reversed(header)}
            found = [part if part in header else by_key.get(_key(part), "") for part in parts]
            if all(found):
                return found
        return []

    def sources(self, header: Sequence[str]) -> dict[str, list[str]]:
        """For each field that is there, the columns that claim it."""
        found = {ours: named for ours in self.renames if self.renames[ours] and (named := self._named(ours, header))}
        taken = {name for names in found.values() for name in names}
        for name in header:
            if _key(name) in self.known and _key(name) not in self.renames and name not in taken:
                found.setdefault(_key(name), []).append(name)
        return found

    def recognised(self, cells: Cells) -> int:
        """How many fields a row would name as a header."""
        return len(self.sources(filled(cells)))

    def header_index(self, rows: Sequence[Cells]) -> int:
        """The first row that can be a header. Titles can't: they have fewer cells than the rows below them."""
        candidates = [index for index, row in enumerate(rows) if filled(row)]
        if not candidates:
            return 0
        if named := {ours for ours, theirs in self.renames.items() if theirs}:
            candidates = [i for i in candidates if named <= set(self.sources(filled(rows[i])))] or candidates
        first_full = next((index for index in candidates if self._is_full(rows, index)), candidates[0])
        # A header may be the shorter row too, when a column has no name or a cell has an unquoted separator.
        best = max((i for i in candidates if i <= first_full), key=lambda index: self.recognised(rows[index]))
        return best if self.recognised(rows[best]) else first_full

    def _is_full(self, rows: Sequence[Cells], index: int) -> bool:
        row, below = rows[index], [cells for cells in rows[index + 1 :] if filled(cells)]
        if not below:
            return True
        if _NO_HEADER.match(row[0] or ""):
            return False
        if len(filled(row)) == 1 and not filled(rows[index + 1]) and self.recognised(below[0]):
            return False
        # pandas writes its row numbers under an empty name.
        count = len(filled(row)) + (not filled(row[:1]) and bool(filled(below[0][:1])))
        return count >= max(len(filled(below[0])), median_low(len(filled(cells)) for cells in below))

    def applied(self, table: Table) -> Table:
        """The table, with its fields under Tenor's names."""
        typed = table.typed
        sources = self.sources(typed.columns)
        if lacking := [theirs for ours, theirs in self.renames.items() if theirs and ours not in sources]:
            raise TenorError(
                f"{table.origin} has no column '{lacking[0]}'. Its columns are: {some_of(typed.columns, 20)}."
            )
        fields = {ours: typed[ours if ours in names else names[0]] for ours, names in sources.items()}
        if "text" in self.renames and len(parts := sources.get("text", [])) > 1:
            fields["text"] = _joined([typed[name] for name in parts])
        used = {column.name for column in fields.values()}
        frame: dict[str, pl.Series] = {}
        for column in typed:
            frame |= {ours: cells for ours, cells in fields.items() if cells.name == column.name}
            if column.name not in used:
                name = column.name.strip()
                while name in frame or name in self.known or name.startswith("tenor_"):
                    name = f"input_{name}"
                frame[name] = column
        doubled = [ours for ours, names in sources.items() if len(names) > 1 and ours not in (*self.renames, "id")]
        return replace(table, frame=pl.DataFrame(frame), doubled=doubled)


def _joined(parts: Sequence[pl.Series]) -> pl.Series:
    paragraphs = [pl.lit(as_text(part).str.strip_chars().replace("", None)) for part in parts]
    return pl.select(pl.concat_str(paragraphs, separator="\n\n", ignore_nulls=True)).to_series().alias(parts[0].name)
