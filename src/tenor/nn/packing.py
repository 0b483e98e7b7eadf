"""Packed tokens: a batch's real steps in one (tokens, width) matrix.

Samples are sorted by length and cut into a few buckets, each padded only to its own longest.
Token-wise layers run once on the whole matrix, and attention runs once per bucket.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# What one more bucket costs in calls, and how many attention pairs cost as much as a token: both in tokens.
_BUCKET_COST = 150
_PAIRS_PER_TOKEN = 50


@dataclass(frozen=True)
class Layout:
    """Where one modality's steps lie among its packed tokens.

    Real steps come first in each sample's slots. A sample without steps keeps one empty token, so
    that attention always has a key.
    """

    shapes: list[tuple[int, int]]  # (samples, slots) per bucket
    biases: list[Tensor]  # per bucket, (samples, 1, 1, slots): -inf on padding
    sources: Tensor  # (tokens,) index among the real steps, in the batch's order; one past them on padding
    positions: Tensor  # (tokens,)
    owners: Tensor  # (tokens,) each token's sample, in the order of the buckets
    first: Tensor  # (samples,) token index, in the order of the buckets
    last: Tensor
    restore: Tensor  # (samples,) from the order of the buckets back to the batch's

    def scatter(self, steps: Tensor) -> Tensor:
        """Real steps (steps, width), as `values[mask]` orders them, to packed tokens."""
        return F.pad(steps, (0, 0, 0, 1)).index_select(0, self.sources)

    def unpack(self, tokens: Tensor) -> Tensor:
        """Packed tokens to (samples, longest, width), left-aligned in the batch's order. Padding is not zeroed."""
        steps = torch.arange(max(slots for _, slots in self.shapes), device=tokens.device)
        index = torch.minimum(self.first[:, None] + steps, self.last[:, None])[self.restore]
        return tokens.index_select(0, index.flatten()).unflatten(0, index.shape)

    def encode_positions(self, width: int) -> Tensor:
        longest = max(slots for _, slots in self.shapes)
        return sinusoids(longest, width, self.positions.device).index_select(0, self.positions)


@dataclass(frozen=True)
class Tokens:
    states: Tensor  # (tokens, width)
    layout: Layout


def _cuts(costs: np.ndarray, start: int, end: int) -> list[int]:
    """Bucket ends for costs in falling order: cut where most padding is saved, while that pays."""
    savings = (costs[start] - costs[start:end]) * np.arange(end - start, 0, -1)
    best = int(savings.argmax())
    if savings[best] <= _BUCKET_COST:
        return [end]
    return _cuts(costs, start, start + best) + _cuts(costs, start + best, end)


def pack(masks: Sequence[Tensor], dense: bool = False) -> list[Layout]:
    """A layout per mask, all with the same buckets, so that the modalities can attend to each other.

    `dense` gives one bucket in the batch's order: tokens then reshape to (samples, slots, width).
    """
    if torch.compiler.is_exporting():
        return [_open_layout(mask) for mask in masks]
    lengths = np.stack([mask.sum(1).cpu().numpy() for mask in masks])
    device = masks[0].device
    # On a GPU a call costs more than padding does.
    if dense or device.type != "cpu":
        order, ends = np.arange(lengths.shape[1]), [lengths.shape[1]]
    else:
        costs = (lengths + lengths**2 / _PAIRS_PER_TOKEN).sum(0)
        order = np.argsort(-costs, kind="stable")
        ends = _cuts(costs[order], 0, len(order))
    return [_layout(row, order, np.array([0, *ends]), device) for row in lengths]


def _layout(lengths: np.ndarray, order: np.ndarray, bounds: np.ndarray, device: torch.device) -> Layout:
    real = lengths[order]
    attended = np.maximum(real, 1)
    counts, longest = np.diff(bounds), np.maximum.reduceat(attended, bounds[:-1])
    slots = np.repeat(longest, counts)
    first = np.cumsum(slots) - slots
    owner = np.repeat(np.arange(len(order)), slots)
    positions = np.arange(len(owner)) - first[owner]
    starts = (np.cumsum(lengths) - lengths)[order]
    sources = np.where(positions < real[owner], starts[owner] + positions, lengths.sum())

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    biases = []
    for start, count, size in zip(bounds, counts, longest, strict=False):
        padding = np.arange(size) >= attended[start : start + count, None, None, None]
        biases.append(tensor(np.where(padding, np.float32("-inf"), np.float32(0))))
    shapes = list(zip(counts.tolist(), longest.tolist(), strict=True))
    return Layout(
        shapes, biases, *map(tensor, (sources, positions, owner, first, first + attended - 1, np.argsort(order)))
    )


def _open_layout(mask: Tensor) -> Layout:
    """One bucket with the mask's own shape, from tensor operations alone, so that an exported graph takes any size."""
    samples, slots = mask.shape
    lengths, steps, rows = mask.sum(1, keepdim=True), torch.arange(slots), torch.arange(samples)
    attended = lengths.clamp(min=1)
    sources = torch.where(steps < lengths, lengths.cumsum(0) - lengths + steps, lengths.sum())
    bias = torch.where(steps < attended, 0.0, -torch.inf)[:, None, None]
    positions, owners = steps.repeat(samples), rows[:, None].expand(-1, slots).flatten()
    first = rows * slots
    return Layout(
        [(samples, slots)], [bias], sources.flatten(), positions, owners, first, first + attended[:, 0] - 1, rows
    )


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """(length, width) position codes."""
    if torch.compiler.is_exporting():
        return _sinusoids.__wrapped__(length, width, device)
    return _sinusoids(1 << max(length - 1, 511).bit_length(), width, device)[:length]


@lru_cache(maxsize=16)
def _sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
        return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width].contiguous().to(device)
