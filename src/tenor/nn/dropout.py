"""Dropout without drawing a random number per value, which on a CPU costs as much as the layers do."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

_POOL = 1 << 22


@lru_cache(maxsize=8)
def _pool(rate: float) -> Tensor:
    return (torch.rand(_POOL, generator=torch.Generator().manual_seed(0)) >= rate) / (1 - rate)


def _noise(like: Tensor, rate: float) -> Tensor:
    """A mask read at a random offset from one long Bernoulli sequence, so its entries are still independent."""
    size = like.numel()
    if not like.is_cpu or size > _POOL // 2:
        return F.dropout(torch.ones_like(like), rate)
    offset = int(torch.randint(_POOL - size, ()))
    return _pool(rate)[offset : offset + size].view(like.shape)


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    return values * _noise(values, rate) if training and rate else values


def add_dropout(residual: Tensor, update: Tensor, rate: float, training: bool) -> Tensor:
    """`residual + dropout(update)` in one pass."""
    return torch.addcmul(residual, update, _noise(update, rate)) if training and rate else residual + update
