"""Recognising a row by what it holds, without keeping that.

A row is its media if it has any, or else its words, or else its ready-made features. Its id, position and label play
no part. Media come first because actors speak the same sentence, and because a store has transcripts added.
"""

import hashlib
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from tenor.data.readers.manifest import MEDIA
from tenor.data.store import Store

_CONTENT_COLUMN = "tenor_content"
_SAMPLED_BYTES = 1 << 16


def _digest(parts: Iterable[bytes]) -> int:
    return int.from_bytes(hashlib.blake2b(b"\0".join(parts), digest_size=8).digest(), "little", signed=True)


def _file_sample(path: str) -> bytes:
    """Its size, start, middle and end. They tell recordings apart without reading hours of video."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return path.encode()
    size = os.path.getsize(path)
    sample = hashlib.blake2b(str(size).encode())
    with open(path, "rb") as file:
        for position in (0, size // 2, max(size - _SAMPLED_BYTES, 0)):
            file.seek(position)
            sample.update(file.read(_SAMPLED_BYTES))
    return sample.digest()


def _contents(store: Store) -> pl.Series:
    sample_of = cache(_file_sample)
    digests = store.samples.get_column(_CONTENT_COLUMN, default=pl.Series([None] * len(store))).to_list()
    for row, (text, *paths) in enumerate(zip(store.texts, *map(store.column, MEDIA), strict=True)):
        if digests[row] is not None:
            continue
        if any(paths):
            digests[row] = _digest(sample_of(path) for path in paths if path)
        elif text and text.strip():
            digests[row] = _digest(word.encode() for word in unicodedata.normalize("NFC", text).split())
        else:
            digests[row] = _digest(store.features[name][row].tobytes() for name in sorted(store.features))
    return pl.Series(_CONTENT_COLUMN, digests, pl.Int64)


def with_content_digests(store: Store) -> Store:
    """A store whose rows keep their digests when its features change, or when its media files are gone."""
    return replace(store, samples=store.samples.with_columns(_contents(store)))


def row_digests(store: Store) -> np.ndarray:
    """(samples,) int64. Equal rows have equal digests, and `seen_before` needs the repeats kept."""
    digests = _contents(store).to_list()
    for row, (audio, video, *span) in enumerate(
        zip(*map(store.column, ("audio", "video", "start", "end")), strict=True)
    ):
        if (audio or video) and any(span):
            digests[row] = _digest([str(digests[row]).encode(), *(b"%.2f" % (time or 0) for time in span)])
    return np.array(digests, np.int64)


def seen_before(store: Store, seen: np.ndarray) -> np.ndarray:
    """Which rows are among the `seen` digests.

    Short texts recur. So a test row is new if the store's own training rows account for every time that it was seen.
    """
    digests = row_digests(store)
    splits = store.column("split").fill_null("")
    learned = np.sort(digests[splits.is_in(["train", "valid"]).to_numpy()])

    def count(among: np.ndarray) -> np.ndarray:
        return np.searchsorted(among, digests, "right") - np.searchsorted(among, digests, "left")

    return count(np.sort(seen)) > np.where((splits == "test").to_numpy(), count(learned), 0)
