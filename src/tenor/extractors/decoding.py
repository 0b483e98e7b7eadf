"""Decoding sound, video frames and pictures, streamed so that memory doesn't grow with a file's length."""

import hashlib
import os
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BufferedReader
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps

from tenor.system.errors import UnreadableMedia

SAMPLE_RATE = 16_000
MAX_PICTURE_PIXELS = 120_000_000
MAX_FRAME_PIXELS = 8192 * 4320
_LONGEST_SIDE = 960
# Playlists and similar formats are left out, because they make FFmpeg open other files and URLs.
_FORMATS = "mov,matroska,avi,flv,asf,mpeg,mpegts,ogg,wav,w64,mp3,aac,flac,aiff,amr,caf,gif"
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
_TOLERATED_BAD_PACKETS = 3
# Before release 19, PyAV refuses a file whose tags aren't UTF-8 unless it gets this keyword, which 19 removed.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


@dataclass(frozen=True)
class Clip:
    path: str
    start: float = 0.0
    end: float | None = None
    half: str | None = None  # "left" or "right", where two speakers share the picture
    still: bool = False

    def between(self, start: float, end: float) -> "Clip":
        return replace(self, start=start, end=end)

    def identity(self) -> tuple[object, ...]:
        """Depends on the file's content, and not on its name."""
        with _open(self.path) as file:
            status = os.fstat(file.fileno())
        content = _content_hash(self.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return (content, self.start, self.end, self.half, self.still)


@contextmanager
def _open(path: str) -> Iterator[BufferedReader]:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UnreadableMedia(f"{path} is not a file.")
        with open(path, "rb") as file:
            yield file
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, av.FFmpegError):
            cause = f"it is damaged, or not a video or sound file ({cause})"
        raise UnreadableMedia(f"Could not read {path}: {cause}.") from error


@lru_cache(maxsize=4096)
def _content_hash(path: str, *_unless_changed: int) -> str:
    with _open(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _container(path: str) -> Iterator[Any]:
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none", "max_pixels": str(MAX_FRAME_PIXELS)}
    with _open(path) as file, av.open(file, "r", options=options, **_ANY_TAGS) as container:
        yield container


def _stream(container: Any, kind: str) -> Any:
    """The first stream of a kind. A song's cover picture is not a video."""
    cover = av.stream.Disposition.attached_pic
    stream = next((s for s in getattr(container.streams, kind) if not s.disposition & cover), None)
    if stream is not None and stream.codec_context is None:
        raise ValueError(f"its {kind} codec is not supported")
    return stream


def duration(path: str) -> float:
    with _container(path) as container:
        if container.duration:
            return float(container.duration / av.time_base)
        # Browsers' recordings don't state their length.
        times = [float(p.pts * p.time_base) for p in container.demux() if p.pts is not None]
        return max(times, default=0.0) - min(times, default=0.0)


def _decoded(container: Any, stream: Any, clip: Clip) -> Iterator[tuple[float, Any]]:
    """Frames with their times, from a little before the clip's start to its end."""
    origin = (container.start_time or 0) / av.time_base
    if clip.start and container.duration and clip.start >= container.duration / av.time_base:
        raise ValueError(f"start is {clip.start:g} s, but the file ends at {container.duration / av.time_base:.1f} s")
    if clip.start > 1:
        # Transport streams seek to a byte and not to a key frame, so they need a longer run-up.
        run_up = 10 if container.format.name in ("mpegts", "mpeg") else 0.2 * (stream.type == "audio")
        container.seek(int((origin + max(clip.start - run_up, 0)) / stream.time_base), stream=stream)
    time, reached, bad, good = 0.0, clip.start, 0, 0
    for packet in container.demux(stream):
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * stream.time_base) - origin)
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            bad += 1
            if bad > _TOLERATED_BAD_PACKETS + good // 100:
                raise
            continue
        for frame in frames:
            good += 1
            time = time if frame.time is None else frame.time - origin
            if clip.end is not None and time >= clip.end:
                return
            yield time, frame
    if bad and not good:
        raise ValueError(f"none of its {stream.type} could be decoded")
    if "mp4" in container.format.name and stream.duration:
        stated = min(float(stream.duration * stream.time_base), clip.end or np.inf)
        if reached < 0.9 * stated - 0.5:
            raise ValueError(f"it is cut off at {reached:.1f} s of {stated:.1f} s")


