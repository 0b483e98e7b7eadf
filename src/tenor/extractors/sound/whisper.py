"""Whisper's encoder on a sound's true length, shared by the transcriber and the voice extractor.

The stock encoder insists on 30 s of input. So its layers are run here, by the names that checkpoints give their
weights, which unlike the library's inner calls can't change from one release to the next.
"""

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

STATES_PER_SECOND = 50
_HEAD_WIDTH = 64  # in every size of Whisper


def split_heads(states: Tensor) -> Tensor:
    """(sounds, steps, width) to (sounds, heads, steps, width of a head)."""
    return states.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2)


def keys_and_values(attention: Any, states: Tensor) -> tuple[Tensor, Tensor]:
    return split_heads(attention.k_proj(states)).contiguous(), split_heads(attention.v_proj(states)).contiguous()


def attend(attention: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return attention.out_proj(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))


def feed_forward(layer: Any, states: Tensor) -> Tensor:
    return states + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(states))))


class Whisper:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.model: Any = pretrained.load_transformers("WhisperForConditionalGeneration", folder).to(device)
        from transformers import WhisperFeatureExtractor

        self._spectrogram = WhisperFeatureExtractor.from_pretrained(folder, local_files_only=True)

    def layer_states(self, sounds: list[np.ndarray], samples: int) -> Iterator[Tensor]:
        """(sounds, 50 a second, width) after each layer in turn. Sounds are padded to `samples`."""
        encoder = self.model.model.encoder
        mel = self._spectrogram(sounds, sampling_rate=SAMPLE_RATE, max_length=samples, return_tensors="pt")
        states = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel.input_features.to(self.device))))).transpose(1, 2)
        states = (states + encoder.embed_positions.weight[: states.shape[1]]).contiguous()
        for layer in encoder.layers:
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(states)
            attended = attend(attention, split_heads(attention.q_proj(normed)), *keys_and_values(attention, normed))
            yield (states := feed_forward(layer, states + attended))

    def encode(self, sounds: list[np.ndarray], samples: int) -> Tensor:
        """The final states, which the decoder reads."""
        (states,) = deque(self.layer_states(sounds, samples), maxlen=1)
        return self.model.model.encoder.layer_norm(states)


@lru_cache(maxsize=2)
def load_whisper(folder: Path, device: torch.device) -> Whisper:
    return Whisper(folder, device)
