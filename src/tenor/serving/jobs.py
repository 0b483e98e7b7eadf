"""One request's work. It passes by the feature cache, so that nothing of a request stays on disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tenor.api.features import extraction_to_score, features_for
from tenor.api.inputs import Input, Reading
from tenor.api.model import Model
from tenor.api.predictions import prediction_table
from tenor.api.sentences import features_by_sentence
from tenor.api.summary import as_scores
from tenor.data.cells import stacked
from tenor.data.readers.recordings import with_subtitles
from tenor.data.readers.table import Table
from tenor.data.readers.uploads import uploaded_store
from tenor.data.store import Store
from tenor.extractors.pipeline import Extraction
from tenor.reports.columns import layout, texts_of
from tenor.reports.highlights import Highlighter
from tenor.reports.summary import Summary
from tenor.serving import spreadsheets
from tenor.serving.refusals import with_clients_names
from tenor.serving.schemas import StreamOptions
from tenor.serving.streaming import Emit, Event
from tenor.system.errors import TenorError
from tenor.system.wording import Interface, interface

Row = dict[str, Any]

# Between two slices, a client hears of the progress, and work that it has abandoned ends.
_CLIPS_PER_SLICE, _TEXTS_PER_SLICE = 4, 256


@dataclass(frozen=True)
class Job:
    options: StreamOptions
    interface: Interface
    rows: list[Row] = field(default_factory=list)  # a manifest, whose paths are the server's own
    table: Path | None = None  # or a spreadsheet, a transcript or an export
    subtitles: Path | None = None
    names: dict[str, str] = field(default_factory=dict)  # the client's name for each path
    is_one_text: bool = False

    def is_like(self, other: Job) -> bool:
        return (self.options, self.interface) == (other.options, other.interface)

    @property
    def reading(self) -> Reading:
        o = self.options
        return {"without": o.without, "speakers": o.speakers, "language": o.language, "transcriber": o.transcriber}


Task = Callable[[Job, Model, Emit], None]


def carry_out(task: Task, job: Job, model: Model, emit: Emit) -> None:
    interface.set(job.interface)  # this thread or process serves one job at a time
    task(job, model, emit)


@dataclass(frozen=True)
class _ReportingExtraction(Extraction):
    """A recording is transcribed before it can be cut into rows, and that is most of the wait."""

    emit: Emit = print

    def share_out(self, work: Any, items: Any, description: str, most: int = 0) -> Iterator[Any]:
        if not isinstance(items, list):
            yield from super().share_out(work, items, description)
            return
        for done in range(0, len(items), _CLIPS_PER_SLICE):
            self.emit(_progress(description, done, len(items)))
            yield work(self, items[done : done + _CLIPS_PER_SLICE])


def _progress(stage: str, done: int, total: int) -> dict[str, Any]:
    return {"event": "progress", "stage": stage, "done": done, "total": total}


def _manifest(job: Job) -> Store:
    return Store(pl.DataFrame(job.rows, infer_schema_length=None), {}, {})


def _with_features(job: Job, model: Model, store: Store) -> Store:
    features = features_by_sentence if job.options.sentences else features_for
    return features(model.scorer, Input(store, False, job.reading), extraction_to_score(model.scorer, cache=False))


def _slices(job: Job, table: Table | None, model: Model, emit: Emit) -> Iterator[Store]:
    """The job's rows with their features, a few at a time."""
    if table is None and not job.rows:
        return
    store, size = uploaded_store(table) if table else _manifest(job), _TEXTS_PER_SLICE
    if job.names and table is None:
        store, size = with_subtitles(store, job.subtitles, job.options.encoding), _CLIPS_PER_SLICE
        plain = Input(store, False, job.reading).heard_by(extraction_to_score(model.scorer, cache=False))
        store = _ReportingExtraction(**{f.name: getattr(plain, f.name) for f in fields(plain)}, emit=emit).cut(store)
    for done in range(0, len(store), size):
        emit(_progress("Scoring", done, len(store)))
        yield _with_features(job, model, store.select(np.arange(done, min(done + size, len(store)))))


def _scores(job: Job, model: Model, store: Store) -> pl.DataFrame:
    scores = prediction_table(model.scorer, store)
    if job.options.subsets and "subsets" in scores.columns:
        scores = scores.rename({"subsets": "input_subsets"})
    if not job.names or not scores["error"].count():
        return scores
    errors = [error and with_clients_names(error, job.names) for error in scores["error"]]
    return scores.with_columns(error=pl.Series(errors))


def _rows(job: Job, model: Model, store: Store, scores: pl.DataFrame) -> list[Row]:
    rows = scores.to_dicts()
    if job.options.subsets:
        names, shown = list(store.features), ["score", "label", "low", "high", "confidence"]
        subsets = {
            "+".join(kept): prediction_table(model.scorer, store.only(kept))[shown].to_dicts()
            for size in range(1, len(names) + 1)
            for kept in combinations(names, size)
        }
        for index, row in enumerate(rows):
            row["subsets"] = {name: scores[index] for name, scores in subsets.items()}
    return rows


def scored_rows(job: Job, model: Model) -> list[Row]:
    """The short way, for a batch of short texts."""
    interface.set(job.interface)
    store = _with_features(job, model, _manifest(job))
    return _rows(job, model, store, _scores(job, model, store))


def _table(job: Job) -> Table | None:
    if job.table is None:
        return None
    o = job.options
    return spreadsheets.read(job.table, job.names[str(job.table)], o.text_column, o.sheet, o.encoding)


def _refuse_if_unreadable(job: Job, scores: pl.DataFrame) -> None:
    if job.names and not scores["error"].has_nulls():
        raise TenorError(scores["error"][0])


def score(job: Job, model: Model, emit: Emit) -> None:
    table, parts, highlight = _table(job), [], Highlighter(model, model.label_range)
    text = None if job.options.sentences else job.options.text_column
    for store in _slices(job, table, model, emit):
        parts.append(scores := _scores(job, model, store))
        event: Event = {"event": "rows", "rows": _rows(job, model, store, scores)}
        if job.options.highlights:
            event |= {"highlights": highlight(texts_of(scores, text), scores), "layout": layout(stacked(parts), text)}
        emit(event)
    if parts:
        _refuse_if_unreadable(job, stacked(parts))
    if job.options.download and job.table and table:
        emit({"event": "file", **spreadsheets.with_scores(job.table, table, job.options.sheet, stacked(parts))})


def summarise(by: Sequence[str], time_column: str | None, job: Job, model: Model, emit: Emit) -> None:
    table = _table(job)
    scores = as_scores(table) if table else None
    if scores is None:
        if not (parts := [_scores(job, model, store) for store in _slices(job, table, model, emit)]):
            raise TenorError("There is nothing to summarise.")
        _refuse_if_unreadable(job, scores := stacked(parts))
    summary = Summary(scores, model.label_range, by, time_column)
    emit({"event": "result", "value": summary.table().to_dicts()})
    if summary.notice:
        emit({"event": "notice", "detail": summary.notice})


def preview(job: Job, _: Model, emit: Emit) -> None:
    if job.table is None:
        raise TenorError("Only a spreadsheet has a preview.")
    found = spreadsheets.preview(job.table, job.names[str(job.table)], job.options.sheet, job.options.encoding)
    emit({"event": "result", "value": found})
