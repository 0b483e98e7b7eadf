"""What the user knows about their recordings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Listening:
    speakers: int | None = None  # how many voices share one channel
    language: str | None = None  # a code such as "de"; by default it is detected
    transcriber: str | None = None  # another Whisper, by name or folder
