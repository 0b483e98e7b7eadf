"""Refusing a workbook that is small on disk and would be huge in memory.

The library that reads a sheet allocates its whole rectangle, and aborts the process if it can't.
"""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from tenor.system.errors import TenorError

MAX_BYTES = 2 << 30
_FREE_BYTES, _MAX_EXPANSION = 64 << 20, 100  # a real sheet's XML is 5 to 20 times its zipped size
_FREE_CELLS, _MAX_EMPTINESS = 5_000_000, 20

_FILLED_CELL = re.compile(rb"<(?:\w+:)?c\s[^>]*?\br=[\"']([A-Z]+)(\d+)[\"'][^>]*(?<!/)>")
_SHARED_TEXT = re.compile(rb"\bt=[\"']s[\"'][^>]*>\s*<(?:\w+:)?v>(\d+)")


def _check_size(size: int, path: Path, origin: str) -> None:
    limit = min(max(_FREE_BYTES, _MAX_EXPANSION * path.stat().st_size), MAX_BYTES)
    if size > limit:
        raise TenorError(
            f"{origin} expands to {size >> 20:,} MB; the limit for its size is {limit >> 20:,}. Save it as CSV."
        )


def _check_area(rows: int, columns: int, cells: int, origin: str) -> None:
    if rows * columns > max(_FREE_CELLS, _MAX_EMPTINESS * cells):
        raise TenorError(
            f"{origin} spans {rows:,} rows and {columns:,} columns, which is past the limit for its {cells:,} cells. "
            "Delete any stray cell far from the table, or save it as CSV."
        )


def check_archive(path: Path, origin: str) -> None:
    """An .xls file is no archive, and its format bounds it."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), path, origin)
        if "content.xml" in archive.namelist():
            _check_open_document(archive, origin)


def _check_open_document(archive: zipfile.ZipFile, origin: str) -> None:
    """Its sheets are all loaded at once, and a row or cell may stand for any number of repeats."""

    def repeats(element: ElementTree.Element) -> int:
        return next((int(count) for key, count in element.items() if key.endswith("-repeated") and count.isdigit()), 1)

    row = column = last_row = last_column = cells = cells_above = 0
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if element.tag.endswith("table-cell"):
            column += repeats(element)
            if any(key.endswith("value-type") for key in element.attrib):
                last_column, cells = max(last_column, column), cells + 1
        elif element.tag.endswith("}table-row"):
            row, column = row + repeats(element), 0
            last_row, cells_above = max(last_row, row if cells > cells_above else 0), cells
            element.clear()
        elif element.tag.endswith("}table"):
            row = 0
    _check_area(last_row, last_column, cells, origin)


def _sheet_part(archive: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.parse(archive.open("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = [
        link for sheet in sheets if sheet.get("name") == name for key, link in sheet.items() if key.endswith("}id")
    ]
    relations = ElementTree.parse(archive.open("xl/_rels/workbook.xml.rels")).getroot()
    target = next((relation.attrib["Target"] for relation in relations if relation.get("Id") in links), name)
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def check_sheet(path: Path, name: str, origin: str) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        sheet = archive.read(_sheet_part(archive, name))
        texts = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in archive.namelist() else b""
    letters, last_row, cells = set(), 0, 0
    for cell in _FILLED_CELL.finditer(sheet):
        letters.add(cell[1])
        last_row, cells = max(last_row, int(cell[2])), cells + 1
    last_letters = max(letters, key=lambda column: (len(column), column), default=b"")
    last_column = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last_letters)))
    _check_area(last_row, last_column, cells, f"{origin}: the sheet '{name}'")
    # A text is kept once, however many cells show it.
    lengths = np.diff([0, *(end.start() for end in re.finditer(rb"</(?:\w+:)?si>", texts)), len(texts)])
    _check_size(
        sum(int(lengths[min(int(use[1]), len(lengths) - 1)]) for use in _SHARED_TEXT.finditer(sheet)), path, origin
    )
