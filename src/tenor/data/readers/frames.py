"""Tables that Python holds: Polars, pandas and Arrow frames, Hugging Face datasets, dicts and lists."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tenor.data.cells import column_of
from tenor.data.readers.columns import Columns, distinct_names
from tenor.data.readers.embedded import is_one_item, media_cells
from tenor.data.readers.manifest import MEDIA
from tenor.data.readers.table import BATCH_ROWS, Table
from tenor.system.errors import TenorError, some_of

_BATCH_BYTES = 16 << 20


def _plain(value: Any) -> Any:
    """Python's own value, and None for each library's way of saying that a cell is empty."""
    value = value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
    is_blank = type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and np.isnan(value))
    return None if is_blank else value


def _column(values: Any, media: str | None) -> pl.Series:
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return values
    if hasattr(values, "to_pylist"):
        return pl.Series(values)
    if hasattr(values, "iloc") and values.dtype.kind in "biufmM":
        return pl.Series(pl.from_pandas(values))
    items = list(map(_plain, [values] if is_one_item(values) and (media or np.ndim(values) == 0) else values))
    if media and not all(isinstance(item, str | float | int | None) for item in items):
        return media_cells(items, media)
    return column_of(items)


def _columns(source: Any) -> list[tuple[Any, Any]]:
    """Names with their values."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, Mapping):
        if source and all(hasattr(part, "column_names") for part in source.values()):
            raise ValueError(f"it holds the splits {some_of(source)}, so pass one of them")
        return list(source.items())
    if hasattr(source, "with_format") and hasattr(source, "num_rows"):
        source = source.with_format("arrow")[:]  # a datasets.Dataset, without decoding its media
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return list(source.items())
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        return [(column.name, column) for column in pl.DataFrame(source)]
    rows = [_plain(row) for row in (source.to_pylist() if hasattr(source, "to_pylist") else source)]
    if all(isinstance(row, str | None) for row in rows):
        return [("text", rows)]
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("its items must be all texts, or all rows as dicts")
    return [(key, [row.get(key) for row in rows]) for key in dict.fromkeys(key for row in rows for key in row)]


def frame_table(source: Any, columns: Columns, origin: str) -> Table:
    try:
        given = _columns(source)
        names = distinct_names(name for name, _ in given)
        media = {name: ours for ours, found in columns.sources(names).items() for name in found if ours in MEDIA}
        cells = {name: _column(values, media.get(name)) for name, (_, values) in zip(names, given, strict=True)}
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise TenorError(f"Could not read {origin}: {error}.") from error
    if len({len(column) for column in cells.values()}) > 1:
        raise TenorError(f"{some_of(cells)} must have the same number of items.")
    frame = pl.DataFrame(cells)
    if frame.is_empty():
        raise TenorError(f"There are no rows in {origin}.")
    return Table(origin, frame, np.arange(1, len(frame) + 1))


def parquet_tables(path: Path, origin: str) -> Iterator[Table]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    def batches(file: ParquetFile) -> Iterable[Any]:
        # Pictures and sounds make rows large.
        size = _BATCH_BYTES * file.metadata.num_rows // max(path.stat().st_size, 1)
        return file.iter_batches(min(max(size, 1), BATCH_ROWS), use_threads=False)

    done = 0
    try:
        with path.open("rb") as opened:
            for batch in batches(ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False)):
                frame = pl.DataFrame(batch.rename_columns(distinct_names(batch.schema.names)))
                yield Table(origin, frame, np.arange(done, done + len(frame)) + 1)
                done += len(frame)
    except (pyarrow.ArrowException, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise TenorError(f"{origin} can't be read as Parquet: {error}") from error
