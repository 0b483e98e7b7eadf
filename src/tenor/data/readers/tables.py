"""Tables as people save them, with every cell kept as text until its meaning is known."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import polars as pl

from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log

DELIMITED = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
TABLES = (*DELIMITED, *WORKBOOKS, *JSON_LINES, ".parquet")
BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
# A comma inside a column's name is likelier than a tab or a semicolon, so it comes later.
_DELIMITERS = "\t;,|"
_HEADER_WITHIN = 30
_MMSA_COLUMNS = ["video_id", "clip_id", "text", "label", "label_T", "label_A", "label_V", "annotation", "mode"]

Row = tuple[int, list[str | None]]


@dataclass(frozen=True)
class Table:
    origin: str
    frame: pl.DataFrame
    rows: np.ndarray  # each row's number in the file, for messages
    delimiter: str = ""

    def mistake(self, row: int, cause: str) -> TenorError:
        return TenorError(f"{self.origin}, row {self.rows[row]}: {cause}")

    def words(self, column: str) -> pl.Series:
        """Trimmed text, null where the cell is empty."""
        cells = self.frame[column]
        if cells.dtype.is_nested():
            raise TenorError(f"{self.origin}: the column '{column}' holds lists or objects, but needs plain values.")
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        return cells.cast(pl.String).str.strip_chars().replace("", None)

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
        if self.frame[column].dtype.is_numeric():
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
        for row in (values.is_null() & cells.is_not_null()).arg_true()[:1]:
            raise self.mistake(row, f"'{typed[row]}' in the column '{column}' is not {expected}.")
        commas, thousands = cells.str.contains(",", literal=True), cells.str.contains(r"^[+-]?[1-9]\d{0,2},\d{3}$")
        english = self.delimiter == "," or cells.str.contains(".", literal=True).any()
        if english and commas.any() and (commas == thousands).all():
            row = commas.arg_true()[0]
            raise self.mistake(row, f"the comma in '{typed[row]}' ('{column}') could mark decimals or thousands.")
        return values


def _key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name or "").strip(" \t\r\n\"'\ufeff\xa0").casefold())


@dataclass(frozen=True)
class Columns:
    """The column names that mean something to a reader, and the user's names for them."""

    known: Collection[str]
    renames: Mapping[str, str]  # Tenor's name to the user's

    def meaning(self, name: object) -> str | None:
        for ours, theirs in self.renames.items():
            if _key(theirs) == _key(name):
                return ours
        return _key(name) if _key(name) in self.known and _key(name) not in self.renames else None

    def header_index(self, rows: Iterable[Iterable[object]]) -> int | None:
        """The row that names most known columns, since a title may stand above it."""
        counts = [len({self.meaning(cell) for cell in row} - {None}) for row in rows]
        return counts.index(max(counts)) if any(counts) else None

    def names(self, header: Iterable[object], origin: str) -> list[str]:
        names: list[str] = []
        for number, cell in enumerate(header, 1):
            meaning = self.meaning(cell)
            if meaning in names:
                raise TenorError(f"{origin} has two columns named '{meaning}'. Rename or remove one.")
            name = meaning or str(cell or "").strip() or f"column_{number}"
            names.append(f"{name}_{number}" if name in names or (not meaning and name in self.renames) else name)
        for ours, theirs in self.renames.items():
            if ours not in names:
                raise TenorError(f"{origin} has no column '{theirs}'. Its columns are: {some_of(names, 20)}.")
        return names


def read_table(path: Path, columns: Columns) -> Table:
    suffix = path.suffix.lower()
    reader: Callable[[Path, Columns], Table] = _delimited
    if suffix in WORKBOOKS:
        reader = _workbook
    elif suffix in JSON_LINES:
        reader = _json_lines
    elif suffix == ".parquet":
        reader = _parquet
    try:
        return reader(path, columns)
    except UnicodeError as error:
        raise TenorError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error


def from_frame(frame: Any, columns: Columns, origin: str) -> Table:
    """A Polars or pandas frame, a dict of columns or a list of rows."""
    try:
        if hasattr(frame, "iloc"):
            cells = frame.astype(object).where(frame.notna(), None)
            frame = {str(name): cells[name].tolist() for name in cells.columns}
        table = pl.DataFrame(frame, strict=False, infer_schema_length=None)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise TenorError(f"Could not read {origin} as a table: {error}") from error
    table.columns = columns.names(table.columns, origin)
    return Table(origin, table, np.arange(1, len(table) + 1))


def encoding_of(path: Path) -> str:
    content = path.read_bytes()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, prefer_superset=False)
    return found["encoding"] or "utf-8"


