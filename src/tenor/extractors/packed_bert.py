"""BERT and RoBERTa on packed tokens, straight from a safetensors file.

Nothing is spent on padding, the vocabulary's embeddings stay on disk until used, and transformers,
which takes seconds to import, is not needed. A test holds the output equal to transformers'.
"""

from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor


def supports(folder: Path, config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in ("bert", "roberta", "xlm-roberta")
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and (folder / "model.safetensors").exists()
    )


def _plain_name(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


class PackedBert:
    def __init__(self, folder: Path, config: dict[str, Any], device: torch.device) -> None:
        self._config = config
        self._device = device
        self._file = folder / "model.safetensors"
        stored = load_file(self._file)
        self._vocabulary = next(name for name in stored if name.endswith("embeddings.word_embeddings.weight"))
        del stored[self._vocabulary]
        self._weights = {_plain_name(name): tensor.to(device, torch.float32) for name, tensor in stored.items()}
        self._first_position = 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1

    def __call__(self, windows: list[list[int]]) -> Tensor:
        """Token ids, sorted by length, to their final states laid end to end: (tokens, width)."""
        ids = torch.tensor([token for window in windows for token in window])
        positions = torch.cat([torch.arange(len(window), device=self._device) for window in windows])
        # Mapped anew for each pass: a multilingual vocabulary is most of the file, and would creep into memory.
        with safe_open(self._file, "pt") as file:
            states = file.get_tensor(self._vocabulary)[ids].to(self._device, torch.float32)
        states += self._weights["embeddings.token_type_embeddings.weight"][0]
        states += self._weights["embeddings.position_embeddings.weight"][positions + self._first_position]
        states = self._norm("embeddings", states)
        runs = [(len(list(run)), length) for length, run in groupby(map(len, windows))]
        # Reused by every layer: fresh memory of this size costs a page fault per 4 kB.
        projected = states.new_empty(3, *states.shape)
        hidden = states.new_empty(len(states), self._config["intermediate_size"])
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            for part, out in zip(("query", "key", "value"), projected, strict=True):
                self._linear(f"{layer}.attention.self.{part}", states, out)
            states = self._add_and_norm(f"{layer}.attention.output", self._attend(projected, runs), states)
            torch.ops.aten.gelu_(self._linear(f"{layer}.intermediate.dense", states, hidden))
            states = self._add_and_norm(f"{layer}.output", hidden, states)
        return states

    def _attend(self, projected: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        """Attention within each window, one call per run of equal lengths. It overwrites the queries."""
        heads = self._config["num_attention_heads"]
        parts = projected.split([count * length for count, length in runs], dim=1)
        for (count, length), part in zip(runs, parts, strict=True):
            query, key, value = part.view(3, count, length, heads, -1).transpose(2, 3)
            query.copy_(F.scaled_dot_product_attention(query, key, value))
        return projected[0]

    def _linear(self, name: str, inputs: Tensor, out: Tensor) -> Tensor:
        return torch.addmm(self._weights[f"{name}.bias"], inputs, self._weights[f"{name}.weight"].T, out=out)

    def _add_and_norm(self, name: str, inputs: Tensor, residual: Tensor) -> Tensor:
        residual += self._weights[f"{name}.dense.bias"]
        return self._norm(name, residual.addmm_(inputs, self._weights[f"{name}.dense.weight"].T))

    def _norm(self, name: str, states: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.LayerNorm.weight"], self._weights[f"{name}.LayerNorm.bias"]
        return F.layer_norm(states, weight.shape, weight, bias, self._config.get("layer_norm_eps", 1e-12))
