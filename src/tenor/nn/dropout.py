"""Dropout without drawing a random number per value, which on a CPU costs as much as the layers do."""

from functools import lru_cache

import torch
from torch import Tensor

_POOL = 1 << 22


@lru_cache(maxsize=8)
def _pool(rate: float) -> Tensor:
    return (torch.rand(_POOL, generator=torch.Generator().manual_seed(0)) >= rate).float()


def _kept(like: Tensor, rate: float) -> Tensor:
    """A mask read at a random offset from one long Bernoulli sequence, so its entries are still independent."""
    size = like.numel()
    if not like.is_cpu or size > _POOL // 2:
        return torch.empty_like(like).bernoulli_(1 - rate)
    offset = int(torch.randint(_POOL - size, ()))
    return _pool(rate)[offset : offset + size].view(like.shape)


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    return (values * _kept(values, rate)).div_(1 - rate) if training and rate else values


def add_dropout(residual: Tensor, update: Tensor, rate: float, training: bool) -> Tensor:
    """`residual + dropout(update)` in one pass."""
    if not training or not rate:
        return residual + update
    return torch.addcmul(residual, update, _kept(update, rate), value=1 / (1 - rate))


def relu_dropout(values: Tensor, rate: float, training: bool) -> tuple[Tensor, float]:
    """`dropout(relu(values))`, in place, as a tensor and a factor for the next layer to apply.

    The ReLU's own backward pass stops the gradient of whatever was zeroed before it, which saves the dropout's.
    """
    if not training or not rate:
        return values.relu_(), 1.0
    values.detach().mul_(_kept(values, rate))
    return values.relu_(), 1 / (1 - rate)
