"""BERT and RoBERTa on packed tokens, straight from a safetensors file.

Nothing is spent on padding, and transformers, which takes seconds to import, is not needed.
A test holds the output equal to transformers'.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tenor.extractors.frozen.linear import Linear, frozen_linear, outlying_channels
from tenor.extractors.frozen.weights import Weights
from tenor.extractors.text.backbone import Hook, Updates, Windows, with_update

# Model files hold the names on the left. Query, key and value run as one layer.
LINEARS = {
    "project": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention_output": ("attention.output.dense",),
    "expand": ("intermediate.dense",),
    "output": ("output.dense",),
}
# Runs a layer's linear layer of that role on some inputs, and a GELU after it if asked.
_Apply = Callable[[int, str, Tensor, bool], Tensor]


def supports(folder: Path, config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in ("bert", "roberta", "xlm-roberta")
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and _holds_every_weight(folder / "model.safetensors", config.get("num_hidden_layers", 0))
    )


def _holds_every_weight(path: Path, layers: int) -> bool:
    """If not, transformers finds them under other names, or says what is wrong."""
    parts = [*chain.from_iterable(LINEARS.values()), "attention.output.LayerNorm", "output.LayerNorm"]
    modules = ["embeddings.LayerNorm", *(f"encoder.layer.{layer}.{part}" for layer in range(layers) for part in parts)]
    needed = {f"{module}.{kind}" for module in modules for kind in ("weight", "bias")}
    needed |= {f"embeddings.{name}_embeddings.weight" for name in ("word", "token_type", "position")}
    try:
        with safe_open(path, "pt") as file:
            return layers > 0 and needed <= set(map(_plain_name, file.keys()))
    except OSError, SafetensorError:
        return False


def _plain_name(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


class PackedBert:
    """In 8 bits, each linear layer is fitted to what `probe` brings to it, so that no user's text shapes it."""

    def __init__(
        self,
        folder: Path,
        config: dict[str, Any],
        device: torch.device,
        bits: int,
        updates: Updates,
        probe: Windows,
    ) -> None:
        self._config, self._device, self._file = config, device, folder / "model.safetensors"
        self._first_position = 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1
        weights, layers = Weights(folder, device, _plain_name), range(config["num_hidden_layers"])
        norms = [f"encoder.layer.{layer}.{part}" for layer in layers for part in ("attention.output", "output")]
        epsilon = config.get("layer_norm_eps", 1e-12)
        self._norms = {name: weights.norm(f"{name}.LayerNorm", epsilon) for name in ["embeddings", *norms]}
        self._kind = weights.copy("embeddings.token_type_embeddings.weight")[0]
        self._positions = weights.copy("embeddings.position_embeddings.weight")
        with safe_open(self._file, "pt") as file:
            self._words = {_plain_name(name): name for name in file.keys()}["embeddings.word_embeddings.weight"]  # noqa: SIM118
        self._linears: dict[str, Linear] = {}

        def made(layer: int, role: str, inputs: Tensor, gelu: bool) -> Tensor:
            name = f"{layer}.{role}"
            weight, bias = weights.affine(*(f"encoder.layer.{layer}.{part}" for part in LINEARS[role]))
            weight = with_update(name, weight, updates)
            self._linears[name] = frozen_linear(weight, bias, device, bits, outlying_channels(inputs))
            return self._linears[name](inputs, gelu)

        with torch.no_grad():
            self._advance(self._embed(probe), [len(window) for window in probe], layers, made)

    def linear_shapes(self, depth: int) -> dict[str, tuple[int, int]]:
        width, hidden = self._config["hidden_size"], self._config["intermediate_size"]
        shapes = zip(LINEARS, [(3 * width, width), (width, width), (hidden, width), (width, hidden)], strict=True)
        layers = range(depth, self._config["num_hidden_layers"])
        return {f"{layer}.{role}": shape for role, shape in shapes for layer in layers}

    def lower(self, windows: Windows, depth: int) -> Tensor:
        return self._advance(self._embed(windows), [len(window) for window in windows], range(depth), self._frozen)

    def upper(self, states: Tensor, lengths: list[int], depth: int, update: Hook | None = None) -> Tensor:
        linear = partial(self._updated, update) if update else self._frozen
        return self._advance(states, lengths, range(depth, self._config["num_hidden_layers"]), linear)

    def _frozen(self, layer: int, role: str, inputs: Tensor, gelu: bool) -> Tensor:
        return self._linears[f"{layer}.{role}"](inputs, gelu)

    def _updated(self, update: Hook, layer: int, role: str, inputs: Tensor, gelu: bool) -> Tensor:
        outputs = update(f"{layer}.{role}", inputs, self._frozen(layer, role, inputs, False))
        return F.gelu(outputs) if gelu else outputs

    def _embed(self, windows: Windows) -> Tensor:
        # Mapped anew for each pass: a multilingual vocabulary is most of the file, and would creep into memory.
        with safe_open(self._file, "pt") as file:
            words = file.get_tensor(self._words)[np.concatenate(windows)].to(self._positions)
        positions = np.concatenate([np.arange(len(window)) for window in windows]) + self._first_position
        return self._norms["embeddings"](words + self._kind + self._positions[positions])

    def _advance(self, states: Tensor, lengths: list[int], layers: range, linear: _Apply) -> Tensor:
        runs = [(len(list(run)), length) for length, run in groupby(lengths)]
        for layer in layers:
            attended = self._attend(linear(layer, "project", states, False), runs)
            states = linear(layer, "attention_output", attended, False).add_(states)
            states = self._norms[f"encoder.layer.{layer}.attention.output"](states)
            states = linear(layer, "output", linear(layer, "expand", states, True), False).add_(states)
            states = self._norms[f"encoder.layer.{layer}.output"](states)
        return states

    def _attend(self, projected: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        """Attention within each window, one call per run of equal lengths."""
        heads, results = self._config["num_attention_heads"], []
        for (count, length), part in zip(runs, projected.split([n * length for n, length in runs]), strict=True):
            query, key, value = part.view(count, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
            results.append(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(len(part), -1))
        return torch.cat(results) if len(results) > 1 else results[0]
