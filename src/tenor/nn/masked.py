"""Operations on padded sequences that never look under the mask."""

import torch
from torch import Tensor


def zeroed(values: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask[..., None], values, 0)


def padded(steps: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `values[mask]`, with zeros under the mask."""
    return steps.new_zeros(*mask.shape, steps.shape[1]).index_put((mask,), steps)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """(samples, steps, width) to (samples, width); zeros where there are no steps."""
    return zeroed(values, mask).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def masked_max(values: Tensor, mask: Tensor) -> Tensor:
    return zeroed(values.masked_fill(~mask[..., None], -torch.inf).amax(1), mask.any(1))


def mean_where(losses: Tensor, mask: Tensor) -> Tensor:
    """The mean of the marked entries, and zero if there are none."""
    return torch.where(mask, losses, 0).sum() / mask.sum().clamp(min=1)


def left_aligned(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Real steps moved to the front, zeros behind them, cut to the longest sample."""
    longest = max(int(mask.sum(1).max()), 1)
    order = mask.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :longest]
    aligned = mask.gather(1, order)
    return zeroed(values[torch.arange(len(order))[:, None], order], aligned), aligned


def resample(values: Tensor, mask: Tensor, target: Tensor) -> Tensor:
    """Stretch left-aligned sequences, by nearest step, onto the left-aligned mask `target`: (its real steps, width)."""
    middles = torch.arange(target.shape[1], device=mask.device) + 0.5
    stretch = mask.sum(1, keepdim=True) / target.sum(1, keepdim=True).clamp(min=1)
    nearest = (middles * stretch).long().clamp(max=mask.shape[1] - 1)
    return values[target.nonzero()[:, 0], nearest[target]]


def first_step(values: Tensor, mask: Tensor) -> Tensor:
    """(samples, steps, width) to (samples, width); zeros where there are no steps."""
    return masked_mean(values, mask & (mask.cumsum(1) == 1))


def span(mask: Tensor) -> Tensor:
    """From the first real step to the last, so that erased steps between them keep their place."""
    return (mask.cumsum(1) > 0) & (mask.flip(1).cumsum(1).flip(1) > 0)
