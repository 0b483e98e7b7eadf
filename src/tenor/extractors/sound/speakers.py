"""Telling a known number of voices apart in one channel: voiceprints of short windows, clustered, then smoothed."""

from collections.abc import Iterator

import numpy as np
import torch

from tenor.extractors import decoding
from tenor.extractors.decoding import Clip
from tenor.extractors.sound import speech
from tenor.extractors.sound.speech import FRAME, FRAME_RATE, SPEECH
from tenor.extractors.sound.voiceprints import voiceprints

# In frames of 32 ms.
_WINDOW, _HOP, _SHORTEST_WINDOW, _SHORTEST_PAUSE, _BLOCK = 48, 12, 6, 6, 1024
_LAG, _REACH = 4, 12
_PULL = 0.01  # of a change towards its likeliest place, as a chance of speech per frame
_MOST_CLUSTERED, _STARTS, _ROUNDS = 2000, 10, 10  # windows; starts per speaker; rounds from each start
_FREE_DIMENSIONS = 16  # about how many of a voiceprint's values vary independently
_CENTRING = 0.5  # all of the mean would take most of a dominant speaker with it
# What a change of speaker costs, in cosine similarity times seconds.
_CHANGE_IN_SPEECH, _CHANGE_AT_PAUSE = 0.05, 0.01


def _phrases(chances: np.ndarray) -> np.ndarray:
    """(phrases, 2): the frames at which speech starts after a pause, and stops before one."""
    spoken = chances > SPEECH
    for start, stop in speech.runs(~spoken):
        spoken[start:stop] = stop - start < _SHORTEST_PAUSE
    phrases = speech.runs(spoken)
    return phrases[phrases[:, 1] - phrases[:, 0] >= _SHORTEST_WINDOW]


def _windows(phrases: np.ndarray) -> np.ndarray:
    """(windows, 2), in order. None spans a pause, where the speaker is likeliest to change."""
    windows = []
    for start, stop in phrases:
        # Lengths come in few sizes, so that windows can be encoded together.
        length = min((stop - start) // _SHORTEST_WINDOW * _SHORTEST_WINDOW, _WINDOW)
        count = 1 + round((stop - start - length) / _HOP)
        windows += [(first, first + length) for first in np.linspace(start, stop - length, count).round()]
    return np.array(windows, int).reshape(-1, 2)


def _sounds(clip: Clip, windows: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The windows' samples, a block of the recording at a time."""
    held = np.zeros(0, np.float32)
    for index, block in enumerate(speech.blocks(decoding.channels(clip), _BLOCK * FRAME)):
        mono = speech.speech_mix(block)
        held = np.concatenate([held[-_WINDOW * FRAME :], np.pad(mono, (0, _BLOCK * FRAME - len(mono)))])
        first = (index + 1) * _BLOCK - len(held) // FRAME
        ending_here = windows[(windows[:, 1] - 1) // _BLOCK == index] - first
        yield [held[start * FRAME : stop * FRAME] for start, stop in ending_here]


def _cluster_centres(points: np.ndarray, count: int) -> np.ndarray:
    """Spherical k-means: the likeliest result of several starts."""
    random = np.random.default_rng(0)
    points = points[np.linspace(0, len(points) - 1, min(len(points), _MOST_CLUSTERED)).astype(int)]

    def attempt() -> np.ndarray:
        centres = random.choice(points, count, replace=False)
        for _ in range(_ROUNDS):
            centres = _centres(points, (points @ centres.T).argmax(1), count)
        return centres

    def likelihood(centres: np.ndarray) -> float:
        """As a mixture of Gaussians of one width. By tightness alone, one who talks most would be split in two."""
        similarity = points @ centres.T
        shares = np.unique(similarity.argmax(1), return_counts=True)[1] / len(points)
        return shares @ np.log(shares) - _FREE_DIMENSIONS / 2 * np.log(max(1 - similarity.max(1).mean(), 1e-6))

    return max((attempt() for _ in range(_STARTS * count)), key=likelihood)


def _centres(points: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    return _unit(np.eye(count, dtype=np.float32)[clusters].T @ points)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def likeliest_path(scores: np.ndarray, change_costs: np.ndarray) -> np.ndarray:
    """Viterbi: a column for each row of `scores`, with the highest total less the cost of each change."""
    totals = scores.copy()
    for step in range(1, len(scores)):
        totals[step] += np.maximum(totals[step - 1], totals[step - 1].max() - change_costs[step])
    path = totals.argmax(1)
    for step in reversed(range(1, len(scores))):
        if totals[step - 1, path[step]] >= totals[step - 1].max() - change_costs[step]:
            path[step - 1] = path[step]
    return path


def _speaker_of_windows(prints: np.ndarray, windows: np.ndarray, count: int) -> np.ndarray:
    if len(prints) <= count:
        return np.arange(len(prints))
    # Roots keep a voiceprint's few large values from deciding alone. The mean is the room's and the microphone's.
    points = _unit(np.sqrt(prints))
    points = _unit(points - _CENTRING * points.mean(0))
    follows_pause = np.append(True, windows[1:, 0] >= windows[:-1, 1])
    costs = np.where(follows_pause, _CHANGE_AT_PAUSE, _CHANGE_IN_SPEECH) * FRAME_RATE / _HOP
    first_guess = likeliest_path(points @ _cluster_centres(points, count).T, costs)
    return likeliest_path(points @ _centres(points, first_guess, count).T, costs)


def _border(chances: np.ndarray, before: np.ndarray, after: np.ndarray) -> int:
    """Where the speaker changes between two windows: in the pause that parts them, or else where speech dips."""
    middle = (before[1] + after[0]) // 2
    if after[0] >= before[1]:
        return middle
    # A voiceprint says most about its window's end.
    nearby = np.arange(middle + _LAG - _REACH, min(middle + _LAG + _REACH, after[1]))
    return nearby[np.argmin(chances[nearby] + _PULL * np.abs(nearby - middle - _LAG))]


def speaker_chances(clip: Clip, chances: np.ndarray, count: int, device: torch.device) -> list[np.ndarray]:
    """The chances of speech, shared out among at most `count` voices, in the order in which they first speak."""
    windows = _windows(_phrases(chances))
    if not len(windows):
        return [chances]
    prints = np.concatenate([voiceprints(sounds, device) for sounds in _sounds(clip, windows)])
    speakers = _speaker_of_windows(prints, windows, count)
    changes = np.flatnonzero(np.diff(speakers))
    borders = np.sort([_border(chances, *windows[index : index + 2]) for index in changes])
    of_frames = speakers[[0, *changes + 1]][np.searchsorted(borders, np.arange(len(chances)), "right")]
    return [chances * (of_frames == speaker) for speaker in dict.fromkeys(speakers)]
