"""OpenFace's CSV output, versions 1 and 2, read by column name."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from tenor.data.readers.table import Table
from tenor.system.errors import TenorError

BOOKKEEPING = ("frame", "face_id", "timestamp", "confidence", "success")


def is_openface(path: Path) -> bool:
    """Going by its header, which is its first row with several cells."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        lines = file.read(2000).replace(b"\0", b"").decode("ascii", "ignore").lower().splitlines()
    rows = ({cell.strip(' "') for cell in re.split("[,;\t|]", line)} for line in lines)
    header = next((cells for cells in rows if len(cells - {""}) > 3), set())
    return {"frame", "confidence", "success"} <= header and "text" not in header


def tracked_frames(table: Table) -> tuple[list[str], np.ndarray]:
    """The feature columns, and their values (frames, width) where the most-seen face was tracked."""
    if "success" not in table.frame.columns:
        raise TenorError(f"{table.origin} looks like OpenFace output, but has no column 'success'.")
    good = (table.numbers("success") > 0).fill_null(False)
    if "face_id" in table.frame.columns and good.any():
        faces = table.numbers("face_id")
        good &= (faces == faces.filter(good).mode().min()).fill_null(False)
    columns = table.numeric_columns(besides=BOOKKEEPING)
    return columns, pl.DataFrame([table.numbers(name) for name in columns]).filter(good).to_numpy()
