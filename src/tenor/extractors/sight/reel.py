"""Decoding a video's frames."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tenor.extractors import containers, decoding
from tenor.extractors.containers import MAX_FRAME_PIXELS
from tenor.extractors.decoding import LONGEST_SIDE, Clip
from tenor.system.threads import thread_count

_LONGEST_GAP = 2.0  # seconds that are quicker to decode through than to seek over

_Timed = tuple[float, Any, float]  # a frame, between its time and its pixels' aspect ratio


def _frames_from(clip: Clip) -> Generator[_Timed]:
    """From a little before the clip's start to the file's end."""
    with containers.open_container(clip.path) as container:
        stream = decoding.stream_of(container, "video", clip)
        if stream is None:
            return
        codec = stream.codec_context
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise ValueError(f"its frames are {codec.width} × {codec.height}; the limit is {MAX_FRAME_PIXELS:,} pixels")
        codec.thread_type, codec.thread_count = "AUTO", min(thread_count(), 16)
        # No other frame depends on these, and few frames are wanted.
        codec.skip_frame = "NONREF"
        aspect = float(stream.sample_aspect_ratio or 1)
        for time, frame in decoding.decoded(container, stream, replace(clip, end=None)):
            yield time, frame, aspect


def _upright(frame: Any, aspect: float, clip: Clip) -> np.ndarray:
    scale = min(LONGEST_SIDE / max(frame.width * aspect, frame.height), 1)
    width, height = max(round(frame.width * aspect * scale), 2), max(round(frame.height * scale), 2)
    with containers.blaming(clip.path):
        pixels = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
    pixels = np.rot90(pixels, round(frame.rotation / 90))
    return np.ascontiguousarray(pixels if clip.half is None else np.array_split(pixels, 2, 1)[clip.half == "right"])


class Reel:
    """It reads clips in turn, and keeps the last one's file open until it is closed.

    A clip that follows on from the last is spared the run-up from a key frame, which is half of all the decoding.
    """

    def __init__(self) -> None:
        self._rest: Generator[_Timed] | None = None
        self._stop: tuple[Clip, list[_Timed]] | None = None  # the last clip, and the frames either side of its end

    def close(self) -> None:
        if self._rest is not None:
            self._rest.close()
        self._rest = self._stop = None

    def frames(self, clip: Clip, per_second: float) -> Iterator[np.ndarray]:
        """Upright RGB frames, chosen by their times, so a variable frame rate doesn't matter."""
        if clip.still:
            yield decoding.picture(clip.path)
            return
        first = due = clip.start + 0.5 / per_second
        latest: list[_Timed] = []
        for time, frame, aspect in self._from_start_of(clip):
            if clip.end is not None and time >= clip.end:
                self._stop = clip, [*latest, (time, frame, aspect)]
                break
            latest = [(time, frame, aspect)]
            if time >= due:
                due += (1 + (time - due) * per_second // 1) / per_second
                yield _upright(frame, aspect, clip)
        if latest and due == first:
            yield _upright(*latest[0][1:], clip)

    def _from_start_of(self, clip: Clip) -> Iterator[_Timed]:
        stop, self._stop = self._stop, None
        if stop and self._rest and _follows(clip, stop[0]):
            return chain(stop[1], self._rest)
        self.close()
        self._rest = _frames_from(clip)
        return self._rest


def _follows(clip: Clip, last: Clip) -> bool:
    """Never for a clip that the file may not hold, which opening it would refuse."""
    if clip.path != last.path or last.end is None:
        return False
    contents = containers.contents(clip.path)
    return not contents.cut_off_from and last.end <= clip.start < min(last.end + _LONGEST_GAP, contents.seconds)
