"""From a manifest's raw text and media to features: cached, resumable, and row by row in its errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl
import torch

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.readers.manifest import MEDIA
from tenor.data.sequences import Sequences, mean_step
from tenor.data.store import ERROR_COLUMN, Store, concatenate
from tenor.extractors.cache import FeatureCache, open_cache
from tenor.extractors.recipes import TRANSCRIBER, Recipe, media_extractor
from tenor.extractors.sound.listening import Listening
from tenor.extractors.text.backbone import Updates
from tenor.extractors.text.encoder import MAX_CHARACTERS, encode_texts
from tenor.system.cluster import Cluster
from tenor.system.errors import PretrainedUnavailable, UnreadableMedia
from tenor.system.progress import log, progress

if TYPE_CHECKING:
    from tenor.extractors.decoding import Clip

# The manifest columns that an extractor reads, in order of preference.
_READS = {
    "transcript": ("audio", "video"),
    "voice": ("audio", "video"),
    "librosa": ("audio", "video"),
    "face": ("video", "image"),
    "picture": ("image",),
}
_CLIPS_PER_PIECE, _TEXTS_PER_PIECE = 16, 1024
_HAS_FEATURES = "tenor_has_features"

T = TypeVar("T")


def _has_media(samples: pl.DataFrame) -> bool:
    return any(column in samples.columns for column in MEDIA)


def _clip(row: dict[str, Any], columns: Sequence[str]) -> "Clip | None":
    column = next((column for column in columns if row.get(column)), None)
    if column is None:
        return None
    from tenor.extractors.decoding import Clip

    if column == "image" or (column == "audio" and row.get("audio_is_cut") is True):
        return Clip(row[column], still=column == "image")
    half = row.get("picture_half") if columns[0] == "video" else None
    return Clip(row[column], row.get("start") or 0.0, row.get("end"), half)


@dataclass(frozen=True)
class Extraction:
    """How a store's raw input is turned into features."""

    device: torch.device
    pooled: bool = False  # keep only each sequence's mean
    text_updates: Updates = field(default_factory=dict)  # those of a tuned text encoder in the recipe
    carry_on: bool = False  # leave out a modality whose pretrained files are unavailable, if any other remains
    cached: bool = True  # use and fill the feature cache
    cluster: Cluster | None = None
    listening: Listening = field(default_factory=Listening)

    def run(self, store: Store, recipe: Recipe) -> Store:
        """Add the recipe's modalities. A row whose input can't be read gets an error and no features.

        A long recording without text or label gets a row per segment.
        """
        if not recipe:
            return store
        store = self.cut(store)
        raw = store.samples.drop(ERROR_COLUMN, strict=False)
        unavailable: dict[str, str] = {}

        def parts() -> Iterator[Store]:
            for part, left_out in self._each(partial(_extract, replace(self, cluster=None), recipe), raw, "Extracting"):
                unavailable.update(left_out)
                yield part

        made = concatenate(parts()) if self.cluster else next(parts())
        features = store.features | made.only(recipe).features
        if unavailable and not any(sequences.present.any() for sequences in features.values()):
            raise PretrainedUnavailable(" ".join(dict.fromkeys(unavailable.values())))
        for what, reason in unavailable.items():
            log.warning("Left out %s. %s", what, reason)
        if (errors := made.column(ERROR_COLUMN)).count():
            features = {name: sequences.only(errors.is_null().to_numpy()) for name, sequences in features.items()}
        samples = store.samples.with_columns(
            made.samples.select(pl.selectors.by_name("text", ERROR_COLUMN, require_all=False))
        )
        return replace(store, samples=samples, features=features, fingerprints=store.fingerprints | made.fingerprints)

    def _each(self, work: Callable[[pl.DataFrame], T], samples: pl.DataFrame, description: str) -> Iterator[T]:
        """All samples in one piece, or on a cluster in pieces that are quick to redo."""
        if self.cluster is None:
            return iter([work(samples)])
        most = _CLIPS_PER_PIECE if _has_media(samples) else _TEXTS_PER_PIECE
        size = int(np.clip(len(samples) / (4 * self.cluster.workers), 1, most))
        return self.cluster.map(work, samples.iter_slices(size), description)

    def cut(self, store: Store) -> Store:
        """The rows that `run` gives, without their features. `run` cuts none of them again, alone or together."""
        if not _has_media(store.samples):
            return store
        marked = store.samples.with_columns(pl.Series(_HAS_FEATURES, store.has_any()))
        spans = list(chain.from_iterable(self._each(_spans, marked, "Finding pauses")))
        if all(len(parts) == 1 for parts in spans):
            return store
        store = store.select(np.arange(len(store)).repeat([len(parts) for parts in spans]))
        starts, ends = zip(*chain.from_iterable(spans), strict=True)
        times = {"start": pl.Series(starts, dtype=pl.Float64), "end": pl.Series(ends, dtype=pl.Float64)}
        return replace(store, samples=store.samples.with_columns(**times))


