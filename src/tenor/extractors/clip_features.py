"""Running a media extractor over many clips, through the cache. One clip's error doesn't stop the others."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, groupby, takewhile
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tenor.data.fingerprint import Fingerprint, digest
from tenor.extractors.base import MediaExtractor
from tenor.extractors.cache import FeatureCache, open_cache
from tenor.extractors.recipes import media_extractor
from tenor.system.errors import UnreadableMedia
from tenor.system.progress import progress
from tenor.system.threads import in_parallel, thread_count

if TYPE_CHECKING:
    from tenor.extractors.decoding import Clip

NOTHING = np.zeros(0, np.uint8)
_TYPICAL_SECONDS = 10  # for a clip without an end, whose file would have to be read
# The columns that cutting adds: a turn's own channel, and how far a row has come.
CHANNEL_COLUMN, STAGE_COLUMN = "tenor_channel", "tenor_stage"
CUT, TRANSCRIBED = "cut", "transcribed"
# The manifest columns that an extractor reads, in order of preference.
_READS = {
    "transcript": ("audio", "video"),
    "voice": ("audio", "video"),
    "librosa": ("audio", "video"),
    "face": ("video", "image"),
    "picture": ("image",),
}


def clip_of(row: dict[str, Any], extractor: str) -> Clip | None:
    """What the extractor reads of a row."""
    column = next((column for column in _READS[extractor] if row.get(column)), None)
    if column is None:
        return None
    from tenor.extractors.decoding import Clip

    if column == "image" or (column == "audio" and row.get("audio_is_cut") is True):
        return Clip(row[column], still=column == "image")
    span = row[column], row.get("start") or 0.0, row.get("end")
    if extractor != "face":
        return Clip(*span, channel=row.get(CHANNEL_COLUMN))
    # A clip was framed on its speaker. In a turn of a longer recording, the largest face may be a listener's.
    is_turn = row.get("speaker") is not None or row.get("end") is not None
    return Clip(*span, half=row.get("picture_half"), lone_face=is_turn and not row.get("picture_half"))


def clip_steps(
    clips: Sequence[Clip | None], fingerprint: Fingerprint, device: torch.device, cached: bool
) -> Iterator[np.ndarray | UnreadableMedia]:
    """Each clip's steps, which are empty where the modality is absent, or else why it can't be read."""
    keys: dict[int, str] = {}
    unopened: dict[int, UnreadableMedia] = {}
    for row, clip in enumerate(progress(clips, "Reading files")):
        try:
            if clip is not None:
                keys[row] = digest(fingerprint.key, clip.identity())
        except UnreadableMedia as error:
            unopened[row] = error
    with open_cache(cached) as cache:
        new = {key: clip for row, key in keys.items() if key not in cache and (clip := clips[row])}
        causes = _fill(cache, new, fingerprint, device) if new else {}
        for row, clip in enumerate(clips):
            if clip is None or row not in keys:
                yield unopened.get(row, NOTHING)
            elif keys[row] in causes:
                yield UnreadableMedia(clip.path, causes[keys[row]])
            else:
                yield NOTHING if (steps := cache.get(keys[row])) is None else steps


def _fill(
    cache: FeatureCache, clips: dict[str, Clip], fingerprint: Fingerprint, device: torch.device
) -> dict[str, str]:
    """Extract into the cache, which a clip enters only whole. Returns the causes of errors by key."""
    extractor, abandoned = media_extractor(fingerprint, device), threading.Event()
    rounds = -(-len(clips) // (extractor.batch_size * thread_count()))
    groups = _even_groups(clips, rounds * thread_count(), keep_order=extractor.reads_on)
    work = partial(_extract_together, extractor, abandoned)
    causes: dict[str, str] = {}
    try:
        with progress(None, f"Extracting {fingerprint.extractor}", len(clips)) as bar:
            for steps, failed in in_parallel(work, groups):
                cache.put(steps)
                causes |= failed
                bar.update(len(steps) + len(failed))
    finally:
        abandoned.set()  # or an interrupted run would wait for its threads to finish their clips, however long
    return causes


def _even_groups(clips: dict[str, Clip], count: int, keep_order: bool) -> Iterator[dict[str, Clip]]:
    """At most `count` groups of about as many seconds each. They are evenest with the longest clips first."""
    seconds = {key: _TYPICAL_SECONDS if c.end is None else np.clip(c.end - c.start, 1, 30) for key, c in clips.items()}
    keys = list(clips) if keep_order else sorted(clips, key=lambda key: -seconds[key])
    lengths = np.array([seconds[key] for key in keys])
    places = (lengths.cumsum() - lengths / 2) * count // lengths.sum()
    for _, members in groupby(zip(places, keys, strict=True), itemgetter(0)):
        yield {key: clips[key] for _, key in members}


def _extract_together(
    extractor: MediaExtractor, abandoned: threading.Event, clips: dict[str, Clip]
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The steps of the clips that can be read, and the causes of the others' errors. Their pieces share passes."""
    causes: dict[str, str] = {}

    def read() -> Iterator[tuple[str, Any]]:
        with extractor.reading() as pieces_of:
            for key, clip in clips.items():
                try:
                    yield from ((key, piece) for piece in pieces_of(clip))
                except UnreadableMedia as error:
                    causes[key] = error.cause

    encoded: dict[str, list[np.ndarray]] = {key: [] for key in clips}
    pieces = takewhile(lambda _: not abandoned.is_set(), read())
    batches = batched(pieces, extractor.batch_size, strict=False)
    for keys, steps in in_parallel(partial(_encode, extractor), batches):
        for key, part in zip(keys, steps, strict=True):
            encoded[key].append(part)
    return {key: np.concatenate(parts or [NOTHING]) for key, parts in encoded.items() if key not in causes}, causes


def _encode(extractor: MediaExtractor, batch: Sequence[tuple[str, Any]]) -> tuple[list[str], list[np.ndarray]]:
    return [key for key, _ in batch], extractor.encode([piece for _, piece in batch])
