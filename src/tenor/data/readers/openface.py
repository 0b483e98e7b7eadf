"""OpenFace's CSV output, versions 1 and 2, read by column name."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from tenor.data.readers.tables import Table
from tenor.system.errors import TenorError

BOOKKEEPING = ("frame", "face_id", "timestamp", "confidence", "success")


def is_openface(path: Path) -> bool:
    if path.suffix.lower() != ".csv":
        return False
    with path.open("rb") as file:
        return {b"frame", b"confidence", b"success"} <= set(
            re.findall(rb"\w+", file.read(200).replace(b"\0", b"").lower())
        )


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
