"""Whisper's layers. Its encoder takes a sound at its true length, where the stock one insists on 30 s."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors import pretrained
from tenor.extractors.frozen.layers import Attention, EncoderLayer, FeedForward
from tenor.extractors.frozen.linear import Linear
from tenor.extractors.frozen.weights import Weights
from tenor.extractors.sound.spectrogram import mel_power
from tenor.system.threads import made_once

STATES_PER_SECOND = 50


def _weights(folder: Path, device: torch.device, bits: int = 8) -> Weights:
    return Weights(folder, device, lambda name: name.removeprefix("model."), bits)


def _attention(weights: Weights, name: str, projections: str) -> Attention:
    project = weights.linear(*(f"{name}.{letter}_proj" for letter in projections))
    return Attention(weights.norm(f"{name}_layer_norm"), project, weights.linear(f"{name}.out_proj"))


def _feed_forward(weights: Weights, layer: str) -> FeedForward:
    expand, output = weights.linear(f"{layer}.fc1"), weights.linear(f"{layer}.fc2")
    return FeedForward(weights.norm(f"{layer}.final_layer_norm"), expand, output)


def _layer_names(folder: Path, half: str) -> list[str]:
    return [f"{half}.layers.{index}" for index in range(pretrained.settings(folder, "config.json")[f"{half}_layers"])]


def _convolved(layer: Linear, frames: Tensor, stride: int) -> Tensor:
    return layer(F.pad(frames, (0, 0, 1, 1)).unfold(0, 3, stride).flatten(1), gelu=True)


class Encoder:
    def __init__(self, folder: Path, device: torch.device, bits: int = 8) -> None:
        weights = _weights(folder, device, bits)
        self._bands = weights.mapped("encoder.conv1.weight").shape[1]
        self._convolutions = [weights.linear(f"encoder.conv{number}", bits=32) for number in (1, 2)]
        self._positions = weights.copy("encoder.embed_positions.weight")
        self._layers = [
            EncoderLayer(_attention(weights, f"{name}.self_attn", "qkv"), _feed_forward(weights, name))
            for name in _layer_names(folder, "encoder")
        ]
        self._norm = weights.norm("encoder.layer_norm")

    def spectrogram(self, samples: np.ndarray) -> Tensor:
        """(100 a second, bands), within 80 dB of its peak."""
        levels = mel_power(torch.from_numpy(samples).to(self._positions), self._bands)[:-1].clamp_(min=1e-10).log10_()
        return (levels.maximum(levels.max() - 8) + 4) / 4

    def layer_states(self, samples: np.ndarray) -> Iterator[Tensor]:
        """(50 a second, width) after each layer in turn."""
        states = _convolved(self._convolutions[1], _convolved(self._convolutions[0], self.spectrogram(samples), 1), 2)
        states = states.add_(self._positions[: len(states)])[None]
        for layer in self._layers:
            yield (states := layer(states))[0]

    def __call__(self, samples: np.ndarray) -> Tensor:
        """The final states, which the decoder reads."""
        (states,) = deque(self.layer_states(samples), maxlen=1)
        return self._norm(states)


@dataclass(frozen=True)
class DecoderLayer:
    to_said: Attention
    to_heard: Attention  # it projects to queries alone
    hear: Linear  # from the encoder's states to their keys and values
    feed_forward: FeedForward


class Decoder:
    def __init__(self, folder: Path, device: torch.device) -> None:
        weights, self.device = _weights(folder, device), device
        self.settings = pretrained.settings(folder, "generation_config.json")
        # From a mapping of their own, of which only the rows that are used come into memory.
        self._tokens = _weights(folder, device).mapped("decoder.embed_tokens.weight")
        self._positions = weights.copy("decoder.embed_positions.weight")
        self.layers = [
            DecoderLayer(
                _attention(weights, f"{name}.self_attn", "qkv"),
                _attention(weights, f"{name}.encoder_attn", "q"),
                weights.linear(f"{name}.encoder_attn.k_proj", f"{name}.encoder_attn.v_proj"),
                _feed_forward(weights, name),
            )
            for name in _layer_names(folder, "decoder")
        ]
        self._norm, self._vocabulary = weights.norm("decoder.layer_norm"), weights.linear("decoder.embed_tokens")

    def embed(self, tokens: list[int], position: int) -> Tensor:
        """A token for each sound to (sounds, 1, width)."""
        return self._tokens[tokens].to(self._positions)[:, None] + self._positions[position]

    def logits(self, states: Tensor) -> Tensor:
        """(sounds, 1, width) to (sounds, vocabulary)."""
        return self._vocabulary(self._norm(states[:, 0]))


load_encoder, load_decoder = made_once(Encoder), made_once(Decoder)
