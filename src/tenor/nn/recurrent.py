"""Recurrent layers and pooling on left-aligned sequences."""

import torch
from torch import Tensor, nn

from tenor.nn.buckets import in_buckets
from tenor.nn.dropout import dropout
from tenor.nn.masked import zeroed


def _reversed(values: Tensor, mask: Tensor) -> Tensor:
    order = (mask.sum(1, keepdim=True) - 1 - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
    return values.gather(1, order[..., None].expand_as(values))


class Bidirectional(nn.Module):
    """Two one-way passes, each sample reversed within its own length: on a CPU this beats packed sequences."""

    def __init__(self, cell: type[nn.LSTM | nn.GRU], features: int, width: int) -> None:
        super().__init__()
        self.forwards = cell(features, width, batch_first=True)
        self.backwards = cell(features, width, batch_first=True)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """(samples, steps, 2 × width)"""
        backwards = _reversed(self.backwards(_reversed(values, mask))[0], mask)
        return zeroed(torch.cat([self.forwards(values)[0], backwards], 2), mask)


def last_step(states: Tensor, mask: Tensor) -> Tensor:
    """(samples, steps, width) to (samples, width); zeros where there are no steps."""
    return zeroed(states[torch.arange(len(states)), mask.sum(1) - 1], mask[:, 0])


class LastState(nn.Module):
    """An LSTM's last state, mapped linearly. The steps need not be left-aligned."""

    def __init__(self, features: int, width: int, outputs: int, rate: float = 0.0) -> None:
        """`rate` is of dropout on the features."""
        super().__init__()
        self.rate = rate
        self.lstm = nn.LSTM(features, width, batch_first=True)
        self.out = nn.Linear(width, outputs)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        steps = dropout(values[mask], self.rate, self.training)
        return self.out(in_buckets(lambda bucket, real: last_step(self.lstm(bucket)[0], real), steps, mask))


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis; zeros where nothing is unmasked."""
    return logits.masked_fill(~mask, -1e9).softmax(-1) * mask


class AttentionPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.relevance = nn.Linear(width, 1, bias=False)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """(samples, steps, width) to (samples, width)."""
        return (masked_softmax(self.relevance(values.tanh())[..., 0], mask)[:, None] @ values)[:, 0]
