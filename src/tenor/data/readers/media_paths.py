"""Giving every recording and picture a path that a table can hold and an extractor can open."""

import hashlib
import os
import re
from pathlib import Path

import polars as pl

from tenor.data.cells import encodable
from tenor.data.readers.table import Table
from tenor.system.files import Scratch

_SCRATCH_NAME = re.compile(r"(?:[A-Za-z]:)?[/\\][^:]*?[/\\]scratch[/\\][0-9a-f]{32}[/\\]files[/\\][0-9a-f]{16} ")


def shown_name(path: object) -> str:
    """Bytes that aren't UTF-8 are written as \\xe9."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")


def _scratch_file(scratch: Scratch, content: bytes, name: str) -> Path:
    return scratch.folder / f"{hashlib.sha256(content).hexdigest()[:16]} {name}"


def without_scratch_folder(message: str) -> str:
    return _SCRATCH_NAME.sub("", message)


def text_path(path: Path, scratch: Scratch) -> str:
    """A table holds only UTF-8, so a path that isn't is reached through a link."""
    if encodable(str(path)) == str(path):
        return str(path)
    link = _scratch_file(scratch, os.fsencode(path), shown_name(path.name)[-100:])
    if not link.is_symlink():
        link.symlink_to(path.absolute())
    return str(link)


def media_paths(table: Table, column: str, folder: Path, scratch: Scratch) -> pl.Series:
    """Paths are resolved against `folder`, and bytes are written to scratch files."""
    cells = table.cells(column)
    if cells.dtype == pl.Binary:
        given = [(content, None) for content in cells]
    elif cells.dtype == pl.Struct and "bytes" in cells.struct.fields:
        given = [((cell or {}).get("bytes"), (cell or {}).get("path")) for cell in cells]
    else:
        given = [(None, name) for name in table.words(column)]

    def path(row: int, content: bytes | None, name: str | None) -> str | None:
        if not content:
            return text_path(folder / name.replace("\\", "/"), scratch) if name else None
        file = _scratch_file(scratch, content, f"the {column} of row {row}")
        file.write_bytes(content)
        return str(file)

    return pl.Series([path(row, *cell) for row, cell in zip(table.rows, given, strict=True)], dtype=pl.String)
