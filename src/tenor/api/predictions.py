"""From any inputs to tables of scores, a batch at a time."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tenor.api.features import features_for
from tenor.api.inputs import Input, Reading, keyword_input
from tenor.api.sentences import features_by_sentence
from tenor.data.cells import as_text
from tenor.data.labels import CLASSES, COMMON_RANGE, convert
from tenor.data.readers.inputs import is_media
from tenor.data.readers.manifest import AS_READ, CONTENT, MEDIA
from tenor.data.readers.media_paths import without_scratch_folder
from tenor.data.store import ERROR_COLUMN, TYPED_COLUMN, Store
from tenor.extractors.pipeline import Extraction
from tenor.scoring.scorer import Scorer
from tenor.system.errors import PretrainedUnavailable, TenorError
from tenor.system.progress import log, progress

_PLACE = ("id", "speaker", "start", "end")


def sources_of(source: Any, keywords: Mapping[str, Any]) -> list[Any]:
    """A list of files is several inputs, except that media files together are one."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if (source is None) == (not given):
        raise TenorError("Pass either an input, or any of text=, audio=, video= and image=.")
    if given:
        return [keyword_input(given)]

    def is_file(item: Any) -> bool:
        return isinstance(item, os.PathLike) or is_media(item) or (isinstance(item, str) and os.path.isfile(item))

    are_files = isinstance(source, list | tuple) and source and all(map(is_file, source))
    return list(source) if are_files and not all(map(is_media, source)) else [source]


def scored_stores(
    scorer: Scorer,
    sources: Sequence[Any],
    reading: Reading,
    extraction: Extraction,
    split: str | None = None,
    sentences: bool = False,
) -> Iterator[Store]:
    """Each batch with its features. A missing pretrained file is an error only if it leaves nothing at all to score."""
    features = features_by_sentence if sentences else features_for
    batches = (read for source in sources for read in Input.to_score(source, reading, split))
    unavailable, has_scored, said = None, False, _SaidOnce()
    with progress(None, "Rows scored") as bar:
        store = None
        for read in batches:
            if store:  # an input of one batch needs no bar beside its extractors'
                bar.update(len(store))
            log.addFilter(said)
            try:
                store = features(scorer, read, extraction)
            except PretrainedUnavailable as error:
                # Where all rows are of one kind, the rest would fare no better.
                if not has_scored and len(sources) == 1 and len(set(CONTENT) & set(read.store.samples.columns)) == 1:
                    raise
                unavailable, store = error, _unscored(read.store, error)
            finally:
                log.removeFilter(said)
            has_scored |= bool(store.has_any().any())
            yield store
    if unavailable and not has_scored:
        raise unavailable


class _SaidOnce:
    """A filter for notices, which every batch would repeat."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


def _unscored(store: Store, cause: TenorError) -> Store:
    return replace(store.only([]), samples=store.samples.with_columns(pl.lit(str(cause)).alias(ERROR_COLUMN)))


def _score_columns(scorer: Scorer, store: Store) -> dict[str, pl.Series]:
    scores = scorer.score(store)
    names = list(scorer.fingerprints)
    presence = store.presence(names)
    # With nothing to go on, no score is better than the training mean dressed up as one.
    scored = presence.any(1)

    def shown(values: np.ndarray) -> pl.Series:
        on_range = convert(values.astype(np.float64), COMMON_RANGE, scorer.label_range).round(4) + 0.0
        return pl.Series(np.where(scored, on_range, np.nan), nan_to_null=True)

    errors = store.column(ERROR_COLUMN)
    labels = [CLASSES[kind] if has else None for kind, has in zip(scores.classes, np.asarray(scored), strict=True)]
    return {
        "score": shown(scores.score),
        "label": pl.Series(labels, dtype=pl.String),
        "low": shown(scores.bounds[0]),
        "high": shown(scores.bounds[1]),
        "confidence": pl.Series(np.where(scored, scores.confidence.round(4), np.nan), nan_to_null=True),
        "modalities": pl.Series(["+".join(n for n, has in zip(names, row, strict=True) if has) for row in presence]),
        **{f"{name}_score": shown(values) for name, values in scorer.scores_by_modality(store, scores).items()},
        "error": pl.Series([error and without_scratch_folder(error) for error in errors], dtype=pl.String),
    }


def _stored_columns(store: Store) -> tuple[dict[str, pl.Series], pl.DataFrame]:
    """The columns that say where a row lies, and the others, for an input that isn't a table."""
    samples = store.samples
    carried = samples.drop(*_PLACE, *MEDIA, pl.selectors.starts_with("tenor_"), strict=False)
    if store.labels_are_classes and "label" in carried.columns:
        carried = carried.with_columns(pl.col("label").replace_strict([-1.0, 0.0, 1.0], CLASSES, default=None))
    return {name: samples[name] for name in _PLACE if name in samples.columns}, carried


def _filled_in(typed: pl.DataFrame, found: pl.Series) -> pl.DataFrame:
    """With what Tenor found, such as a transcript, in the column of that name. A cell that this hides is kept."""
    name = found.name
    if not found.count():
        return typed
    if name not in typed.columns:
        return typed.with_columns(found)
    cells = as_text(typed[name])
    hides = (found.is_not_null() & (cells.str.strip_chars() != "")).any()
    kept = [typed[name].alias(_free_name(name, typed.columns))] if hides else []
    return typed.with_columns(found.fill_null(cells), *kept)


def _found(store: Store, name: str) -> pl.Series:
    """The cells that didn't come from the input."""
    cells = store.column(name)
    return pl.select(pl.when(cells.ne_missing(store.column(AS_READ[name]))).then(cells).alias(name)).to_series()


def _typed_columns(store: Store) -> tuple[dict[str, pl.Series], pl.DataFrame]:
    samples, typed = store.samples, store.samples[TYPED_COLUMN].struct.unnest()
    carried = _filled_in(_filled_in(typed, _found(store, "text")), _found(store, "speaker"))
    place: dict[str, pl.Series] = {"id": as_text(typed["id"]) if "id" in typed.columns else samples["id"]}
    if "speaker" in carried.columns and "speaker" not in typed.columns:
        place["speaker"] = carried["speaker"]
    carried = carried.drop(place, strict=False)
    return place | {name: samples[name] for name in ("start", "end") if name in samples.columns}, carried


def _free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"input_{name}"
    return name


def prediction_table(scorer: Scorer, store: Store) -> pl.DataFrame:
    """Tenor's columns, and then the input's. One whose name is taken gets `input_` in front."""
    place, carried = _typed_columns(store) if TYPED_COLUMN in store.samples.columns else _stored_columns(store)
    ours = place | _score_columns(scorer, store)
    taken = {*ours, *carried.columns}
    return pl.DataFrame(ours | {_free_name(c.name, taken) if c.name in ours else c.name: c for c in carried})
