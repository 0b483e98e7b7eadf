"""WebVTT and SRT, as Zoom, Teams and YouTube write them, turned into turns."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from tenor.system.errors import TenorError

SUBTITLES = (".vtt", ".srt")

_TIME = r"((?:\d+:)?\d+:\d+(?:[.,]\d+)?)"
_TIMING = re.compile(rf"^[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}.*\n?", re.MULTILINE)
_CUE_NAME = re.compile(rf"(?m)(?:(?<=\n\n)(?!.*-->).+|^[ \t]*\d+[ \t]*)\n(?=[ \t]*{_TIME}[ \t]*-->)")
_NOTE = re.compile(r"(?<=\n\n)(NOTE|STYLE|REGION)(?=\s).*(\n.+)*")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
_MARKUP = re.compile(r"</?[a-zA-Z][^>]*>|<[\d:.]+>|\{\\[^}]*\}")
_NAME = re.compile(r"(?:>>|-)?\s*(?:\[([^\]:]{1,60})\]:|([^\W\d][^:：!?\"\[]{0,59})(?::\s|：|:$))\s*")
_NEW_VOICE = re.compile(r"(>>|-)\s*(?=\D)")
_SOUND = re.compile(r"\[[^\]]*\]|[♪♫]+")
_SENTENCE_END = re.compile(r"[.!?…。！？؟।][\"'”’»)]*$")
# A caption is cut to fit the screen. Its sentence runs on into the next unless there is a pause, or it grows long.
_PAUSE, _LONGEST = 1.0, 15.0


@dataclass(frozen=True)
class Turn:
    speaker: str | None
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class _Cue:
    start: float
    end: float
    lines: list[str]


def _seconds(clock: str) -> float:
    return round(sum(float(part) * 60**n for n, part in enumerate(reversed(clock.replace(",", ".").split(":")))), 3)


def _cues(content: str) -> Iterator[_Cue]:
    content = _NOTE.sub("", re.sub(r"\r\n?", "\n", content))
    _, *parts = _TIMING.split(_CUE_NAME.sub("", content))
    for start, end, lines in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        yield _Cue(_seconds(start), _seconds(end), [line.strip() for line in lines.split("\n") if _words(line)])


def _words(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", line)).split())


def _repeated(earlier: _Cue, cue: _Cue) -> int:
    """How many of a cue's first lines were the last of the one before."""
    old, new = ([_words(line) for line in lines] for lines in (earlier.lines, cue.lines))
    counts = (count for count in range(len(new), 0, -1) if old[-count:] == new[:count])
    return next(counts, 0) if cue.start - earlier.end < _PAUSE else 0


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """Rolling captions show each line again above the next. In other captions, a repeat was really said twice."""
    repeats = [_repeated(*pair) for pair in pairwise([_Cue(0, 0, []), *cues])]
    if not any(0 < count < len(cue.lines) for cue, count in zip(cues, repeats, strict=True)):
        repeats = [count * (cue.end - cue.start < 0.05) for cue, count in zip(cues, repeats, strict=True)]
    return [replace(cue, lines=cue.lines[count:]) for cue, count in zip(cues, repeats, strict=True)]


def _prefix(line: str) -> tuple[str | None, str]:
    found = _NAME.match(line)
    name = found and (found[1] or found[2]).strip()
    return (name, line[found.end() :]) if found and name and len(name.split()) <= 6 else (None, line)


def _speakers(cues: list[_Cue]) -> set[str]:
    """The "Name:" prefixes. A colon is also just a colon, so they must be the file's habit, or look like names."""
    if any(_VOICE.search(line) for cue in cues for line in cue.lines):
        return set()
    spoken = [[_prefix(_words(line))[0] for line in cue.lines] for cue in cues if cue.lines]
    openers = [names[0] for names in spoken if names[0]]
    counts = Counter(name for names in spoken for name in names if name)
    likely = {name for name in counts if all(not word[0].islower() for word in name.split())}
    if len(openers) > len(spoken) / 2:
        return {*openers, *likely}
    return likely if sum(counts[name] for name in likely) > 1 else set()


def _pieces(cues: list[_Cue]) -> Iterator[tuple[Turn, bool]]:
    """What one voice says in one cue, and whether it is marked as a new voice."""
    names, speaker = _speakers(cues), None
    for cue in cues:
        pieces: list[tuple[str | None, str, bool]] = []
        for line in filter(_words, re.split(r"\n|(?=<v[\s.])", "\n".join(cue.lines))):
            words, voice = _words(line), _VOICE.search(line)
            name, rest = _prefix(words)
            change = _NEW_VOICE.match(words)
            if voice:
                speaker = html.unescape(voice[1]).strip() or None
            elif name in names:
                speaker, words = name, rest
            elif change:
                speaker, words = None, words[change.end() :]
            elif not pieces and not names:
                speaker = None  # a voice tag ends with its cue, while a prefix holds until the next
            words = " ".join(_SOUND.sub("", words).split())
            if pieces and pieces[-1][0] == speaker and not change:
                pieces[-1] = (speaker, f"{pieces[-1][1]} {words}".strip(), pieces[-1][2])
            else:
                pieces.append((speaker, words, bool(change)))
        for who, words, is_new in pieces:
            if words:
                yield Turn(who, cue.start, max(cue.end, cue.start + 0.01), words), is_new


def turns(content: str, origin: str) -> list[Turn]:
    """In order of time. Where people talk over each other, each one's sentence stays whole."""
    joined: list[Turn] = []
    latest: dict[str | None, int] = {}
    for piece, is_new in _pieces(_unrolled(sorted(_cues(content), key=lambda cue: cue.start))):
        last = joined[latest[piece.speaker]] if piece.speaker in latest and not is_new else None
        is_near = last and piece.start - last.end < _PAUSE and piece.end - last.start <= _LONGEST
        if last and is_near and not _SENTENCE_END.search(last.text):
            joined[latest[piece.speaker]] = replace(
                last, end=max(last.end, piece.end), text=f"{last.text} {piece.text}"
            )
        else:
            latest[piece.speaker] = len(joined)
            joined.append(piece)
    if not joined:
        raise TenorError(f"{origin} holds no subtitles: lines of words under times such as 00:01.000 --> 00:04.000.")
    return joined


def as_rows(contents: Mapping[str, str]) -> list[dict[str, Any]]:
    """A row per turn, from each file's content by its name. A file is a thread."""
    return [{"thread": name, **asdict(turn)} for name, content in contents.items() for turn in turns(content, name)]


def subtitles_by_name(folder: Path) -> dict[str, Path]:
    """By the stem of their recording: talk.vtt or talk.srt, or else the only one such as talk.en.vtt."""
    files = sorted(path for suffix in ("[sS][rR][tT]", "[vV][tT][tT]") for path in folder.glob(f"*.{suffix}"))
    stems = {path: re.sub(r"\.([a-z]{2,3}(-\w+)?|transcript)$", "", path.stem) for path in files}
    counts = Counter(stems.values())
    return {stem: path for path, stem in stems.items() if counts[stem] == 1} | {path.stem: path for path in files}
