"""Users' cells in Polars columns, changed as little as can be."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

Schema = dict[str, pl.DataType]


def encodable(text: str) -> str:
    """Half an emoji, left where a text was cut short, has no UTF-8 form."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _shown(value: Any) -> str:
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else str(value)


def text_of(value: Any) -> str | None:
    if value is None:
        return None
    is_json = isinstance(value, bool | list | dict)
    return encodable(json.dumps(value, ensure_ascii=False, default=_shown, skipkeys=True) if is_json else _shown(value))


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String or cells.dtype.is_numeric():
        return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
    return pl.Series(cells.name, map(text_of, cells.to_list()), pl.String)


def column_of(values: Sequence[Any]) -> pl.Series:
    """The values in their own type where one column can hold them exactly, and otherwise as text."""
    kinds = {
        float if isinstance(value, int | float) and not isinstance(value, bool) else type(value) for value in values
    }
    kinds.discard(type(None))
    if not kinds:
        return pl.Series(values, dtype=pl.Null)
    if kinds == {str}:
        with suppress(UnicodeEncodeError):
            return pl.Series(values, dtype=pl.String)
    elif len(kinds) == 1:
        import pyarrow

        with suppress(pyarrow.ArrowException, pl.exceptions.PolarsError, OverflowError, TypeError, ValueError):
            array = pyarrow.array(values)
            # Arrow fills in the keys that an object lacks, and Parquet can't hold an object with none.
            if kinds.isdisjoint({list, dict}) or (array.to_pylist() == values and "struct<>" not in str(array.type)):
                return pl.Series(array)
    return pl.Series(map(text_of, values), dtype=pl.String)


def _common_type(first: pl.DataType, second: pl.DataType) -> pl.DataType:
    if first == second or second in (pl.Null, pl.List(pl.Null)):
        return second if first == pl.Null else first
    if first in (pl.Null, pl.List(pl.Null)):
        return second
    if first.is_numeric() and second.is_numeric():
        return pl.concat([pl.DataFrame(schema={"": kind}) for kind in (first, second)], how="vertical_relaxed").dtypes[
            0
        ]
    return pl.String()


def widened(schema: Schema, more: Schema) -> Schema:
    """A schema that holds both. A new column goes before the known one that follows it."""
    names, new = list(schema), list[str]()
    for name in more:
        if name not in schema:
            new.append(name)
        elif new:
            position = names.index(name)
            names[position:position], new = new, []
    return {name: _common_type(schema.get(name, pl.Null()), more.get(name, pl.Null())) for name in [*names, *new]}


def conformed(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    def column(name: str, kind: pl.DataType) -> pl.Series:
        cells = frame.get_column(name, default=pl.Series(name, [None]).new_from_index(0, len(frame)))
        return as_text(cells) if kind == pl.String else cells.cast(kind)

    return pl.DataFrame({name: column(name, kind) for name, kind in schema.items()})


def stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One frame from several, whose columns and types may differ."""
    frames, schema = list(frames), Schema()
    for frame in frames:
        schema = widened(schema, frame.schema)
    return frames[0] if len(frames) == 1 else pl.concat(conformed(frame, schema) for frame in frames)
