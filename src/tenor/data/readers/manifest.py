"""Manifests: a row per sample, with any of its text, media, times, label, split and group."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tenor.data.cells import as_text
from tenor.data.labels import CLASSES, infer_range
from tenor.data.readers.columns import Columns
from tenor.data.readers.media_paths import media_paths, text_path
from tenor.data.readers.table import BLANKS, Table, first_true
from tenor.data.splits import split_name
from tenor.data.store import TYPED_COLUMN, Store
from tenor.system.errors import TenorError, some_of
from tenor.system.files import PROCESS_SCRATCH, Scratch
from tenor.system.wording import option

MEDIA = ("audio", "video", "image")
CONTENT = ("text", *MEDIA)
FIELDS = ("id", *CONTENT, "start", "end", "label", "split", "group")
# Copies that tell the user's own cells from a transcript, a sentence or a voice that is found later.
AS_READ = {"text": "tenor_text_as_read", "speaker": "tenor_speaker_as_read"}
MMSA_JOIN = "$_$"
_MMSA = ("video_id", "clip_id", "mode")
_WORDS = {spelling: score for score, word in enumerate(CLASSES, -1) for spelling in (word, word[:3])}
_MODALITY_OF = {"audio": "audio", "video": "vision", "image": "image"}


@dataclass(frozen=True)
class Needs:
    """What a task needs of a manifest. A column that it doesn't use is never parsed, and so can't be refused."""

    parsed: Collection[str] = ("label", "split", "group")  # beside the id, the content and the media's times
    typed: bool = False  # the user's columns are to come back as they were typed
    without: Collection[str] = ()  # the modalities that it ignores
    scratch: Scratch = PROCESS_SCRATCH  # for media that are not files yet


def manifest_columns(renames: Mapping[str, str | Sequence[str] | None] | None = None) -> Columns:
    names = {}
    for ours, theirs in (renames or {}).items():
        if ours not in (*FIELDS, "speaker"):
            raise TenorError(f"{option('columns')} names '{ours}', but the fields are {', '.join(FIELDS)}, speaker.")
        names[ours] = "+".join(theirs) if isinstance(theirs, list | tuple) else "" if theirs is None else str(theirs)
    return Columns((*FIELDS, "speaker", *_MMSA), names)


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
    words = table.words("label").str.to_lowercase().replace(BLANKS, None).alias("label")
    as_classes = words.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
    # A stray word is a slip in one cell. A column of them is another kind of label.
    others = words.filter(as_classes.is_null() & words.str.contains(r"^\D+$"))
    if others.n_unique() > 1 and 10 * len(others) > words.count():
        commonest = others.value_counts(sort=True, name="rows").sort("rows", "label", descending=[True, False])
        raise TenorError(
            f"{table.origin}: the labels include {some_of(commonest['label'])}. Tenor learns and measures sentiment "
            "only, as numbers on one scale or as the words negative, neutral and positive. It has no other classes, "
            "such as emotions or topics, and won't guess their sentiment. Write each as a number or as one of those "
            "words, and leave it empty where none fits."
        )
    if as_classes.null_count() == len(words):
        labels = table.numbers("label", "a number or one of the words negative, neutral and positive")
        if (row := first_true(labels.is_infinite())) is not None:
            raise table.mistake(row, "the label is infinite.")
        return labels, False
    if (row := first_true(as_classes.is_null() & words.is_not_null())) is not None:
        raise table.mistake(row, f"the label '{words[row]}' is not negative, neutral or positive, as the others are.")
    return as_classes, True


def _seconds(table: Table, column: str) -> pl.Series:
    """Seconds, or a clock time such as 1:02:03.5."""
    expected = "seconds or H:MM:SS"
    if table.cells(column).dtype == pl.Duration:
        table = replace(table, frame=(table.frame[column].dt.total_milliseconds() / 1000).to_frame())
    parts = table.words(column).str.extract_groups(r"^(?:(?:(\d+):)?(\d+):)?(.*)$").struct.unnest()
    hours, minutes, seconds = (
        replace(table, frame=part.alias(column).to_frame()).numbers(column, expected) for part in parts
    )
    total = hours.fill_null(0) * 3600 + minutes.fill_null(0) * 60 + seconds
    if (row := first_true((total < 0) | total.is_infinite())) is not None:
        raise table.mistake(row, f"'{column}' must be a time from zero up.")
    return total


def _times(table: Table) -> dict[str, pl.Series]:
    times = {column: _seconds(table, column) for column in table.frame.columns if column in ("start", "end")}
    if len(times) == 2 and (row := first_true(times["end"] <= times["start"])) is not None:
        raise table.mistake(row, "'end' must be later than 'start'.")
    return times


def _media(table: Table, folder: Path, needs: Needs) -> dict[str, pl.Series]:
    """An ignored modality's files still give the others: a picture has a face, and a sound has words.

    But its column may mean something else, such as "yes". So beside a text, a cell that names no file is no error.
    """
    found, media = set(table.frame.columns), {}
    for column in (column for column in MEDIA if column in found):
        if _MODALITY_OF[column] not in needs.without or "text" not in found:
            media[column] = media_paths(table, column, folder, needs.scratch)
        elif table.frame[column].dtype != pl.List:
            paths = media_paths(table, column, folder, needs.scratch)
            files = pl.Series([path if path and os.path.isfile(path) else None for path in paths], dtype=pl.String)
            media[column] = files if column == "image" else files.zip_with(table.words("text").is_not_null(), paths)
    if {"video_id", "clip_id"} <= found and "video" not in found and (folder / "Raw").is_dir():
        clips = table.words("video_id") + "/" + table.words("clip_id") + ".mp4"
        media["video"] = f"{text_path(folder / 'Raw', needs.scratch)}/" + clips
    return {column: paths for column, paths in media.items() if paths.count() or "text" not in found}


def _typed(table: Table) -> pl.Series:
    """Each row as it was typed. A column named `id` that isn't the id must give way to the one that is."""
    typed = table.typed
    if "id" in typed.columns and not ("id" in table.frame.columns and typed["id"].equals(table.frame["id"])):
        typed = typed.rename({"id": "input_id"}) if "input_id" not in typed.columns else typed
    return typed.to_struct(TYPED_COLUMN)


