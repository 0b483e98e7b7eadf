"""Whose voice a window of speech is: the GE2E encoder (Wan et al. 2018), with Resemble AI's weights."""

from functools import cache
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.extractors import pretrained
from tenor.extractors.sound.spectrogram import mel_power
from tenor.system.device import without_weights

# The package itself can't be a dependency, because one of its own needs a compiler.
_WEIGHTS = (
    "Resemblyzer==0.1.4",
    "resemblyzer/pretrained.pt",
    "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e",
)
_BANDS, WIDTH = 40, 256
_LOUDNESS = 10 ** (-26 / 20)
_WINDOWS_PER_PASS = 64


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BANDS, WIDTH, 3, batch_first=True)
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, windows: Tensor) -> Tensor:
        """(windows, samples) to unit vectors. It reads power and not its logarithm, so loudness is evened out."""
        windows = windows * _LOUDNESS / windows.std(1, keepdim=True).clamp(min=1e-6)
        _, (hidden, _) = self.lstm(mel_power(windows, _BANDS))
        return F.normalize(self.linear(hidden[-1]).relu())


@cache
def _encoder(device: torch.device) -> _Encoder:
    # PyTorch reads its older format only as a whole pickle. That is safe here, since the file's hash is pinned.
    weights = torch.load(pretrained.file_in_wheel(*_WEIGHTS), "cpu", weights_only=False)["model_state"]
    with without_weights():
        encoder = _Encoder()
    encoder.load_state_dict({name: weights[name] for name in encoder.state_dict()}, assign=True)
    return encoder.to(device).eval()


@torch.inference_mode()
def voiceprints(windows: list[np.ndarray], device: torch.device) -> np.ndarray:
    """(windows, WIDTH). Windows of one length share a pass."""
    prints = np.zeros((len(windows), WIDTH), np.float32)
    by_length = sorted(range(len(windows)), key=lambda index: len(windows[index]))
    for _, alike in groupby(by_length, lambda index: len(windows[index])):
        for members in torch.tensor(list(alike)).split(_WINDOWS_PER_PASS):
            batch = torch.from_numpy(np.stack([windows[index] for index in members.tolist()]))
            prints[members.numpy()] = _encoder(device)(batch.to(device)).cpu().numpy()
    return prints
