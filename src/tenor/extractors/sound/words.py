"""A transcript as it is kept: words with their times."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tenor.system.errors import some_of
from tenor.system.progress import log
from tenor.system.wording import option

if TYPE_CHECKING:
    from tenor.extractors.decoding import Clip

Doubt = Literal["unsure", "lost"]
_NOTICES = {
    "unsure": "The transcript may be wrong in",
    "lost": "Left out words that the transcriber could not make out, or kept repeating, in",
}


class Word(NamedTuple):
    """With the space before it and the punctuation after. In a script without spaces, it is a few characters."""

    text: str
    first: float  # when its first and last tokens were heard, in seconds of the recording
    last: float


@dataclass(frozen=True)
class Passage:
    """What was heard in one go."""

    words: list[Word]
    language: str
    language_chance: float
    doubt: Doubt | None = None


def text_of(words: Iterable[Word]) -> str | None:
    """Without Whisper's exclamation marks: it puts them on any raised voice, and in writing they read as joy."""
    said = " ".join("".join(word.text for word in words).split())
    return re.sub("!+", ".", re.sub("！+", "。", said.replace("¡", ""))) or None


def words_of(passages: Iterable[Passage]) -> list[Word]:
    return sorted((word for passage in passages for word in passage.words), key=lambda word: word.first)


def to_bytes(passages: list[Passage]) -> np.ndarray:
    """A line each, so that those of several pieces can be laid end to end."""
    return np.frombuffer("".join(f"{json.dumps(vars(passage))}\n" for passage in passages).encode(), np.uint8)


def from_bytes(encoded: np.ndarray) -> list[Passage]:
    lines = map(json.loads, encoded.tobytes().splitlines())
    return [Passage(**line | {"words": [Word(*word) for word in line["words"]]}) for line in lines]


def report_doubts(heard: Collection[tuple[Clip, list[Passage]]]) -> None:
    for doubt, notice in _NOTICES.items():
        clips = [clip for clip, passages in heard if any(passage.doubt == doubt for passage in passages)]
        places = [Path(clip.path).name + f" from {clip.start:g} s" * (clip.end is not None) for clip in clips]
        if places:
            log.warning("%s %s. Try %s or %s.", notice, some_of(places), option("language"), option("transcriber"))
