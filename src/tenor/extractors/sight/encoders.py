"""DINOv2, in 8 bits, and SigLIP's vision half. Tests hold their outputs near transformers'."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors import pretrained
from tenor.extractors.frozen.layers import Attention, EncoderLayer, FeedForward, attend, split_heads
from tenor.extractors.frozen.linear import Linear, frozen_linear
from tenor.extractors.frozen.weights import Weights
from tenor.system.threads import made_once

_EPSILON = 1e-6


class _Patches:
    def __init__(self, weights: Weights, name: str) -> None:
        self.side, self._project = weights.mapped(f"{name}.weight").shape[-1], weights.linear(name, bits=32)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(pictures, 3, side, side) to (pictures, patches, width)."""
        squares = pixels.unfold(2, self.side, self.side).unfold(3, self.side, self.side)
        return self._project(squares.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))


def _dino_layer(weights: Weights, name: str) -> EncoderLayer:
    def scaled(part: str, number: int) -> Linear:
        weight, bias = weights.affine(f"{name}.{part}")
        scale = weights.mapped(f"{name}.layer_scale{number}.lambda1")
        return frozen_linear(weight * scale[:, None], bias * scale, weights.device, 8)

    first, second = (weights.norm(f"{name}.norm{number}", _EPSILON) for number in (1, 2))
    project = weights.linear(*(f"{name}.attention.attention.{part}" for part in ("query", "key", "value")))
    return EncoderLayer(
        Attention(first, project, scaled("attention.output.dense", 1)),
        FeedForward(second, weights.linear(f"{name}.mlp.fc1"), scaled("mlp.fc2", 2)),
    )


class Dino:
    def __init__(self, folder: Path, device: torch.device, side: int, layers: int | None) -> None:
        layers = layers or pretrained.settings(folder, "config.json")["num_hidden_layers"]
        weights = Weights(folder, device)
        self._patches = _Patches(weights, "embeddings.patch_embeddings.projection")
        positions, across = weights.copy("embeddings.position_embeddings"), side // self._patches.side
        self._class_token = weights.copy("embeddings.cls_token") + positions[:, :1]
        grid = positions[:, 1:].mT.unflatten(2, (round(positions.shape[1] ** 0.5), -1))
        self._positions = F.interpolate(grid, (across, across), mode="bicubic").flatten(2).mT
        self._layers = [_dino_layer(weights, f"encoder.layer.{index}") for index in range(layers)]
        self._norm = weights.norm("layernorm", _EPSILON)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(pictures, 3, side, side) to (pictures, patches, width)."""
        states = torch.cat([self._class_token.expand(len(pixels), -1, -1), self._patches(pixels) + self._positions], 1)
        for layer in self._layers:
            states = layer(states)
        return self._norm(states[:, 1:])


def _siglip_feed_forward(weights: Weights, name: str, norm: str) -> FeedForward:
    """SigLIP's own GELU is the tanh form, which is within 0.0005 of the one used here."""
    expand, output = (weights.linear(f"{name}.mlp.fc{number}") for number in (1, 2))
    return FeedForward(weights.norm(f"{name}.{norm}", _EPSILON), expand, output)


def _siglip_layer(weights: Weights, name: str) -> EncoderLayer:
    attention = Attention(
        weights.norm(f"{name}.layer_norm1", _EPSILON),
        weights.linear(*(f"{name}.self_attn.{letter}_proj" for letter in "qkv")),
        weights.linear(f"{name}.self_attn.out_proj"),
    )
    return EncoderLayer(attention, _siglip_feed_forward(weights, name, "layer_norm2"))


class Siglip:
    """In floats: 8 bits cost pictures a point of macro-F1."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        weights = Weights(
            folder, device, lambda name: name.removeprefix("vision_model.").replace("in_proj_", "in_proj."), bits=32
        )
        layers = pretrained.settings(folder, "config.json")["vision_config"].get("num_hidden_layers", 12)
        self._patches = _Patches(weights, "embeddings.patch_embedding")
        self._positions = weights.copy("embeddings.position_embedding.weight")
        self._layers = [_siglip_layer(weights, f"encoder.layers.{index}") for index in range(layers)]
        self._norm = weights.norm("post_layernorm", _EPSILON)
        self._project, self._output = (weights.linear(f"head.attention.{end}_proj") for end in ("in", "out"))
        self._query = split_heads(self._project(weights.copy("head.probe")), 3)[0]
        self._head = _siglip_feed_forward(weights, "head", "layernorm")

    def __call__(self, pixels: Tensor) -> Tensor:
        """(pictures, 3, side, side) to (pictures, width): what a learned query finds among the patches."""
        states = self._patches(pixels) + self._positions
        for layer in self._layers:
            states = layer(states)
        _, keys, values = split_heads(self._project(self._norm(states)), 3)
        return self._head(self._output(attend(self._query.expand(len(pixels), -1, -1, -1), keys, values)))[:, 0]


load_dino, load_siglip = made_once(Dino), made_once(Siglip)
