"""What a text encoder's network does, and how tuning changes it."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

Windows = list[list[int]]
Updates = Mapping[str, np.ndarray]  # a tuned encoder's low-rank updates, by layer
# Called while tuning with a linear layer's name, input and output. It returns the output to use.
Hook = Callable[[str, Tensor, Tensor], Tensor]


class Backbone(Protocol):
    """Windows of token ids, sorted by length, to states laid end to end: (tokens, width).

    The work is split at a depth, so that tuning computes the frozen part once.
    """

    def lower(self, windows: Windows, depth: int) -> Tensor: ...

    def upper(self, states: Tensor, lengths: list[int], depth: int, update: Hook | None = None) -> Tensor: ...

    def linear_shapes(self, depth: int) -> dict[str, tuple[int, int]]:
        """(outputs, inputs) of each linear layer from that depth up."""


def with_update(name: str, weight: Tensor, updates: Updates) -> Tensor:
    """The weight with its low-rank update, if it has one."""
    if f"{name}.up" not in updates:
        return weight
    up, down = (torch.from_numpy(updates[f"{name}.{part}"]).to(weight) for part in ("up", "down"))
    return weight.addmm(up, down)
