"""BERT and RoBERTa on packed tokens, straight from a safetensors file.

Nothing is spent on padding, weights stay on disk until used, and transformers, which takes seconds to
import, is not needed. A test holds the output equal to transformers'.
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

from tenor.extractors import float32, int8
from tenor.extractors.text.backbone import Hook, Updates, Windows, add_update

# Model files hold the names on the left. Query, key and value run as one layer.
LINEARS = {
    "project": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention_output": ("attention.output.dense",),
    "expand": ("intermediate.dense",),
    "output": ("output.dense",),
}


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
    except (OSError, SafetensorError):
        return False


def _plain_name(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


class PackedBert:
    """Each linear layer is made when it first runs. In 8 bits that is on `probe`, so no user's text shapes it."""

    def __init__(
        self,
        folder: Path,
        config: dict[str, Any],
        device: torch.device,
        bits: int,
        updates: Updates,
        probe: Windows,
    ) -> None:
        self._config, self._device, self._bits, self._updates = config, device, bits, updates
        self._file = folder / "model.safetensors"
        with safe_open(self._file, "pt") as file:
            self._stored_names = {_plain_name(name): name for name in file.keys()}  # noqa: SIM118
            self._norms = {
                plain: file.get_tensor(name).to(device, torch.float32, copy=True)
                for plain, name in self._stored_names.items()
                if "LayerNorm" in plain
            }
        self._first_position = 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1
        self._linears: dict[str, Callable[[Tensor], Tensor]] = {}
        if bits == 8:
            with torch.no_grad():
                self.lower(probe, config["num_hidden_layers"])

    def linear_shapes(self, depth: int) -> dict[str, tuple[int, int]]:
        width, hidden = self._config["hidden_size"], self._config["intermediate_size"]
        shapes = zip(LINEARS, [(3 * width, width), (width, width), (hidden, width), (width, hidden)], strict=True)
        layers = range(depth, self._config["num_hidden_layers"])
        return {f"{layer}.{role}": shape for role, shape in shapes for layer in layers}

    def lower(self, windows: Windows, depth: int) -> Tensor:
        lengths = [len(window) for window in windows]
        rows = {
            "word": np.concatenate(windows),
            "token_type": np.zeros(1, np.int64),
            "position": np.concatenate([np.arange(length) for length in lengths]) + self._first_position,
        }
        # Mapped anew for each pass: a multilingual vocabulary is most of the file, and would creep into memory.
        with safe_open(self._file, "pt") as file:
            word, kind, position = (
                file.get_tensor(self._stored_names[f"embeddings.{name}_embeddings.weight"])[index].float()
                for name, index in rows.items()
            )
        states = self._norm("embeddings", (word + kind + position).to(self._device))
        return self._advance(states, lengths, range(depth), None)

    def upper(self, states: Tensor, lengths: list[int], depth: int, update: Hook | None = None) -> Tensor:
        return self._advance(states, lengths, range(depth, self._config["num_hidden_layers"]), update)

    def _advance(self, states: Tensor, lengths: list[int], layers: range, update: Hook | None) -> Tensor:
        runs = [(len(list(run)), length) for length, run in groupby(lengths)]

        def linear(layer: int, role: str, inputs: Tensor) -> Tensor:
            outputs = self._linear(layer, role, inputs)(inputs)
            return update(f"{layer}.{role}", inputs, outputs) if update else outputs

        for layer in layers:
            attended = linear(layer, "attention_output", self._attend(linear(layer, "project", states), runs))
            states = self._norm(f"encoder.layer.{layer}.attention.output", attended.add_(states))
            hidden = linear(layer, "expand", states)
            hidden = F.gelu(hidden) if hidden.requires_grad else torch.ops.aten.gelu_(hidden)
            states = self._norm(f"encoder.layer.{layer}.output", linear(layer, "output", hidden).add_(states))
        return states

    def _attend(self, projected: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        """Attention within each window, one call per run of equal lengths."""
        heads, results = self._config["num_attention_heads"], []
        for (count, length), part in zip(runs, projected.split([n * length for n, length in runs]), strict=True):
            query, key, value = part.view(count, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
            results.append(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(len(part), -1))
        return torch.cat(results)

    def _linear(self, layer: int, role: str, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        name = f"{layer}.{role}"
        if name not in self._linears:
            with safe_open(self._file, "pt") as file, torch.no_grad():

                def read(kind: str) -> Tensor:
                    names = (self._stored_names[f"encoder.layer.{layer}.{part}.{kind}"] for part in LINEARS[role])
                    return torch.cat([file.get_tensor(stored) for stored in names]).to(self._device, torch.float32)

                weight, bias = add_update(name, read("weight"), self._updates), read("bias")
                exact = partial(float32.linear, weight=weight, bias=bias)
                self._linears[name] = int8.layer(weight, bias, inputs) if self._bits == 8 else exact
        return self._linears[name]

    def _norm(self, name: str, states: Tensor) -> Tensor:
        weight, bias = self._norms[f"{name}.LayerNorm.weight"], self._norms[f"{name}.LayerNorm.bias"]
        return F.layer_norm(states, weight.shape, weight, bias, self._config.get("layer_norm_eps", 1e-12))
