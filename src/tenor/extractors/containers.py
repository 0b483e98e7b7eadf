"""Opening a sound or video file, and finding out what it really holds."""

import os
import stat
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import BufferedReader
from types import SimpleNamespace
from typing import Any

import av

from tenor.system.errors import UnreadableMedia

MAX_FRAME_PIXELS = 8192 * 4320
MAX_HOURS = 48
# Playlists and similar formats are left out, because they make FFmpeg open other files and URLs.
_FORMATS = "mov,matroska,avi,flv,asf,mpeg,mpegts,ogg,wav,w64,mp3,aac,flac,aiff,amr,caf,gif"
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none", "max_pixels": str(MAX_FRAME_PIXELS)}
# A timestamp that steps further back or ahead, in seconds, belongs to another recording that was joined on.
_MOST_BACK, _MOST_AHEAD = 0.5, 3600
_STATE_A_TIME = ("mov", "matroska", "mp3", "flac", "flv")
_SIZE_FIELDS = {b"RIFF": "<4xI", b"FORM": ">4xI", b"RF64": "<20xQ", b"riff": "<16xQ"}  # by a file's first bytes
# A program that writes to a pipe can't go back to its header, so it puts a size of about 2 or 4 GB there.
_PLACEHOLDER_SIZES = (range(0x7E00_0000, 0x8100_0000), range(0xFF00_0000, 0x1_0100_0000))


@dataclass(frozen=True)
class Contents:
    """Measured on the packets. FFmpeg's own length is a guess for raw AAC, headerless MP3 and joined streams."""

    spans: dict[str, tuple[float, float]]  # where "audio" and "video" start and end, in seconds
    channels: int
    can_seek: bool  # not where timestamps jump
    cut_off_from: float | None  # the length that the header states, if the packets fall short of it

    @property
    def seconds(self) -> float:
        return max((end for _, end in self.spans.values()), default=0.0)


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Any failure inside, including a ValueError, becomes the cause of an UnreadableMedia."""
    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, av.FFmpegError):
            cause = f"it is damaged, or not a video or sound file ({cause})"
        raise UnreadableMedia(path, str(cause)) from error


@contextmanager
def open_file(path: str) -> Iterator[BufferedReader]:
    with blaming(path):
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError("it is not a file")
        with open(path, "rb") as file:
            yield file


def file_state(path: str) -> tuple[int, ...]:
    """Changes whenever the file does."""
    with open_file(path) as file:
        status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def open_container(path: str) -> Iterator[Any]:
    with open_file(path) as file, av.open(file, "r", options=_OPTIONS) as container:
        yield container


def main_stream(container: Any, kind: str) -> Any:
    """The track that a player would take: the default one, or else the first. A song's cover is not a video."""
    flags = av.stream.Disposition
    tracks = [stream for stream in getattr(container.streams, kind) if not stream.disposition & flags.attached_pic]
    return min(tracks, key=lambda stream: not stream.disposition & flags.default, default=None)


def origin(container: Any) -> float:
    """The timestamp of the recording's second zero."""
    return (container.start_time or 0) / av.time_base


def packets(container: Any, *streams: Any) -> Iterator[tuple[Any, bool]]:
    """Packets on one clock, each with whether it had to be moved to follow on from the one before."""
    shifts: dict[int, int] = defaultdict(int)
    due: dict[int, int] = {}
    for packet in container.demux(*streams):
        track = packet.stream.index
        if packet.dts is not None:
            step = packet.dts + shifts[track] - due.get(track, packet.dts)
            if not -_MOST_BACK < step * float(packet.time_base) < _MOST_AHEAD:
                shifts[track] -= step
            packet.dts += shifts[track]
            # A picture may stay up long after the next is decoded, so only sound's length says when that is due.
            due[track] = packet.dts + (packet.duration or 0) * (packet.stream.type == "audio")
        if packet.pts is not None:
            packet.pts += shifts[track]
        yield packet, bool(shifts[track])


def contents(path: str) -> Contents:
    return _contents(path, file_state(path))


@lru_cache(maxsize=4096)
def _contents(path: str, _unless_changed: tuple[int, ...]) -> Contents:
    with open_container(path) as container:
        audio, video = main_stream(container, "audio"), main_stream(container, "video")
        kinds = {stream.index: stream.type for stream in (audio, video) if stream is not None}
        has_decoder = audio is not None and audio.codec_context is not None
        channels = audio.codec_context.layout.nb_channels if has_decoder else 0
        zero, last, can_seek = origin(container), 0.0, True
        spans: dict[str, tuple[float, float]] = {}
        for packet, moved in packets(container):
            if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            start = stamp * float(packet.time_base) - zero
            end = start + (packet.duration or 0) * float(packet.time_base)
            last = max(last, end)
            if kind := kinds.get(packet.stream.index):
                earliest, latest = spans.get(kind, (start, end))
                spans[kind], can_seek = (min(earliest, start), max(latest, end)), can_seek and not moved
        if last > MAX_HOURS * 3600:
            raise ValueError(f"it is {last / 3600:,.0f} hours long; the limit is {MAX_HOURS}")
        stated = _stated_by_size(path, last) or _stated_by_time(path, container, last)
    # Some headers count from timestamp zero, and all are a little out.
    falls_short = last + max(zero, 0) < stated - min(0.5 + 0.05 * stated, 5)
    return Contents(spans, channels, can_seek, stated if falls_short else None)


def _stated_by_size(path: str, seconds: float) -> float:
    """The length of a WAV, AVI or AIFF by the size in its header, or zero. FFmpeg fits their length to the file."""
    with open_file(path) as file:
        header, size = file.read(28), os.fstat(file.fileno()).st_size
    if header[:4] not in _SIZE_FIELDS:
        return 0.0
    (stated,) = struct.unpack_from(_SIZE_FIELDS[header[:4]], header)
    return 0.0 if any(stated in sizes for sizes in _PLACEHOLDER_SIZES) else seconds * stated / size


def _stated_by_time(path: str, container: Any, seconds: float) -> float:
    """The length in the header, or zero if there is none that exceeds `seconds`."""
    length = (container.duration or 0) / av.time_base
    if length <= seconds + 0.5 or not container.format.name.startswith(_STATE_A_TIME):
        return 0.0
    if "mp4" in container.format.name:
        return length
    # Without a header FFmpeg guesses from the file's size, and doesn't say so. It can't if it is told no size.
    with open_file(path) as file:
        sizeless: Any = SimpleNamespace(
            read=file.read,
            tell=file.tell,
            seek=lambda to, whence: 0 if whence == os.SEEK_END else file.seek(to, whence),
        )
        with av.open(sizeless, "r", options=_OPTIONS) as again:
            return (again.duration or 0) / av.time_base
