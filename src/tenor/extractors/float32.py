"""Frozen linear layers through oneDNN. PyTorch's default library leaves half of an AMD processor's width unused."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.system.device import has_wide_vectors


def computes_a_linear_layer(kernel: Callable[[Tensor, Tensor, Tensor], Tensor]) -> bool:
    """Try `kernel(weight, bias, inputs)`. PyTorch doesn't promise that its oneDNN operators stay, or stay the same."""
    weight, bias, inputs = torch.arange(32.0).view(4, 8).sin(), torch.arange(4.0), torch.arange(24.0).view(3, 8).cos()
    try:
        return torch.allclose(kernel(weight.clone(), bias, inputs), F.linear(inputs, weight, bias), atol=0.1)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _onednn_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@cache
def _has_kernel() -> bool:
    return computes_a_linear_layer(_onednn_linear)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if inputs.requires_grad or not (has_wide_vectors(inputs.device) and _has_kernel()):
        return F.linear(inputs, weight, bias)
    return _onednn_linear(weight, bias, inputs)


class _FrozenLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def speed_up(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FrozenLinear
