"""Decoding sound and pictures, streamed so that memory doesn't grow with a file's length."""

import hashlib
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from typing import Any

import av
import numpy as np
import pi_heif
from PIL import Image, ImageOps

from tenor.extractors import containers
from tenor.system.threads import without_warnings

SAMPLE_RATE = 16_000
MAX_PICTURE_PIXELS = 120_000_000
# Raise it whenever some file comes to be read differently, so that the cache forgets what was made from files.
_READING = 3
LONGEST_SIDE = 960
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
_TIFF_SAMPLE_FORMAT, _UNSIGNED = 339, (1,)
_TOLERATED_BAD_PACKETS = 3
_SHORTEST_GAP = 0.1  # seconds; timestamps jitter by less

pi_heif.register_heif_opener()


@dataclass(frozen=True)
class Clip:
    path: str
    start: float = 0.0
    end: float | None = None
    half: str | None = None  # "left" or "right", where two speakers share the picture
    still: bool = False
    channel: int | None = None  # the only one to hear, where each party has its own
    lone_face: bool = False  # use a face only if no other is in view

    def between(self, start: float, end: float) -> Clip:
        return replace(self, start=start, end=end)

    def identity(self) -> tuple[object, ...]:
        """Depends on the file's content, and not on its name."""
        return (_READING, _content_hash(self.path, containers.file_state(self.path)), *astuple(self)[1:])


@lru_cache(maxsize=4096)
def _content_hash(path: str, _unless_changed: tuple[int, ...]) -> str:
    with containers.open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def duration(path: str) -> float:
    return containers.contents(path).seconds


def stream_of(container: Any, kind: str, clip: Clip) -> Any:
    """The stream to decode, if there is one. A clip that the file doesn't hold is an error."""
    contents = containers.contents(clip.path)
    if contents.cut_off_from and (clip.end is None or clip.end > contents.seconds):
        raise ValueError(f"it is cut off at {contents.seconds:.1f} s of {contents.cut_off_from:.1f} s")
    if clip.start and clip.start >= contents.seconds:
        raise ValueError(f"start is {clip.start:g} s, but the file ends at {contents.seconds:.1f} s")
    stream = containers.main_stream(container, kind)
    if stream is not None and stream.codec_context is None:
        raise ValueError(f"its {kind} codec is not supported")
    return stream


def decoded(container: Any, stream: Any, clip: Clip) -> Iterator[tuple[float, Any]]:
    """Frames with their times, from a little before the clip's start to its end."""
    contents, origin = containers.contents(clip.path), containers.origin(container)
    first, last = contents.spans.get(stream.type, (0.0, 0.0))
    if clip.start > max(last, 0) + _SHORTEST_GAP and stream.type == "audio":
        return
    # Transport streams seek to a byte and not to a key frame, so they need a longer run-up.
    run_up = 10 if container.format.name in ("mpegts", "mpeg") else 0.2 * (stream.type == "audio")
    skip_to = min(clip.start, last) - run_up
    if clip.start > 1 and skip_to > first and contents.can_seek:
        container.seek(int((origin + skip_to) / float(stream.time_base)), stream=stream)
    time, bad, good = 0.0, 0, 0
    for packet, _ in containers.packets(container, stream):
        if not contents.can_seek and packet.pts and packet.pts * float(stream.time_base) - origin < skip_to - 10:
            continue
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


