"""From a manifest's raw text and media to features: cached, resumable, and row by row in its errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch

from tenor.data.fingerprint import Fingerprint
from tenor.data.readers.manifest import MEDIA
from tenor.data.sequences import Sequences, mean_step
from tenor.data.store import ERROR_COLUMN, Store, concatenate
from tenor.extractors.clip_features import NOTHING, STAGE_COLUMN, TRANSCRIBED, clip_of, clip_steps
from tenor.extractors.recipes import Recipe
from tenor.extractors.sound import words
from tenor.extractors.sound.listening import Listening
from tenor.extractors.text.backbone import Updates
from tenor.extractors.text.encoder import MAX_CHARACTERS, encode_texts
from tenor.system.cluster import Cluster
from tenor.system.errors import PretrainedUnavailable, UnreadableMedia
from tenor.system.progress import log

if TYPE_CHECKING:
    from tenor.extractors.decoding import Clip

_CLIPS_PER_PIECE, _TEXTS_PER_PIECE = 16, 1024


def _has_media(samples: pl.DataFrame, columns: Sequence[str] = MEDIA) -> bool:
    return any(column in samples.columns and samples[column].count() for column in columns)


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

        Recordings are first cut into rows, as by `cut`.
        """
        if not recipe:
            return store
        store = self.cut(store)
        raw = store.samples.drop(ERROR_COLUMN, strict=False)
        unavailable: dict[str, str] = {}

        def parts() -> Iterator[Store]:
            most = _CLIPS_PER_PIECE if _has_media(raw) else _TEXTS_PER_PIECE
            for part, left_out in self.share_out(partial(_extract, recipe), raw, "Extracting", most):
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

    def cut(self, store: Store) -> Store:
        """The rows that `run` gives, without their features. `run` cuts none of them again, alone or together.

        A conversation, or a long recording, without text or label gets a row per turn or sentence, with its text.
        """
        if not _has_media(store.samples, ("audio", "video")):
            return store
        from tenor.extractors.cutting import cut_recordings

        return cut_recordings(store, self)

    def share_out[T](
        self, work: Callable[[Extraction, Any], T], items: Any, description: str, most: int = _CLIPS_PER_PIECE
    ) -> Iterator[T]:
        """Work on a list or a table in one piece, or on a cluster in pieces that are quick to redo."""
        if self.cluster is None:
            return iter([work(self, items)])
        size = int(np.clip(len(items) / (4 * self.cluster.workers), 1, most))
        pieces = (items[start : start + size] for start in range(0, len(items), size))
        return self.cluster.map(partial(_on_worker, work, self, self.cluster), pieces, description)


def _on_worker[T](work: Callable[[Extraction, Any], T], how: Extraction, cluster: Cluster, piece: Any) -> T:
    return work(replace(how, device=cluster.own_device(), cluster=None), piece)


def _extract(recipe: Recipe, how: Extraction, samples: pl.DataFrame) -> tuple[Store, dict[str, str]]:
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
            if fingerprint.extractor == "text" and _has_media(store.samples, ("audio", "video")):
                transcriber = self.how.listening.transcription()
                with self._optional("transcripts"):
                    store = self._transcribe(store, transcriber)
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

    def _clips(self, store: Store, fingerprint: Fingerprint) -> list[Clip | None]:
        rows = enumerate(store.samples.iter_rows(named=True))
        return [None if index in self._errors else clip_of(row, fingerprint.extractor) for index, row in rows]

    def _transcribe(self, store: Store, transcriber: Fingerprint) -> Store:
        texts, stages = store.texts, store.column(STAGE_COLUMN)
        clips = [
            None if text or stage == TRANSCRIBED else clip
            for text, stage, clip in zip(texts, stages, self._clips(store, transcriber), strict=True)
        ]
        heard = [words.from_bytes(steps) for steps in self._media(clips, transcriber)]
        words.report_doubts([(clip, passages) for clip, passages in zip(clips, heard, strict=True) if clip])
        said = [words.text_of(words.words_of(passages)) for passages in heard]
        if not any(said):
            return store
        texts = [text or transcript for text, transcript in zip(texts, said, strict=True)]
        return replace(store, samples=store.samples.with_columns(text=pl.Series(texts, dtype=pl.String)))

    def _media(self, clips: list[Clip | None], fingerprint: Fingerprint) -> Iterator[np.ndarray]:
        """Each clip's steps, which are empty where the modality is absent or the clip can't be read."""
        for row, steps in enumerate(clip_steps(clips, fingerprint, self.how.device, self.how.cached)):
            if isinstance(steps, UnreadableMedia):
                self._errors[row] = str(steps)
            yield NOTHING if isinstance(steps, UnreadableMedia) else steps
