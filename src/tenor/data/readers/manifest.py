"""Manifests: a row per sample, with any of its text, media, times, label, split and group."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from tenor.data.labels import CLASSES
from tenor.data.readers.tables import BLANKS, Columns, Table
from tenor.data.splits import split_name
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.wording import option

MEDIA = ("audio", "video", "image")
CONTENT = ("text", *MEDIA)
FIELDS = ("id", *CONTENT, "start", "end", "label", "split", "group")
MMSA_JOIN = "$_$"
_MMSA = ("video_id", "clip_id", "mode")
_WORDS = {spelling: score for score, word in enumerate(CLASSES, -1) for spelling in (word, word[:3])}


def manifest_columns(renames: Mapping[str, str] | None = None) -> Columns:
    for ours in renames or {}:
        if ours not in FIELDS:
            raise TenorError(f"{option('columns')} names '{ours}', but the fields are {', '.join(FIELDS)}.")
    return Columns((*FIELDS, *_MMSA), renames or {})


def ids_of(table: Table) -> pl.Series | None:
    if "id" in table.frame.columns:
        ids = table.words("id")
    elif {"video_id", "clip_id"} <= set(table.frame.columns):
        ids = table.words("video_id") + MMSA_JOIN + table.words("clip_id")
    else:
        return None
    return ids.alias("id")


def _labels(table: Table) -> tuple[pl.Series, bool]:
    """The labels as numbers, and whether they were words."""
    words = table.words("label").str.to_lowercase().replace(BLANKS, None)
    as_classes = words.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
    if as_classes.null_count() == len(words):
        labels = table.numbers("label", "a number or one of the words negative, neutral and positive")
        for row in labels.is_infinite().arg_true()[:1]:
            raise table.mistake(row, "the label is infinite.")
        return labels, False
    for row in (as_classes.is_null() & words.is_not_null()).arg_true()[:1]:
        raise table.mistake(row, f"the label '{words[row]}' is not negative, neutral or positive, as the others are.")
    return as_classes, True


def _seconds(table: Table, column: str) -> pl.Series:
    """Seconds, or a clock time such as 1:02:03.5."""
    expected = "seconds or H:MM:SS"
    parts = table.words(column).str.extract_groups(r"^(?:(?:(\d+):)?(\d+):)?(.*)$").struct.unnest()
    hours, minutes, seconds = (
        Table(table.origin, part.alias(column).to_frame(), table.rows, table.delimiter).numbers(column, expected)
        for part in parts
    )
    total = hours.fill_null(0) * 3600 + minutes.fill_null(0) * 60 + seconds
    for row in ((total < 0) | total.is_infinite()).arg_true()[:1]:
        raise table.mistake(row, f"'{column}' must be a time from zero up.")
    return total


def _media_paths(table: Table, column: str, folder: Path) -> pl.Series:
    cells = table.words(column).str.replace_all("\\", "/", literal=True)
    return pl.Series([None if cell is None else str(folder / cell) for cell in cells], dtype=pl.String)


def read_manifest(table: Table, folder: Path) -> Store:
    """A store without features yet. Media paths are resolved against `folder`."""
    found = set(table.frame.columns)
    if not found & {*CONTENT, "id", "video_id"}:
        raise no_content(table.origin, table.frame)
    if table.frame.is_empty():
        raise TenorError(f"{table.origin} has column names but no rows.")
    ids, numbers = ids_of(table), pl.Series(np.arange(1, len(table.frame) + 1)).cast(pl.String)
    new = {"id": numbers if ids is None else ids.fill_null("row " + numbers)}
    new |= {column: _media_paths(table, column, folder) for column in MEDIA if column in found}
    new |= {column: _seconds(table, column) for column in ("start", "end") if column in found}
    if "start" in found and "end" in found:
        for row in (new["end"] <= new["start"]).arg_true()[:1]:
            raise table.mistake(row, "'end' must be later than 'start'.")
    if "text" in found:
        new["text"] = table.words("text").str.replace_all(r"\r\n?", "\n")
    classes = False
    if "label" in found:
        new["label"], classes = _labels(table)
    is_mmsa = {"video_id", "clip_id"} <= found
    if group := "group" if "group" in found else "video_id" if "video_id" in found else None:
        new["group"] = table.words(group)
    if split := "split" if "split" in found else "mode" if is_mmsa and "mode" in found else None:
        new["split"] = pl.Series([name and split_name(name) for name in table.words(split)], dtype=pl.String)
    if is_mmsa and "video" not in found and (folder / "Raw").is_dir():
        clips = table.words("video_id") + "/" + table.words("clip_id") + ".mp4"
        new["video"] = f"{folder / 'Raw'}/" + clips
    samples = table.frame.with_columns(**new).select("id", pl.exclude("id"))
    return Store(samples, {}, {}, (-1.0, 1.0) if classes else None, classes)


def no_content(origin: str, frame: pl.DataFrame) -> TenorError:
    """Suggests the column with the longest cells, which is nearly always the text."""
    lengths = {name: frame[name].str.len_chars().sum() for name, kind in frame.schema.items() if kind == pl.String}
    guess = max(lengths, key=lambda name: lengths[name], default="NAME")
    return TenorError(
        f"{origin} has no text, audio, video or image column; it has {some_of(frame.columns, 12)}. "
        f"Say which is which, as in {option('columns', {'text': guess})}."
    )