def sound(clip: Clip, rate: int = SAMPLE_RATE) -> Iterator[np.ndarray]:
    """The clip's sound as mono float32 chunks; nothing if it has none."""
    with _container(clip.path) as container:
        stream = _stream(container, "audio")
        position = None
        for time, samples in _resampled(_decoded(container, stream, clip), rate) if stream is not None else []:
            position = round(time * rate) if position is None else position
            first = max(round(clip.start * rate) - position, 0)
            last = None if clip.end is None else max(round(clip.end * rate) - position, 0)
            position += len(samples)
            yield np.nan_to_num(samples[first:last], posinf=0, neginf=0)


def _resampled(frames: Iterator[tuple[float, Any]], rate: int) -> Iterator[tuple[float, np.ndarray]]:
    """Chunks, each with the time at which the first of them starts."""
    resampler, form, start = None, None, None
    for time, frame in frames:
        start = time if start is None else start
        # A broadcast may change its channels or rate midway, and a resampler is built for one form.
        if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
            resampler = av.AudioResampler("flt", "mono", rate, frame_size=rate // 2)
        assert resampler is not None
        frame.pts = None
        yield from ((start, chunk.to_ndarray()[0]) for chunk in resampler.resample(frame))
    if resampler is not None and start is not None:
        yield from ((start, chunk.to_ndarray()[0]) for chunk in resampler.resample(None))


def frames(clip: Clip, per_second: float) -> Iterator[np.ndarray]:
    """Upright RGB frames, chosen by their times, so a variable frame rate doesn't matter."""
    if clip.still:
        yield picture(clip.path)
        return
    with _container(clip.path) as container:
        stream = _stream(container, "video")
        if stream is None:
            return
        if stream.width * stream.height > MAX_FRAME_PIXELS:
            raise ValueError(
                f"its frames are {stream.width} × {stream.height}; the limit is {MAX_FRAME_PIXELS:,} pixels"
            )
        stream.thread_type = "AUTO"
        # No other frame depends on these, and few frames are wanted.
        stream.codec_context.skip_frame = "NONREF"
        aspect = float(stream.sample_aspect_ratio or 1)
        first = due = clip.start + 0.5 / per_second
        frame = None
        for time, frame in _decoded(container, stream, clip):
            if time >= due:
                due += (1 + (time - due) * per_second // 1) / per_second
                yield _upright(frame, aspect, clip.half)
        if frame is not None and due == first:
            yield _upright(frame, aspect, clip.half)


def _upright(frame: Any, aspect: float, half: str | None) -> np.ndarray:
    scale = min(_LONGEST_SIDE / max(frame.width * aspect, frame.height), 1)
    width, height = max(round(frame.width * aspect * scale), 2), max(round(frame.height * scale), 2)
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
    pixels = np.rot90(pixels, round(frame.rotation / 90))
    return np.ascontiguousarray(pixels if half is None else np.array_split(pixels, 2, axis=1)[half == "right"])


def picture(path: str) -> np.ndarray:
    """An upright RGB picture, with anything transparent laid on white."""
    too_large = f"it has over {MAX_PICTURE_PIXELS:,} pixels, which is the limit"
    with _open(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            image: Any = Image.open(file, formats=_PICTURE_FORMATS)
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise ValueError(too_large)
            image.draft("RGB", (_LONGEST_SIDE, _LONGEST_SIDE))
            image = ImageOps.exif_transpose(image)
        except Image.DecompressionBombError:
            raise ValueError(too_large) from None
        except (Image.UnidentifiedImageError, SyntaxError):
            raise ValueError(f"it is damaged, or not one of {', '.join(_PICTURE_FORMATS)}") from None
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        if image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        return np.array(image)
