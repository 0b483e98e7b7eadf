"""Recordings whose turns and words come from subtitles."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from tenor.data.readers.subtitles import Turn, subtitles_by_name, turns
from tenor.data.readers.text_files import read_text
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option

_TURN = {"speaker": pl.String, "start": pl.Float64, "end": pl.Float64, "text": pl.String}


def _bare_recordings(store: Store) -> dict[int, Path]:
    """The rows that are a whole recording about which nothing is known."""
    paths = store.column("audio").fill_null(store.column("video"))
    if not paths.count():
        return {}
    is_bare = paths.is_not_null() & pl.Series(~store.has_any())
    for name in ("text", "label", "start", "end"):
        is_bare &= store.column(name).is_null()
    return {row: Path(paths[row]) for row in is_bare.arg_true()}


def _turns_beside(recordings: dict[int, Path], encoding: str | None) -> dict[int, list[Turn]]:
    in_folder, found, used = cache(subtitles_by_name), {}, []
    for row, recording in recordings.items():
        if file := in_folder(recording.parent).get(recording.stem):
            try:
                found[row] = turns(read_text(file, encoding), str(file))
                used.append(file.name)
            except (TenorError, OSError) as error:
                log.warning("%s Its recording is transcribed instead.", error)
    if used:
        log.info("Taking turns and words from %s.", some_of(used))
    return found


def with_subtitles(store: Store, named: Path | None, encoding: str | None) -> Store:
    """A row per turn, for each recording that has subtitles."""
    recordings = _bare_recordings(store)
    if named and (len(store) != 1 or not recordings):
        raise TenorError(
            f"{option('subtitles')} goes with one recording that has no text. For several, put each one's subtitles "
            "beside it under the same name."
        )
    found = {0: turns(read_text(named, encoding), str(named))} if named else _turns_beside(recordings, encoding)
    if not found:
        return store
    rows = [found.get(row, [None]) for row in range(len(store))]
    store = store.select(np.arange(len(store)).repeat([len(row) for row in rows]))
    columns = {
        name: pl.Series([turn and getattr(turn, name) for row in rows for turn in row], dtype=kind).fill_null(
            store.column(name).cast(kind)
        )
        for name, kind in _TURN.items()
    }
    spoken = {name: cells for name, cells in columns.items() if cells.count()}
    return replace(store, samples=store.samples.with_columns(**spoken))
