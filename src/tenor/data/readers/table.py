"""A table as its owner typed it. A cell is parsed only when its meaning is asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from tenor.data.cells import as_text, stacked
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log

BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
BATCH_ROWS = 4096


def first_true(mask: pl.Series) -> int | None:
    rows = mask.arg_true()
    return rows[0] if len(rows) else None


@dataclass(frozen=True)
class Table:
    """A whole table, or a batch of its rows."""

    origin: str
    typed: pl.DataFrame  # the user's columns, under their names and in their order
    rows: np.ndarray  # each row's number in the file, for messages
    delimiter: str = ""
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)  # the same, with Tenor's names for the columns it knows
    doubled: Collection[str] = ()  # names that two columns claim
    offset: int = 0  # how many rows came in earlier batches

    def mistake(self, row: int, cause: str) -> TenorError:
        return TenorError(f"{self.origin}, row {self.rows[row]}: {cause}")

    def cells(self, column: str) -> pl.Series:
        if column in self.doubled:
            raise TenorError(f"{self.origin} has two columns named '{column}'. Rename or remove one.")
        return self.frame[column]

    def words(self, column: str) -> pl.Series:
        """Trimmed text, null where the cell is empty."""
        cells = self.cells(column)
        if column != "id" and (cells.dtype.is_nested() or cells.dtype == pl.Binary):
            raise TenorError(f"{self.origin}: the column '{column}' holds lists, objects or bytes, not plain values.")
        return as_text(cells).str.strip_chars().replace("", None)

    def numeric_columns(self, besides: Collection[str]) -> list[str]:
        """Leaves out remarks, which hold no number, and the nameless row numbers that pandas writes."""
        names = [name for name in self.frame.columns if name not in besides]
        cells = self.frame.select(names).select(pl.col(pl.String).str.strip_chars().replace("", None))
        numeric = cells.select(pl.all().str.contains(r"(?i)^([-+−.,\d]|(nan?|inf)$)").any())
        remarks = [name for name in cells.columns if cells[name].count() and not numeric[name][0]]
        if remarks:
            log.warning("%s: ignoring the columns %s, which hold no numbers.", self.origin, some_of(remarks))
        return [name for name in names if name not in (*remarks, "column_1", "Unnamed: 0")]

    def numbers(self, column: str, expected: str = "a number") -> pl.Series:
        """Float64, null where the cell is blank. A comma is a decimal comma unless that is in doubt."""
        if self.cells(column).dtype.is_numeric():
            return self.frame[column].cast(pl.Float64).fill_nan(None)
        typed = self.words(column)
        plain = typed.cast(pl.Float64, strict=False)
        if plain.null_count() == typed.null_count():
            return plain.fill_nan(None)
        cells = typed.str.normalize("NFKC").str.to_lowercase().replace(BLANKS, None).str.replace(r"^[−–]", "-")
        # Marks between groups of three digits can't be decimal marks where another mark follows, or is a space.
        grouped = cells.str.contains(r"^[+-]?\d{1,3}((,\d{3})+\.\d+|(\.\d{3})+,\d+|( \d{3})+([.,]\d+)?)$")
        cells = cells.str.replace_all(r"[,. ](\d{3})([,.])", "$1$2").str.replace_all(" ", "").zip_with(grouped, cells)
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if (row := first_true(values.is_null() & cells.is_not_null())) is not None:
            raise self.mistake(row, f"'{typed[row]}' in the column '{column}' is not {expected}.")
        commas, thousands = cells.str.contains(",", literal=True), cells.str.contains(r"^[+-]?[1-9]\d{0,2},\d{3}$")
        english = self.delimiter == "," or cells.str.contains(".", literal=True).any()
        if english and commas.any() and (commas == thousands).all():
            row = commas.arg_true()[0]
            raise self.mistake(row, f"the comma in '{typed[row]}' ('{column}') could mark decimals or thousands.")
        return values


def whole(batches: Sequence[Table]) -> Table:
    return replace(
        batches[0],
        typed=stacked([batch.typed for batch in batches]),
        frame=stacked([batch.frame for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]),
    )
