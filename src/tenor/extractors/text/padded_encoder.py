"""Any other text encoder, through transformers. Its layers can't be run apart, so the lower part is just the ids."""

import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tenor.extractors import pretrained
from tenor.extractors.frozen.linear import frozen_linear
from tenor.extractors.text.backbone import Hook, Updates, Windows, with_update


class PaddedEncoder:
    def __init__(self, folder: Path, device: torch.device, updates: Updates) -> None:
        self._device = device
        with torch.no_grad():
            model = pretrained.load_transformers(folder, unused=("pooler.", "decoder.")).to(device)
            self._model = model.get_encoder() if model.config.is_encoder_decoder else model
            for name, linear in self._linears(0).items():
                weight = with_update(name, linear.weight.cpu(), updates)
                bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.cpu()
                linear.forward = frozen_linear(weight, bias, device, 32)  # type: ignore[method-assign, assignment]

    def _linears(self, depth: int) -> dict[str, nn.Linear]:
        return {
            name: module
            for name, module in self._model.named_modules()
            if isinstance(module, nn.Linear)
            and (layer := re.search(r"\.(\d+)\.", f".{name}"))
            and int(layer[1]) >= depth
        }

    def linear_shapes(self, depth: int) -> dict[str, tuple[int, int]]:
        return {name: (linear.out_features, linear.in_features) for name, linear in self._linears(depth).items()}

    def lower(self, windows: Windows, depth: int) -> Tensor:
        return torch.tensor(np.concatenate(windows)[:, None], dtype=torch.float32, device=self._device)

    def upper(self, states: Tensor, lengths: list[int], depth: int, update: Hook | None = None) -> Tensor:
        ids = nn.utils.rnn.pad_sequence(list(states[:, 0].long().split(lengths)), True, -1)
        with ExitStack() as hooks:
            if update:
                for name, linear in self._linears(depth).items():
                    hooks.enter_context(linear.register_forward_hook(partial(_updated, update, name)))
            return self._model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long()).last_hidden_state[ids >= 0]


def _updated(update: Hook, name: str, _: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
    return update(name, inputs[0].flatten(0, -2), outputs.flatten(0, -2)).view_as(outputs)