def _spans(samples: pl.DataFrame) -> list[list[tuple[float | None, float | None]]]:
    """Each row's own start and end, or its segments' if it is a long recording about which nothing is known."""
    from tenor.extractors.sound.speech import segments

    spans: list[list[tuple[float | None, float | None]]] = []
    for row in progress(samples.iter_rows(named=True), "Finding pauses", len(samples)):
        clip = _clip(row, ("audio", "video"))
        whole = row.get("text") or row.get("label") is not None or row[_HAS_FEATURES]
        try:
            parts = [] if whole or clip is None else segments(clip)
        except UnreadableMedia:
            parts = []  # the extractors meet the same error and report it
        spans.append([(p.start, p.end) for p in parts] if len(parts) > 1 else [(row.get("start"), row.get("end"))])
    return spans


def _extract(how: Extraction, recipe: Recipe, samples: pl.DataFrame) -> tuple[Store, dict[str, str]]:
    work = _Pass(how)
    return work.run(Store(samples, {}, {}), recipe), work.left_out


@dataclass
class _Pass:
    """One process's pass over some rows."""

    how: Extraction
    left_out: dict[str, str] = field(default_factory=dict)  # for want of a pretrained file, with the reason
    _errors: dict[int, str] = field(default_factory=dict)

    def run(self, store: Store, recipe: Recipe) -> Store:
        has_media = _has_media(store.samples)
        for modality, fingerprint in recipe.items():
            if fingerprint.extractor == "text" and has_media:
                with self._optional("transcripts"):
                    store = self._transcribe(store)
            with self._optional(modality):
                if fingerprint.extractor == "text":
                    sequences = self._text(store, fingerprint)
                else:
                    steps = self._media(self._clips(store, fingerprint), fingerprint) if has_media else []
                    sequences = Sequences.of(mean_step(s) if self.how.pooled else s for s in steps)
                if sequences.present.any():
                    store = store.with_modality(modality, sequences, fingerprint)
        if not self._errors:
            return store
        errors = pl.Series(ERROR_COLUMN, [self._errors.get(row) for row in range(len(store))], pl.String)
        return replace(store, samples=store.samples.with_columns(errors))

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except PretrainedUnavailable as error:
            if not self.how.carry_on:
                raise
            self.left_out[what] = str(error)

    def _text(self, store: Store, fingerprint: Fingerprint) -> Sequences:
        texts = store.texts
        for row, text in enumerate(texts):
            if text and len(text) > MAX_CHARACTERS:
                self._errors[row] = f"The text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}."
                texts[row] = None
        return encode_texts(
            texts, fingerprint, self.how.device, self.how.pooled, self.how.cached, self.how.text_updates
        )

    def _clips(self, store: Store, fingerprint: Fingerprint) -> "list[Clip | None]":
        return [_clip(row, _READS[fingerprint.extractor]) for row in store.samples.iter_rows(named=True)]

    def _transcribe(self, store: Store) -> Store:
        texts = store.texts
        clips = [None if text else clip for text, clip in zip(texts, self._clips(store, TRANSCRIBER), strict=True)]
        heard = [" ".join(said.tobytes().decode().split()) for said in self._media(clips, TRANSCRIBER)]
        if not any(heard):
            return store
        texts = [text or said or None for text, said in zip(texts, heard, strict=True)]
        return replace(store, samples=store.samples.with_columns(text=pl.Series(texts, dtype=pl.String)))

    def _media(self, clips: "list[Clip | None]", fingerprint: Fingerprint) -> Iterator[np.ndarray]:
        """Each clip's steps, which are empty where the modality is absent."""
        nothing = np.zeros(0, np.uint8)
        keys: dict[int, str] = {}
        with open_cache(self.how.cached) as cache:
            for row, clip in enumerate(progress(clips, "Reading files")):
                if clip is not None and row not in self._errors:
                    try:
                        keys[row] = digest(fingerprint.key, clip.identity())
                    except UnreadableMedia as error:
                        self._errors[row] = str(error)
            new = {key: clip for row, key in keys.items() if key not in cache and (clip := clips[row])}
            failures = self._fill(cache, new, fingerprint) if new else {}
            for row in range(len(clips)):
                if keys.get(row) in failures:
                    self._errors[row] = failures[keys[row]]
                steps = cache.get(keys[row]) if row in keys else None
                yield nothing if steps is None else steps

    def _fill(self, cache: FeatureCache, clips: "dict[str, Clip]", fingerprint: Fingerprint) -> dict[str, str]:
        """Extract into the cache, which a clip enters only whole. Returns the errors by key."""
        extractor = media_extractor(fingerprint, self.how.device)
        waiting: list[tuple[str, np.ndarray]] = []
        encoded: dict[str, list[np.ndarray]] = {}
        finished: list[str] = []
        failures = {}

        def flush() -> None:
            for (key, _), steps in zip(
                waiting, extractor.encode([p for _, p in waiting]) if waiting else [], strict=True
            ):
                encoded[key].append(steps)
            cache.put({key: np.concatenate(encoded.pop(key) or [np.zeros(0, np.uint8)]) for key in finished})
            waiting.clear()
            finished.clear()

        with progress(None, f"Extracting {fingerprint.extractor}", len(clips)) as bar:
            for key, clip in clips.items():
                encoded[key] = []
                try:
                    for piece in extractor.read(clip):
                        if len(waiting) >= extractor.batch_size:
                            flush()
                        waiting.append((key, piece))
                    finished.append(key)
                except UnreadableMedia as error:
                    failures[key] = str(error)
                bar.update()
            flush()
        return failures
