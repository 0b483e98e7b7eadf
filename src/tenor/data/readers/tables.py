"""Any kind of table, batch by batch or whole."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from tenor.data.readers import github, slack, subtitles
from tenor.data.readers.columns import Columns
from tenor.data.readers.delimited import delimited_tables, plain_tables
from tenor.data.readers.frames import frame_table, parquet_tables
from tenor.data.readers.json_records import json_records, record_tables
from tenor.data.readers.table import Table, whole
from tenor.data.readers.text_files import open_text
from tenor.data.readers.workbooks import workbook_table
from tenor.system.errors import TenorError
from tenor.system.wording import option

DELIMITED = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
TABLES = (*DELIMITED, ".txt", *WORKBOOKS, *JSON, ".parquet", *subtitles.SUBTITLES)


def read_tables(
    path: Path, columns: Columns, sheet: str | None = None, encoding: str | None = None, origin: str | None = None
) -> Iterator[Table]:
    """Batches of rows. `origin` is what messages call the file."""
    origin, suffix = origin or str(path), path.suffix.lower()
    if suffix in WORKBOOKS:
        tables: Iterable[Table] = [workbook_table(path, columns, sheet, origin)]
    elif sheet is not None:
        raise TenorError(f"{origin} is not a workbook, so leave out {option('sheet')}.")
    elif suffix == ".parquet":
        tables = parquet_tables(path, origin)
    else:
        tables = _text_tables(path, columns, encoding, origin)
    offset = 0
    for table in tables:
        yield columns.applied(replace(table, offset=offset))
        offset += len(table.rows)
    if not offset:
        raise TenorError(f"{origin} is empty.")


def read_table(path: Path, columns: Columns, sheet: str | None = None, encoding: str | None = None) -> Table:
    return whole(list(read_tables(path, columns, sheet, encoding)))


def from_frame(frame: Any, columns: Columns, origin: str) -> Table:
    """A frame, a dataset, a dict of columns, or a list of rows or of texts."""
    return columns.applied(frame_table(frame, columns, origin))


def _suffix_by_content(file: TextIO) -> str:
    """For input without a name, such as a pipe's."""
    start = file.read(1000).lstrip()
    file.seek(0)
    if re.match(r'(\[\s*)?\{\s*"|\[\s*("|\]\s*$)', start):
        return ".json"
    return ".vtt" if re.match(r"WEBVTT|\d+\s+[\d:,.]+ --> ", start) else ".txt"


def _text_tables(path: Path, columns: Columns, encoding: str | None, origin: str) -> Iterator[Table]:
    with open_text(path, encoding, origin) as file:
        suffix = path.suffix.lower() or _suffix_by_content(file)
        if suffix in subtitles.SUBTITLES:
            yield frame_table(subtitles.as_rows({origin: file.read()}), columns, origin)
        elif suffix in JSON:
            yield from _json_tables(file, path, columns, origin)
        else:
            yield from (plain_tables if suffix == ".txt" else delimited_tables)(file, columns, origin)


def _json_tables(file: TextIO, path: Path, columns: Columns, origin: str) -> Iterator[Table]:
    records = json_records(file, origin)
    first = list(islice(records, 1))
    example, records = first[0][1] if first else None, chain(first, records)
    values = (value for _, value, _ in records)
    if github.is_thread(example) and not columns.renames.get("text"):
        yield frame_table(github.messages(values, origin), columns, origin)
    elif slack.is_message(example):
        yield frame_table(slack.messages_of_day(values, path, origin), columns, origin)
    else:
        yield from record_tables(records, columns, origin)
