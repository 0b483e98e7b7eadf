"""From a manifest's raw text and media to features: cached, resumable, and row by row in its errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.readers.manifest import MEDIA
from tenor.data.sequences import Sequences, mean_step
from tenor.data.store import ERROR, Store
from tenor.errors import PretrainedUnavailable, UnreadableMedia
from tenor.extractors.cache import FeatureCache, open_cache
from tenor.extractors.recipes import TRANSCRIBER, Recipe, media_extractor
from tenor.extractors.text import MAX_CHARACTERS, encode_texts
from tenor.progress import log, progress

if TYPE_CHECKING:
    from tenor.extractors.media import Clip

# The manifest columns that an extractor reads, in order of preference.
_READS = {
    "transcript": ("audio", "video"),
    "voice": ("audio", "video"),
    "librosa": ("audio", "video"),
    "face": ("video", "image"),
    "picture": ("image",),
}


def _clip(row: dict[str, Any], columns: Sequence[str]) -> "Clip | None":
    column = next((column for column in columns if row.get(column)), None)
    if column is None:
        return None
    from tenor.extractors.media import Clip

    if column == "image" or (column == "audio" and row.get("audio_is_cut") is True):
        return Clip(row[column], still=column == "image")
    half = row.get("picture_half") if columns[0] == "video" else None
    return Clip(row[column], row.get("start") or 0.0, row.get("end"), half)


@dataclass
class Extraction:
    """One pass over a store's raw input."""

    device: torch.device
    pooled: bool = False  # keep only each sequence's mean
    timeline: bool = False  # give a long recording without text or label a row per segment
    carry_on: bool = False  # leave out a modality whose pretrained files are unavailable
    _errors: dict[int, str] = field(default_factory=dict)

    def run(self, store: Store, recipe: Recipe) -> Store:
        """Add the recipe's modalities. A row whose input can't be read gets an error and no features."""
        has_media = any(column in store.samples.columns for column in MEDIA)
        if has_media and self.timeline and recipe:
            store = self._cut_recordings(store)
        for modality, fingerprint in recipe.items():
            if fingerprint.extractor == "text" and has_media:
                with self._optional("transcripts"):
                    store = self._transcribe(store)
            with self._optional(modality):
                if fingerprint.extractor == "text":
                    sequences = self._text(store, fingerprint)
                else:
                    steps = self._media(self._clips(store, fingerprint), fingerprint) if has_media else []
                    sequences = Sequences.of(mean_step(s) if self.pooled else s for s in steps)
                if sequences.present.any():
                    store = store.with_modality(modality, sequences, fingerprint)
        if not self._errors:
            return store
        errors = pl.Series(ERROR, [self._errors.get(row) for row in range(len(store))], pl.String)
        features = {name: sequences.only(errors.is_null().to_numpy()) for name, sequences in store.features.items()}
        return replace(store, samples=store.samples.with_columns(errors), features=features)

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except PretrainedUnavailable as error:
            if not self.carry_on:
                raise
            log.warning("Left out %s. %s", what, error)

    def _text(self, store: Store, fingerprint: Fingerprint) -> Sequences:
        texts = store.texts
        for row, text in enumerate(texts):
            if text and len(text) > MAX_CHARACTERS:
                self._errors[row] = f"The text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}."
                texts[row] = None
        return encode_texts(texts, fingerprint, self.device, self.pooled)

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

    def _cut_recordings(self, store: Store) -> Store:
        from tenor.extractors.speech import segments

        spans: list[tuple[int, float | None, float | None]] = []
        for index, row in enumerate(progress(store.samples.iter_rows(named=True), "Finding pauses", len(store))):
            clip = _clip(row, ("audio", "video"))
            whole = (
                row.get("text")
                or row.get("label") is not None
                or any(s.present[index] for s in store.features.values())
            )
            try:
                parts = [] if whole or clip is None else segments(clip)
            except UnreadableMedia:
                parts = []  # the extractors meet the same error and report it
            cut = [(index, part.start, part.end) for part in parts]
            spans += cut if len(cut) > 1 else [(index, row.get("start"), row.get("end"))]
        if len(spans) == len(store):
            return store
        rows, starts, ends = zip(*spans, strict=True)
        store = store.select(np.array(rows))
        times = {"start": pl.Series(starts, dtype=pl.Float64), "end": pl.Series(ends, dtype=pl.Float64)}
        return replace(store, samples=store.samples.with_columns(**times))

    def _media(self, clips: "list[Clip | None]", fingerprint: Fingerprint) -> Iterator[np.ndarray]:
        """Each clip's steps, which are empty where the modality is absent."""
        nothing = np.zeros(0, np.uint8)
        keys: dict[int, str] = {}
        with open_cache() as cache:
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
        extractor = media_extractor(fingerprint, self.device)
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
