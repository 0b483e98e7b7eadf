"""Whisper's encoder on a sound's true length, shared by the transcriber and the voice extractor."""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors import pretrained
from tenor.extractors.decoding import SAMPLE_RATE


class Whisper:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.model: Any = pretrained.load_transformers("WhisperForConditionalGeneration", folder).to(device)
        from transformers import WhisperFeatureExtractor

        self._spectrogram = WhisperFeatureExtractor.from_pretrained(folder, local_files_only=True)

    def layer_states(self, sounds: list[np.ndarray], samples: int) -> Iterator[Tensor]:
        """(sounds, 50 a second, width) after each layer in turn. Sounds are padded to `samples`.

        The stock encoder insists on 30 s of input, so its parts are called one by one.
        """
        encoder = self.model.model.encoder
        mel = self._spectrogram(sounds, sampling_rate=SAMPLE_RATE, max_length=samples, return_tensors="pt")
        states = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel.input_features.to(self.device))))).transpose(1, 2)
        states = (states + encoder.embed_positions.weight[: states.shape[1]]).contiguous()
        for layer in encoder.layers:
            output = layer(states, None)
            yield (states := output[0] if isinstance(output, tuple) else output)

    def encode(self, sounds: list[np.ndarray], samples: int) -> Tensor:
        """The final states, which the decoder reads."""
        (states,) = deque(self.layer_states(sounds, samples), maxlen=1)
        return self.model.model.encoder.layer_norm(states)


@lru_cache(maxsize=2)
def load_whisper(folder: Path, device: torch.device) -> Whisper:
    return Whisper(folder, device)
