"""Mel spectrograms of 25 ms windows, 100 a second, as Whisper and the speaker encoder read them."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from tenor.extractors.decoding import SAMPLE_RATE

_WINDOW, _HOP = 400, 160
# Slaney's scale is linear up to 1 kHz, which is 15 mels. From there, 27 mels are a factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


@cache
def _filters(bands: int) -> np.ndarray:
    """(frequencies, bands): triangles of equal area."""
    mels = np.linspace(0, _KNEE_MELS + np.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) / _LOG_STEP, bands + 2)
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))
    frequencies = np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.stack([np.interp(frequencies, at, [0, 2 / np.ptp(at), 0]) for at in triangles], 1, dtype=np.float32)


def mel_power(samples: Tensor, bands: int) -> Tensor:
    """(..., samples) to (..., frames, bands)."""
    hann = torch.hann_window(_WINDOW, device=samples.device)
    spectrum = torch.stft(samples, _WINDOW, _HOP, window=hann, return_complex=True).mT
    return (spectrum.real.square() + spectrum.imag.square()) @ torch.from_numpy(_filters(bands)).to(samples.device)
