"""Turning a file's bytes into text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from tenor.system.errors import TenorError
from tenor.system.progress import log
from tenor.system.wording import option

_SAMPLE_BYTES = 1 << 16
# chardet's confidence. Two right sentences in a legacy encoding reach 0.1 to 0.6, and only Unicode comes near 1.
_LIKELY, _CERTAIN = 0.1, 0.75
# A few accents tell Latin code pages apart poorly, and nearly all such files come from Windows.
_WINDOWS_ODDS = 4


def _evidence(path: Path) -> bytes:
    """Only the lines that aren't plain ASCII, which would drown them. UTF-16 can't be cut so, and gives its start."""
    with path.open("rb") as file:
        if b"\0" in file.read(1024):
            file.seek(0)
            return file.read(_SAMPLE_BYTES)
        file.seek(0)
        evidence = b""
        while len(evidence) < _SAMPLE_BYTES and (lines := file.readlines(_SAMPLE_BYTES)):
            evidence += b"".join(line for line in lines if not line.isascii())
        return evidence


def encoding_of(path: Path, origin: str) -> str:
    if not (evidence := _evidence(path)):
        return "utf-8"
    is_latin = not re.search(rb"[\x80-\xff]{3}", evidence)
    guesses = chardet.detect_all(evidence, ignore_threshold=True, prefer_superset=True)

    def weight(guess: chardet.DetectionDict) -> float:
        is_common = is_latin and str(guess["encoding"]).lower().startswith("windows")
        return guess["confidence"] * (_WINDOWS_ODDS if is_common else 1)

    best = guesses[0] if guesses[0]["confidence"] >= _CERTAIN else max(guesses, key=weight)
    name, confidence = best["encoding"] or "utf-8", best["confidence"]
    if confidence >= _CERTAIN:
        return name
    # In Latin script, a wrong guess costs an accent. In any other, it costs every word.
    if confidence < _LIKELY and not is_latin:
        raise TenorError(
            f"{origin} is not UTF-8, and its encoding is in doubt. Name it, as in {option('encoding', name)}."
        )
    log.info(
        "Reading %s as %s. If its letters look wrong, name its encoding with %s.", origin, name, option("encoding")
    )
    return name


@contextmanager
def open_text(path: Path, encoding: str | None, origin: str) -> Iterator[TextIO]:
    """Line endings are left as they are, and a byte-order mark is dropped."""
    name = encoding or encoding_of(path, origin)
    try:
        file = path.open(encoding="utf-8-sig" if codecs.lookup(name).name == "utf-8" else name, newline="")
    except LookupError as error:
        raise TenorError(f"There is no text encoding '{name}'. Some are utf-8, cp1251, big5 and gb18030.") from error
    try:
        with file:
            yield file
    except UnicodeError as error:
        raise TenorError(f"{origin} is not {name} throughout. Name its encoding with {option('encoding')}.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    with open_text(path, encoding, str(path)) as file:
        return re.sub(r"\r\n?", "\n", file.read())