def _delimited(path: Path, columns: Columns) -> Table:
    # The limit on a text's length has its own message, so the parser's must lie above it.
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    with path.open(encoding=encoding_of(path), newline="") as file:
        top = list(islice(file, _HEADER_WITHIN))
        start = columns.header_index(re.split(f"[{_DELIMITERS}]", line) for line in top)
        if start is None:
            start = next((index for index, line in enumerate(top) if line.strip()), 0)
        header = top[start] if top else ""
        marks = set(header) & set(_DELIMITERS)
        # Only the header is sniffed: sentences are full of commas and quotes that would mislead.
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        delimiter = sniffer.sniff(header.replace('"', "").replace("'", ""), _DELIMITERS).delimiter if marks else ","
        reader = csv.reader(chain(top[start:], file), delimiter=delimiter, strict=True, skipinitialspace=bool(marks))

        def rows() -> Iterator[Row]:
            line = start + 1
            try:
                for cells in reader:
                    yield line, [*cells] if marks else [delimiter.join(cells)]
                    line = start + reader.line_num + 1
            except csv.Error as error:
                raise TenorError(
                    f"{path}, row {line}: {error}. A cell that starts with a quote must end with one, "
                    'and a quote inside it is written twice ("").'
                ) from error

        return replace(_from_rows(rows(), columns, str(path)), delimiter=delimiter)


def _from_rows(rows: Iterator[Row], columns: Columns, origin: str) -> Table:
    filled = (row for row in rows if any(cell and not cell.isspace() for cell in row[1]))
    number, header = next(filled, (0, []))
    if not header:
        raise TenorError(f"{origin} is empty.")
    if len(header) == len(_MMSA_COLUMNS) and header[-1] in ("train", "valid", "test"):
        # Some copies of CH-SIMS's label.csv come without a header.
        filled, header = chain([(number, header)], filled), [*_MMSA_COLUMNS]  # type: ignore[assignment]
    names = columns.names(header, origin)
    schema = dict.fromkeys(names, pl.String)
    frames, numbers = [pl.DataFrame(schema=schema)], []
    while chunk := list(islice(filled, max(100_000 // len(names), 1))):
        for number, cells in chunk:
            if any(cell and not cell.isspace() for cell in cells[len(names) :]):
                raise TenorError(
                    f"{origin}, row {number}: {len(cells)} cells under {len(names)} column names. "
                    "Put quotes around any cell that contains the separator."
                )
            cells[len(names) :] = [None] * (len(names) - len(cells))
            numbers.append(number)
        frames.append(
            pl.DataFrame(dict(zip(names, zip(*(cells for _, cells in chunk), strict=True), strict=True)), schema)
        )
    frame = pl.concat(frames)
    unnamed = [name for name, cell in zip(names, header, strict=True) if not (cell or "").strip()]
    return Table(origin, frame.drop(n for n in unnamed if not frame[n].str.len_bytes().sum()), np.array(numbers))


def _workbook(path: Path, columns: Columns) -> Table:
    """The first sheet that names a known column."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = [
            book.load_sheet(n, header_row=None, skip_rows=0, dtypes="string").to_polars() for n in book.sheet_names
        ]
    except fastexcel.FastExcelError as error:
        raise TenorError(f"{path} can't be read as a workbook: {str(error).splitlines()[0]}") from error
    if not sheets:
        raise TenorError(f"{path} has no sheets.")
    starts = [(sheet, columns.header_index(sheet.head(_HEADER_WITHIN).iter_rows())) for sheet in sheets]
    sheet, start = next((pair for pair in starts if pair[1] is not None), (sheets[0], 0))
    rows = ((number, list(cells)) for number, cells in enumerate(sheet.iter_rows(), 1))
    return _from_rows(islice(rows, start, None), columns, str(path))


def _json_lines(path: Path, columns: Columns) -> Table:
    records, numbers = [], []
    with path.open(encoding=encoding_of(path)) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                # Numbers stay as they were typed, so that the id 1.10 is not read as 1.1.
                cells = json.loads(line, parse_int=str, parse_float=str).items()
            except (ValueError, AttributeError, RecursionError) as error:
                raise TenorError(f"{path}, row {number}: each line must be one JSON object.") from error
            typed = json.loads(line)
            record = {
                k: v if v is None or isinstance(v, str) else json.dumps(typed[k], ensure_ascii=False) for k, v in cells
            }
            records.append(
                {columns.renames.get(columns.meaning(k) or "") or columns.meaning(k) or k: v for k, v in record.items()}
            )
            numbers.append(number)
    if not records:
        raise TenorError(f"{path} is empty.")
    return replace(from_frame(records, columns, str(path)), rows=np.array(numbers))


def _parquet(path: Path, columns: Columns) -> Table:
    try:
        with path.open("rb") as file:
            frame = pl.read_parquet(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise TenorError(f"{path} can't be read as Parquet: {error}") from error
    return from_frame(frame, columns, str(path))
