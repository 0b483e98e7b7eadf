"""Tables from people who may not read this machine's files. No cell ever names a file to open."""

from collections.abc import Mapping
from pathlib import Path

from tenor.data.readers.manifest import MEDIA, Needs, manifest_columns, no_content, read_manifest
from tenor.data.readers.table import Table
from tenor.data.readers.tables import WORKBOOKS, read_table
from tenor.data.readers.workbooks import sheet_names
from tenor.data.store import Store


def sheets_of(path: Path) -> list[str]:
    """None for a file that is not a workbook."""
    return sheet_names(path) if path.suffix.lower() in WORKBOOKS else []


def uploaded_table(
    path: Path, renames: Mapping[str, str] | None = None, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """It need have no text column. `typed` holds its columns for a preview, and `delimiter` its separator."""
    return read_table(path, manifest_columns({**(renames or {}), **dict.fromkeys(MEDIA, "")}), sheet, encoding)


def uploaded_store(table: Table) -> Store:
    """For `predict`, whose output then has the table's columns as they were typed."""
    if "text" not in table.frame.columns:
        raise no_content(table.origin, table.typed)
    return read_manifest(table, None, Needs(parsed=(), typed=True))