def _grouping(table: Table, parsed: Collection[str]) -> dict[str, pl.Series]:
    found, new = set(table.frame.columns), {}
    group = "group" if "group" in found else "video_id"
    split = "mode" if "split" not in found and {"video_id", "clip_id"} <= found else "split"
    if "group" in parsed and group in found:
        new["group"] = table.words(group)
    if "split" in parsed and split in found:
        new["split"] = pl.Series([name and split_name(name) for name in table.words(split)], dtype=pl.String)
    return new


def read_manifest(table: Table, folder: Path | None, needs: Needs = Needs()) -> Store:
    """A store without features yet. Media paths are resolved against `folder`; without one, there are no media."""
    found = set(table.frame.columns)
    if not found & {*CONTENT, "id", "video_id"}:
        raise no_content(table.origin, table.typed)
    ids, numbers = ids_of(table), pl.Series(np.arange(len(table.frame)) + table.offset + 1).cast(pl.String)
    new = {"id": numbers if ids is None else ids.fill_null("row " + numbers)}
    if "text" in found:
        new["text"] = table.words("text").str.replace_all(r"\r\n?", "\n")
    media = _media(table, folder, needs) if folder else {}
    new |= media | _grouping(table, needs.parsed)
    if "audio" in media or "video" in media or "start" in needs.parsed:
        new |= _times(table) | ({"speaker": table.words("speaker")} if "speaker" in found else {})
    classes = False
    if "label" in found and "label" in needs.parsed:
        try:
            new["label"], classes = _labels(table)
        except TenorError as error:
            aside = option("columns", {"label": ""})
            raise TenorError(f"{error} If the column isn't sentiment, set it aside with {aside}.") from error
    elif "label" in found and media:
        # A labelled recording is never cut. NaN says that there is a label, which was not read.
        is_filled = as_text(table.frame["label"]).str.strip_chars() != ""
        new["label"] = pl.select(pl.when(is_filled).then(np.nan)).to_series()
    scale = (-1.0, 1.0) if classes else None
    if "label" in found and "label" not in needs.parsed and not needs.typed:
        scale = infer_range(as_text(table.frame["label"]).cast(pl.Float64, strict=False).to_numpy())
    if needs.typed:
        new |= {TYPED_COLUMN: _typed(table)} if table.typed.width else {}
        samples = pl.DataFrame(new | {copy: new[name] for name, copy in AS_READ.items() if name in new})
    else:
        unread = {name: f"input_{name}" for name in FIELDS if name in found - {*new, "start", "end"}}
        others = table.frame.rename({old: name for old, name in unread.items() if name not in found})
        samples = others.drop(unread, strict=False).with_columns(**new).select("id", pl.exclude("id"))
    return Store(samples, {}, {}, scale, classes)


def no_content(origin: str, frame: pl.DataFrame) -> TenorError:
    """Suggests the column with the longest cells, which is nearly always the text."""
    lengths = {column.name: column.str.len_chars().sum() for column in frame if column.dtype == pl.String}
    guess = max(lengths, key=lambda name: lengths[name], default="NAME")
    return TenorError(
        f"{origin} has no text, audio, video or image column; it has {some_of(frame.columns, 12)}. "
        f"Say which is which, as in {option('columns', {'text': guess})}."
    )
