"""From raw input, or from a table that `predict` wrote, to what it adds up to."""

import math
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from tenor.data.cells import as_text, stacked
from tenor.data.labels import CLASSES, COMMON_RANGE, LabelRange
from tenor.data.readers.columns import Columns
from tenor.data.readers.manifest import CONTENT
from tenor.data.readers.table import Table, whole
from tenor.data.readers.tables import TABLES, from_frame, read_tables
from tenor.reports.columns import SCORE_COLUMNS, modality_columns
from tenor.reports.summary import Summary
from tenor.system.errors import PretrainedUnavailable, TenorError
from tenor.system.files import PathLike, Scratch
from tenor.system.progress import log

if TYPE_CHECKING:
    from tenor.api.inputs import Reading
    from tenor.api.model import Model

_COLUMNS = Columns(("id", *SCORE_COLUMNS, *CONTENT), {})


def summary(
    source: Any,
    by: str | Sequence[str] = (),
    *,
    model: Model | PathLike | None = None,
    sentences: bool = False,
    cache: bool = True,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """A row per group, from any input of `predict` or from its scores. `by` names columns, or day, week or month.

    The columns are those of `by`, `count`, the mean `score` with its 95% interval from `low` to `high`, and the shares
    `negative`, `neutral` and `positive`. If the rows have dates, `worse_since` is the day from which a group has been
    worse by more than chance explains, and otherwise null. `columns={"time": NAME}` names the column of dates.
    """
    is_listed = isinstance(source, list | tuple) and source
    are_files = is_listed and all(isinstance(item, str | os.PathLike) and os.path.exists(item) for item in source)
    return summarise(source if are_files else [source], by, Scoring(model, None, sentences, cache), reading).table()


@dataclass
class Scoring:
    """The model is loaded only if something has to be scored, so that scores are summarised without the wait."""

    given: Model | PathLike | None
    device: str | None = None
    sentences: bool = False
    cache: bool = True
    has_scored_rows: bool = False

    @cached_property
    def model(self) -> Model:
        from tenor.api.functions import load
        from tenor.api.model import Model

        return self.given if isinstance(self.given, Model) else load(self.given, self.device)

    def scores(self, source: Any, reading: Reading) -> pl.DataFrame:
        self.has_scored_rows = True
        return self.model.predict(source, sentences=self.sentences, cache=self.cache, **reading)

    def suits(self, label_range: LabelRange) -> bool:
        """Scores on a scale of their own are some other model's, and the default one can't explain them."""
        return self.given is not None or label_range == COMMON_RANGE

    def predict(self, *, text: Any, cache: bool) -> pl.DataFrame:
        """For a report's sentences, which it can do without."""
        try:
            return self.model.predict(text=text, cache=cache)
        except PretrainedUnavailable as error:
            log.warning("The report's sentences are not coloured. %s", error)
            return pl.DataFrame({"score": [None] * len(text), "label": [None] * len(text)})


def summarise(sources: Sequence[Any], by: str | Sequence[str], scoring: Scoring, reading: Reading) -> Summary:
    columns = dict(reading.get("columns") or {})
    time, reading = columns.pop("time", None), reading | {"columns": columns}
    parts, label_range = [], reading.get("label_range")
    for source in sources:
        scores, raw = _read(source, reading)
        parts.append(scoring.scores(raw, reading) if scores is None else scores)
    if scoring.has_scored_rows or scoring.given is not None:
        label_range = scoring.model.label_range
    scores, text = stacked(parts), None if scoring.sentences else columns.get("text")
    names = [by] if isinstance(by, str) else by or ()
    result = Summary(scores, label_range or _scale_of(scores), names, time, text if isinstance(text, str) else None)
    if result.days is None and result.notice:
        log.warning("%s", result.notice)
    return result


def _read(source: Any, reading: Reading) -> tuple[pl.DataFrame | None, Any]:
    """The scores, if that is what the source holds, and the source in a form that can still be read."""
    sheet, encoding = reading.get("sheet"), reading.get("encoding")
    if not isinstance(source, str | os.PathLike):
        return as_scores(from_frame(source, _COLUMNS, "the table")) if "score" in _names(source) else None, source
    if str(source) == "-":
        return _piped(reading)
    path = Path(source)
    if not path.is_file() or path.suffix.lower() not in TABLES:
        return None, source
    if not encoding and (written := _as_predict_wrote_it(path)) is not None:
        return as_scores(written), source
    return _scores_in(read_tables(path, _COLUMNS, sheet, encoding)), source


def _names(source: Any) -> list[Any]:
    """The column names of a frame, a dict of columns or a list of rows."""
    first = source[0] if isinstance(source, list) and source else source
    return list(first if isinstance(first, dict) else getattr(first, "column_names", getattr(first, "columns", [])))


def _scores_in(tables: Iterator[Table]) -> pl.DataFrame | None:
    """A raw table is read again to be scored, and it is for that reading to give any notices and errors."""
    was_disabled, log.disabled = log.disabled, True
    try:
        first = next(tables)
    except TenorError:
        return None
    finally:
        log.disabled = was_disabled
    return None if as_scores(first) is None else as_scores(whole([first, *tables]))


def _piped(reading: Reading) -> tuple[pl.DataFrame | None, Table | None]:
    from tenor.data.readers.manifest import manifest_columns

    with Scratch() as scratch:
        with (copy := scratch.folder / "input").open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)

        def tables(columns: Columns) -> Iterator[Table]:
            return read_tables(copy, columns, None, reading.get("encoding"), "standard input")

        scores = _scores_in(tables(_COLUMNS))
        return scores, whole(list(tables(manifest_columns(reading.get("columns"))))) if scores is None else None