def channels(clip: Clip, rate: int = SAMPLE_RATE) -> Iterator[np.ndarray]:
    """The clip's sound as float32 chunks (channels, samples); nothing if it has none.

    A sample's position is its time: where sound starts late, or its timestamps have a gap, there is silence.
    """
    start, end = round(clip.start * rate), None if clip.end is None else round(clip.end * rate)
    with containers.open_container(clip.path) as container:
        stream = stream_of(container, "audio", clip)
        if stream is None:
            return
        position = None
        for time, samples in _resampled(decoded(container, stream, clip), stream.codec_context.layout, rate):
            samples = samples if clip.channel is None else samples[clip.channel : clip.channel + 1]
            if time is not None:
                silent_from, position = start if position is None else max(position, start), round(time * rate)
                if position - silent_from > _SHORTEST_GAP * rate:
                    for at in range(silent_from, position, rate):
                        yield np.zeros((len(samples), min(rate, position - at)), np.float32)
            assert position is not None
            wanted = slice(max(start - position, 0), None if end is None else max(end - position, 0))
            position += samples.shape[1]
            yield np.nan_to_num(samples[:, wanted], posinf=0, neginf=0)


def _resampled(frames: Iterator[tuple[float, Any]], layout: Any, rate: int) -> Iterator[tuple[float | None, Any]]:
    """Chunks (channels, samples). The first one has its time, and so has the first after each gap."""
    resampler: Any = None
    form, due, resumed = None, -np.inf, None

    def chunks(frame: Any) -> Iterator[tuple[float | None, np.ndarray]]:
        nonlocal resumed
        for chunk in [] if resampler is None else resampler.resample(frame):
            yield resumed, chunk.to_ndarray().reshape(chunk.samples, -1).T
            resumed = None

    for time, frame in frames:
        is_late, new_form = time > due + _SHORTEST_GAP, (frame.format.name, frame.layout.name, frame.sample_rate)
        # A broadcast may change its channels or rate midway, and a resampler is built for one form.
        if is_late or new_form != form:
            yield from chunks(None)
            resampler, form = av.AudioResampler("flt", layout, rate, frame_size=rate // 2), new_form
        if is_late:
            resumed = due = time
        due += frame.samples / frame.sample_rate
        frame.pts = None
        yield from chunks(frame)
    yield from chunks(None)


def mixed_down(samples: np.ndarray) -> np.ndarray:
    """(channels, samples) to one channel of like power. A channel in opposite phase is turned over."""
    total = samples[0]
    for channel in samples[1:]:
        opposed = total @ channel < -0.3 * np.linalg.norm(total) * np.linalg.norm(channel)
        total = total - channel if opposed else total + channel
    return total / np.float32(np.sqrt(len(samples)))


def sound(clip: Clip, rate: int = SAMPLE_RATE) -> Iterator[np.ndarray]:
    """The clip's sound as mono chunks."""
    return map(mixed_down, channels(clip, rate))


def picture(path: str) -> np.ndarray:
    """An upright RGB picture, with anything transparent laid on white."""
    too_large = f"it has over {MAX_PICTURE_PIXELS:,} pixels, which is the limit"
    with containers.open_file(path) as file, without_warnings():
        try:
            image: Any = Image.open(file, formats=_PICTURE_FORMATS)
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise ValueError(too_large)
            image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))
            is_unsigned = image.format == "TIFF" and image.tag_v2.get(_TIFF_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED
            image = ImageOps.exif_transpose(image)
        except Image.DecompressionBombError:
            raise ValueError(too_large) from None
        except Image.UnidentifiedImageError, SyntaxError, EOFError, RuntimeError:
            raise ValueError(f"it is damaged, or not one of {', '.join(_PICTURE_FORMATS)}") from None
        if image.mode.startswith(("I", "F")):
            levels = np.asarray(image)
            image = _in_eight_bits(levels.view(np.uint32) if image.mode == "I" and is_unsigned else levels)
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        if image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        return np.array(image)


def _in_eight_bits(levels: np.ndarray) -> Image.Image:
    """Deep pictures don't say what is white: it may be 1, 255, 4,095 or far more. So their brightest pixel is."""
    levels = np.nan_to_num(levels.astype(np.float32), copy=False, posinf=0, neginf=0)
    levels -= min(levels.min(), 0)
    levels *= 255 / (levels.max() or 1)
    return Image.fromarray(levels.round().astype(np.uint8))
