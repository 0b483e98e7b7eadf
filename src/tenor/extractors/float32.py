"""Frozen linear layers through oneDNN. PyTorch's default library leaves half of an AMD processor's width unused."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.system.device import has_wide_vectors


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if inputs.requires_grad or not has_wide_vectors(inputs.device):
        return F.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _FrozenLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def speed_up(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FrozenLinear
