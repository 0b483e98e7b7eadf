"""Who speaks when, and the turns that follow from it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from tenor.extractors import decoding
from tenor.extractors.decoding import Clip
from tenor.extractors.sound import parties, speech
from tenor.extractors.sound.speech import FRAME, FRAME_RATE, LEAST_SPEECH, MARGIN, SPEECH

_BLOCK = 960 * FRAME
_EVERY_CHANNEL = -1
# In seconds. A turn outlasts a pause of its speaker's, unless that is long or somebody else speaks in it.
_LONGEST_PAUSE, _BREATH = 2.0, 0.25


@dataclass(frozen=True)
class Turn:
    clip: Clip
    speaker: str | None
    chances: np.ndarray  # of its speaker's speech, from the clip's start


def who_speaks(clip: Clip, count: int | None, device: torch.device) -> np.ndarray:
    """A record per speaker, of their `channel` and their `chances` of speech in each frame.

    Without a `count`, a recording has one speaker unless it has a party per channel.
    """
    chances, levels = _measure(clip)
    by_channel = parties.party_chances(chances, levels)
    if len(by_channel) > 1 and count in (None, len(by_channel)):
        found = list(by_channel.items())
    elif count in (None, 1):
        found = [(_EVERY_CHANNEL, chances.max(0))]
    else:
        from tenor.extractors.sound.speakers import speaker_chances

        found = [(_EVERY_CHANNEL, own) for own in speaker_chances(clip, chances.max(0), count, device)]
    return np.array(found, [("channel", np.int16), ("chances", np.float16, chances.shape[1:])])


def _measure(clip: Clip) -> tuple[np.ndarray, np.ndarray]:
    """The chance of speech and the loudness, each (channels, frames)."""
    chances, levels = [], []
    for block in speech.blocks(decoding.channels(clip), _BLOCK):
        chances.append(_chances(block))
        levels.append(parties.frame_levels(block))
    return (np.hstack(chances), np.hstack(levels)) if chances else (np.zeros((1, 0)), np.zeros((1, 0)))


def _chances(channels: np.ndarray) -> np.ndarray:
    """Copies share one run of the detector."""
    if not speech.are_copies(channels):
        return speech.chances_by_channel(channels)
    return speech.chances_by_channel(decoding.mixed_down(channels)[None]).repeat(len(channels), 0)


def identify(speakers: np.ndarray, index: int) -> tuple[str | None, int | None]:
    """The name and the channel of one of `who_speaks`'s records. A lone speaker needs neither."""
    if (channel := int(speakers["channel"][index])) != _EVERY_CHANNEL:
        return f"channel {channel + 1}", channel
    return f"speaker {index + 1}" if len(speakers) > 1 else None, None


def speech_between(speakers: np.ndarray, start: float, end: float | None) -> np.ndarray:
    """How many frames each of them speaks for."""
    frames = slice(round(start * FRAME_RATE), None if end is None else round(end * FRAME_RATE))
    return (speakers["chances"][:, frames] > SPEECH).sum(1)


def _spans(own: np.ndarray, others: np.ndarray) -> list[tuple[float, float]]:
    """One speaker's turns in seconds, from masks of speech. Each has a margin, up to halfway to the others' speech."""
    spoken = speech.runs(own)
    joined = own.copy()
    for (_, stop), (start, _) in pairwise(spoken):
        pause, interrupted = (start - stop) / FRAME_RATE, others[stop:start].sum() >= LEAST_SPEECH * FRAME_RATE
        joined[stop:start] = pause <= (_BREATH if interrupted else _LONGEST_PAUSE)
    reach = round(2 * MARGIN * FRAME_RATE)

    def margin(outwards: np.ndarray) -> float:
        return np.append(outwards[:reach], True).argmax() / 2 if outwards[:reach].any() else reach / 2

    anyone = joined | others
    return [
        ((start - margin(anyone[:start][::-1])) / FRAME_RATE, (stop + margin(anyone[stop:])) / FRAME_RATE)
        for start, stop in speech.runs(joined)
        if own[start:stop].sum() >= LEAST_SPEECH * FRAME_RATE
    ]


def _with_silences(spans: list[tuple[float, float]], seconds: float, has_picture: bool) -> list[tuple[float, float]]:
    """A lone speaker's turns reach the recording's ends if those are near. Between them, there may be a face."""
    edges = [edge for span in spans for edge in span]
    if edges and edges[0] < _LONGEST_PAUSE:
        edges[0] = 0.0
    if edges and edges[-1] > seconds - _LONGEST_PAUSE:
        edges[-1] = seconds
    between = [(start, end) for start, end in pairwise([0.0, *edges, seconds])]
    return [(start, end) for start, end in (between if has_picture else between[1::2]) if end > start]


def turns(clip: Clip, speakers: np.ndarray, seconds: float, has_picture: bool) -> list[Turn]:
    """The turns in a clip of so many seconds, in the order of their starts."""
    spoken, found = speakers["chances"] > SPEECH, []
    for index, chances in enumerate(speakers["chances"].astype(np.float32)):
        name, channel = identify(speakers, index)
        spans = _spans(spoken[index], spoken.sum(0) > spoken[index])
        for start, end in spans if name else _with_silences(spans, seconds, has_picture):
            start, end = max(start, 0), min(end, seconds)
            part = Clip(clip.path, round(clip.start + start, 2), round(clip.start + end, 2), channel=channel)
            found.append(Turn(part, name, chances[round(start * FRAME_RATE) : round(end * FRAME_RATE)]))
    return sorted(found, key=lambda turn: turn.clip.start)
