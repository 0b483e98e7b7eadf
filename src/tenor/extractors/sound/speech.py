"""Finding speech with Silero VAD, and cutting long recordings at its pauses."""

from collections.abc import Iterable, Iterator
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

LONGEST_CLIP = 30.0
_FRAME, _CONTEXT = 512, 64
_FRAMES_PER_SECOND = SAMPLE_RATE / _FRAME
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 4.0, 15.0
_LEAST_SPEECH, _MARGIN = 0.15, 0.3


@cache
def _detector() -> tuple[dict[str, Tensor], torch.nn.LSTM]:
    # Only the package's weights are used: importing it would limit PyTorch to one thread.
    weights = load_file(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")))
    lstm = torch.nn.LSTM(128, 128, device="meta")
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    lstm.load_state_dict({f"{name}_l0": weights[f"lstm_cell.{name}"] for name in names}, assign=True)
    return weights, lstm


def _blocks(chunks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    pending = np.zeros(0, np.float32)
    for chunk in chunks:
        pending = np.concatenate([pending, chunk])
        while len(pending) >= size:
            yield pending[:size]
            pending = pending[size:]
    if len(pending):
        yield pending


@torch.inference_mode()
def speech_chances(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """The chance of speech in each 32 ms frame."""
    weights, lstm = _detector()
    chances, state, context = [np.zeros(0, np.float32)], None, torch.zeros(_CONTEXT)
    for block in _blocks(chunks, 512 * _FRAME):
        samples = torch.cat([context, F.pad(torch.from_numpy(block), (0, -len(block) % _FRAME))])
        context = samples[-_CONTEXT:]
        windows = F.pad(samples.unfold(0, _CONTEXT + _FRAME, _FRAME), (0, _CONTEXT), mode="reflect")
        states = torch.hypot(*F.conv1d(windows[:, None], weights["stft_conv.weight"], stride=128).chunk(2, 1))
        for layer, stride in enumerate((1, 2, 2, 1), 1):
            states = F.conv1d(states, weights[f"conv{layer}.weight"], weights[f"conv{layer}.bias"], stride, 1).relu()
        states, state = lstm(states[:, :, 0], state)
        logits = F.linear(states.relu(), weights["final_conv.weight"][:, :, 0], weights["final_conv.bias"])
        chances.append(logits[:, 0].sigmoid().numpy())
    return np.concatenate(chances)


def cut_at_pauses(chances: np.ndarray, seconds: float) -> list[float]:
    """Times from 0 to `seconds` that part a recording at its clearest pauses."""
    quiet = 1 - np.pad(chances, (0, max(round(seconds * _FRAMES_PER_SECOND) - len(chances), 0)))
    # A wide window prefers the long pauses between sentences to the short ones between words.
    pause = np.convolve(quiet, np.hanning(25), "same").round(1)
    cuts = [0.0]
    while seconds - cuts[-1] > _LONGEST_SEGMENT:
        latest = min(cuts[-1] + _LONGEST_SEGMENT, seconds - _SHORTEST_SEGMENT)
        first, last = (int(time * _FRAMES_PER_SECOND) for time in (cuts[-1] + _SHORTEST_SEGMENT, latest))
        best = first + np.flatnonzero(pause[first:last] == pause[first:last].max())
        cuts.append(round(float(best[len(best) // 2]) / _FRAMES_PER_SECOND, 2))
    return [*cuts, seconds]


def segments(clip: Clip) -> list[Clip]:
    """The clip itself, or, if it is a long recording, consecutive parts that cover it."""
    if clip.end is not None and clip.end - clip.start <= LONGEST_CLIP:
        return [clip]
    seconds = min(decoding.duration(clip.path), clip.end or np.inf) - clip.start
    if seconds <= LONGEST_CLIP:
        return [clip]
    cuts = [round(clip.start + cut, 2) for cut in cut_at_pauses(speech_chances(decoding.sound(clip)), seconds)]
    return [clip.between(start, end) for start, end in pairwise(cuts)]


def utterances(clip: Clip) -> Iterator[np.ndarray]:
    """The clip's speech in pieces of at most 30 s, at one loudness. Silence, noise and music give nothing."""
    for segment in segments(clip):
        for samples in _blocks(decoding.sound(segment), int(LONGEST_CLIP * SAMPLE_RATE)):
            # The gain is capped, so that a silent room is not raised to a roar.
            samples = samples * np.float32(0.5 / max(np.quantile(np.abs(samples), 0.999), 0.005))
            spoken = np.flatnonzero(speech_chances([samples]) > 0.5)
            if len(spoken) >= _LEAST_SPEECH * _FRAMES_PER_SECOND:
                margin = int(_MARGIN * SAMPLE_RATE)
                yield samples[max(spoken[0] * _FRAME - margin, 0) : (spoken[-1] + 1) * _FRAME + margin]
