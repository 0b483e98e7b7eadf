"""Finding speech with Silero VAD, and cutting long recordings at its pauses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from tenor.extractors import decoding
from tenor.extractors.decoding import SAMPLE_RATE, Clip
from tenor.system.device import without_weights

LONGEST_CLIP = 30.0
FRAME, _CONTEXT = 512, 64
FRAME_RATE = SAMPLE_RATE / FRAME
SPEECH = 0.5  # the chance above which a frame counts as speech
LEAST_SPEECH, MARGIN = 0.15, 0.3  # seconds
_PAUSE_WINDOW = np.hanning(25)
_MOST_DIFFERENCE = 1e-3  # of their power, between channels that are copies


@cache
def _detector() -> tuple[dict[str, Tensor], torch.nn.LSTM]:
    # Only the package's weights are used: importing it would limit PyTorch to one thread.
    weights = load_file(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")))
    with without_weights():
        lstm = torch.nn.LSTM(128, 128)
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    lstm.load_state_dict({f"{name}_l0": weights[f"lstm_cell.{name}"] for name in names}, assign=True)
    return weights, lstm


def blocks(chunks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same sound in blocks of `size` samples, and a shorter last one. Time is the last axis."""
    pending: list[np.ndarray] = []
    held = 0
    for chunk in chunks:
        pending.append(chunk)
        held += chunk.shape[-1]
        while held >= size:
            block, rest = np.split(np.concatenate(pending, -1), [size], -1)
            yield block
            pending, held = [rest], held - size
    if held:
        yield np.concatenate(pending, -1)


def levelled(samples: np.ndarray) -> np.ndarray:
    """At one loudness. The gain is capped, so that a silent room is not raised to a roar."""
    return samples * np.float32(0.5 / max(np.quantile(np.abs(samples), 0.999), 0.005))


@torch.inference_mode()
def speech_chances(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """The chance of speech in each 32 ms frame."""
    weights, lstm = _detector()
    chances, state, context = [np.zeros(0, np.float32)], None, torch.zeros(_CONTEXT)
    for block in blocks(chunks, 512 * FRAME):
        samples = torch.cat([context, F.pad(torch.from_numpy(block), (0, -len(block) % FRAME))])
        context = samples[-_CONTEXT:]
        windows = F.pad(samples.unfold(0, _CONTEXT + FRAME, FRAME), (0, _CONTEXT), mode="reflect")
        states = torch.hypot(*F.conv1d(windows[:, None], weights["stft_conv.weight"], stride=128).chunk(2, 1))
        for layer, stride in enumerate((1, 2, 2, 1), 1):
            states = F.conv1d(states, weights[f"conv{layer}.weight"], weights[f"conv{layer}.bias"], stride, 1).relu()
        states, state = lstm(states[:, :, 0], state)
        logits = F.linear(states.relu(), weights["final_conv.weight"][:, :, 0], weights["final_conv.bias"])
        chances.append(logits[:, 0].sigmoid().numpy())
    return np.concatenate(chances)


def are_copies(channels: np.ndarray) -> bool:
    """Whether (channels, samples) hold one sound, whatever its loudness and phase in each."""
    powers = np.linalg.eigvalsh(channels @ channels.T)
    return bool(powers[:-1].sum() <= _MOST_DIFFERENCE * powers[-1])


def chances_by_channel(channels: np.ndarray) -> np.ndarray:
    """(channels, frames) for a block of (channels, samples). Each channel is heard at one loudness."""
    silence = np.zeros(-(-channels.shape[1] // FRAME), np.float32)
    return np.stack([speech_chances([levelled(samples)]) if samples.any() else silence for samples in channels])


def speech_mix(channels: np.ndarray) -> np.ndarray:
    """One channel, from those that hold speech: music or noise on the others would drown it."""
    if not are_copies(channels) and (spoken := _holds_speech(chances_by_channel(channels))).any():
        channels = channels[spoken]
    return decoding.mixed_down(channels)


def _holds_speech(chances: np.ndarray) -> np.ndarray:
    return (chances > SPEECH).sum(-1) >= LEAST_SPEECH * FRAME_RATE


def runs(mask: np.ndarray) -> np.ndarray:
    """(runs, 2): where each run of True starts and stops."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def clearest_pause(chances: np.ndarray, first: int, last: int) -> int:
    """The frame from `first` up to `last` with the least speech around it."""
    # A wide window prefers the long pauses between sentences to the short ones between words.
    reach = len(_PAUSE_WINDOW) // 2
    around = np.take(chances, np.arange(first - reach, last + reach), mode="clip")
    pause = np.convolve(1 - around, _PAUSE_WINDOW, "valid").round(1)
    best = np.flatnonzero(pause == pause.max())
    return first + int(best[len(best) // 2])


def cut_at_pauses(chances: np.ndarray, seconds: float, shortest: float = 4.0, longest: float = 15.0) -> list[float]:
    """Times from 0 to `seconds` that part a recording at its clearest pauses."""
    chances = np.pad(chances, (0, max(round(seconds * FRAME_RATE) - len(chances), 0)))
    cuts = [0.0]
    while seconds - cuts[-1] > longest:
        latest = min(cuts[-1] + longest, seconds - shortest)
        first, last = (int(time * FRAME_RATE) for time in (cuts[-1] + shortest, latest))
        cuts.append(round(clearest_pause(chances, first, last) / FRAME_RATE, 2))
    return [*cuts, seconds]


def seconds_in(clip: Clip) -> float:
    return min(decoding.duration(clip.path), clip.end or np.inf) - clip.start


def segments(clip: Clip) -> list[Clip]:
    """The clip itself, or, if it is long, consecutive parts that cover it."""
    if (seconds := seconds_in(clip)) <= LONGEST_CLIP:
        return [clip]
    cuts = [round(clip.start + cut, 2) for cut in cut_at_pauses(speech_chances(decoding.sound(clip)), seconds)]
    return [clip.between(start, end) for start, end in pairwise(cuts)]


@dataclass(frozen=True)
class Utterance:
    start: float  # in its recording, in seconds
    samples: np.ndarray
    chances: np.ndarray

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def part(self, first: int, last: int) -> Utterance:
        """From one frame up to another."""
        start = self.start + first / FRAME_RATE
        return Utterance(start, self.samples[first * FRAME : last * FRAME], self.chances[first:last])


def utterances(clip: Clip) -> Iterator[Utterance]:
    """The clip's speech in pieces of at most 30 s, at one loudness. Silence, noise and music give nothing."""
    for segment in segments(clip):
        for index, block in enumerate(blocks(decoding.channels(segment), int(LONGEST_CLIP * SAMPLE_RATE))):
            samples = levelled(speech_mix(block))
            if _holds_speech(chances := speech_chances([samples])):
                spoken, margin = np.flatnonzero(chances > SPEECH), int(MARGIN * SAMPLE_RATE)
                first, last = max(spoken[0] * FRAME - margin, 0), (spoken[-1] + 1) * FRAME + margin
                start = segment.start + index * LONGEST_CLIP + first / SAMPLE_RATE
                yield Utterance(start, samples[first:last], chances[first // FRAME : last // FRAME])