def _as_predict_wrote_it(path: Path) -> Table | None:
    """Such a file is regular, and Polars reads it many times faster than the reader that forgives people's files."""
    with path.open("rb") as file:
        start = file.readline(200)
    with suppress(pl.exceptions.PolarsError):
        if start.startswith(b'{"id":') and b'"score":' in start:
            return _if_scores(pl.read_ndjson(path.read_bytes(), infer_schema_length=None), path)
        for separator in ",\t":
            names = start.decode(errors="replace").split(separator)
            if names[0] == "id" and {"score", "label", "low", "high"} <= set(names):
                return _if_scores(pl.read_csv(path.read_bytes(), separator=separator, infer_schema=False), path)
    return None


def _if_scores(frame: pl.DataFrame, path: Path) -> Table | None:
    table = from_frame(frame, _COLUMNS, str(path))
    return replace(table, rows=table.rows + (path.suffix.lower() != ".jsonl")) if "modalities" in frame else None


def as_scores(table: Table) -> pl.DataFrame | None:
    """The table with its numbers read, if it holds scores. A raw table may have a `score` and a `label` of its own."""
    frame, names = table.typed, set(table.typed.columns)
    if not {"score", "label"} <= names:
        return None
    labels = as_text(frame["label"]).replace("", None)
    is_marked = "modalities" in names or {"low", "high"} <= names
    if not labels.drop_nulls().is_in(CLASSES).all() or not (is_marked or _has_nothing_to_score(table)):
        return None
    table = replace(table, frame=frame, doubled=())
    numbers = [name for name in ("score", "low", "high", "confidence", *modality_columns(frame)) if name in names]
    frame = frame.with_columns(_unguarded(cells) for cells in frame if cells.dtype == pl.String)
    frame = frame.with_columns(labels, *(table.numbers(name).alias(name) for name in numbers))
    if frame["score"].is_infinite().any():
        raise TenorError(f"{table.origin} has an infinite score.")
    for name in names & {"start", "end"}:
        with suppress(TenorError):  # they may be the user's own, and no seconds
            frame = frame.with_columns(table.numbers(name).alias(name))
    return frame


def _has_nothing_to_score(table: Table) -> bool:
    words = [cells for cells in table.typed[:100] if cells.dtype == pl.String]
    has_sentences = any(cells.str.contains(r"\pL+ \pL+ \pL|[!?。]").any() for cells in words)
    return not has_sentences and not set(table.frame.columns) & set(CONTENT)


def _unguarded(cells: pl.Series) -> pl.Series:
    """Without the apostrophe that keeps a spreadsheet from running a cell, and with empty cells null."""
    return cells.str.replace(r"^'([=@+\-])", "$1").replace("", None)


def _scale_of(scores: pl.DataFrame) -> LabelRange:
    """A table doesn't say its model's range. It is the bundled models' unless its scores can't be on that."""
    score = scores["score"].drop_nulls().to_numpy()
    negative = scores.filter(label="negative")["score"].drop_nulls().to_numpy()
    if not len(score) or (abs(score).max() <= COMMON_RANGE[1] and negative.sum() <= 0):
        return COMMON_RANGE
    low = math.floor(score.min())
    return low, max(math.ceil(score.max()), low + 1)
