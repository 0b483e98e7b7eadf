"""Pre-norm transformer encoders on packed tokens, for self-attention and cross-modal attention alike.

These networks are many narrow encoders, whose time goes into calls and not into arithmetic. So one module
holds several independent encoders, its streams, and neighbouring streams of equal shape run as one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, permutations
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.nn.attention import attend
from tenor.nn.dropout import add_dropout, relu_dropout
from tenor.nn.packing import Tokens

Affine = tuple[Tensor, Tensor]


@dataclass
class Trace:
    """What each layer of one stream did. Recording one needs a dense layout."""

    maps: list[Tensor] = field(default_factory=list)  # (samples, queries, keys), the mean over heads
    attended: list[Tensor] = field(default_factory=list)  # (samples, queries, width), after attention


def stream_order(modalities: list[str]) -> list[tuple[str, str]]:
    """Each (query, source) pair, with those side by side that have equal shapes when all but text are aligned."""
    return sorted(permutations(modalities, 2), key=lambda pair: (pair[0] != modalities[0], pair[1] != modalities[0]))


class Stacked(nn.Module):
    """A weight and a bias per stream."""

    weight: nn.Parameter
    bias: nn.Parameter

    def split(self, sizes: list[int]) -> list[Affine]:
        if len(sizes) == 1:
            return [(self.weight, self.bias)]
        return list(zip(self.weight.split(sizes), self.bias.split(sizes), strict=True))


class StackedLinear(Stacked):
    def __init__(self, streams: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(streams, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(streams, 1, outputs).uniform_(-bound, bound))


class StackedNorm(Stacked):
    def __init__(self, streams: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(streams, 1, width))
        self.bias = nn.Parameter(torch.zeros(streams, 1, width))


def _linear(inputs: Tensor, affine: Affine) -> Tensor:
    return torch.baddbmm(affine[1], inputs, affine[0])


def _standardised(states: Tensor) -> Tensor:
    return F.layer_norm(states, states.shape[2:])


def _scaled(standardised: Tensor, affine: Affine) -> Tensor:
    return torch.addcmul(affine[1], standardised, affine[0])


class Group:
    """Streams that run as one. `states` is (streams, tokens, width)."""

    def __init__(
        self, tokens: Sequence[Tokens], sources: Sequence[Tokens] | None, traces: Sequence[Trace | None]
    ) -> None:
        self.layouts, self.traces = [part.layout for part in tokens], traces
        self.states = torch.stack([part.states for part in tokens])
        # Every layer reads the same source, so it is standardised once.
        self.source = None if sources is None else _standardised(torch.stack([part.states for part in sources]))
        keyed = [part.layout for part in sources or tokens]
        self.counts, self.keys = (list(sizes) for sizes in zip(*keyed[0].shapes, strict=True))
        self.slots = [slots for _, slots in self.layouts[0].shapes]
        padded = (torch.cat(biases) for biases in zip(*(layout.biases for layout in keyed), strict=True))
        self.biases = [bias if keys > 1 else None for bias, keys in zip(padded, self.keys, strict=True)]

    def narrowed(self, states: Tensor, step: str) -> Tensor:
        index = torch.stack([getattr(layout, step) for layout in self.layouts])
        return states.gather(1, index[..., None].expand(-1, -1, states.shape[2]))

    def buckets(self, packed: Tensor, lengths: list[int]) -> list[Tensor]:
        sizes = [count * length for count, length in zip(self.counts, lengths, strict=True)]
        parts = packed.split(sizes, 1) if len(sizes) > 1 else [packed]
        return [part.unflatten(1, (count, -1)) for part, count in zip(parts, self.counts, strict=True)]


class Layer(nn.Module):
    def __init__(
        self, streams: int, width: int, heads: int, rate: float, attention_rate: float, expansion: int
    ) -> None:
        super().__init__()
        self.heads, self.rate, self.attention_rate = heads, rate, attention_rate
        self.attention_norm = StackedNorm(streams, width)
        self.query = StackedLinear(streams, width, width)
        self.key_value = StackedLinear(streams, width, 2 * width)
        self.out = StackedLinear(streams, width, width)
        self.feed_norm = StackedNorm(streams, width)
        self.up = StackedLinear(streams, width, expansion * width)
        self.down = StackedLinear(streams, expansion * width, width)

    def forward(self, groups: list[Group], only: str | None) -> None:
        """Advance each group's states: all of them, or only each sample's first or last step."""
        sizes = [len(group.layouts) for group in groups]
        parts = (self.attention_norm, self.query, self.key_value, self.out, self.feed_norm, self.up, self.down)
        for group, norm, query, key_value, out, feed_norm, up, down in zip(
            groups, *(p.split(sizes) for p in parts), strict=True
        ):
            states = group.states
            # A softmax over one key is 1, so per-clip summaries need no queries and no attention.
            trivial = max(group.keys) == 1 and not any(group.traces)
            normed = states if trivial and group.source is not None else _scaled(_standardised(states), norm)
            pairs = _linear(normed if group.source is None else _scaled(group.source, norm), key_value)
            if only and max(group.slots) > 1:
                states, normed, group.slots = (
                    group.narrowed(states, only),
                    group.narrowed(normed, only),
                    [1] * len(group.slots),
                )
            if trivial:
                update = _linear(pairs[..., states.shape[2] :], out)
                update = update.index_select(1, group.layouts[0].owners) if max(group.slots) > 1 else update
            else:
                update = _linear(self._attend(group, _linear(normed, query), pairs), out)
            states = add_dropout(states, update, self.rate, self.training)
            for trace, attended in zip(group.traces, states if any(group.traces) else [], strict=False):
                if trace is not None:
                    trace.attended.append(attended.unflatten(0, (group.counts[0], -1)))
            group.states = add_dropout(
                states, self._feed_forward(states, feed_norm, up, down), self.rate, self.training
            )

    def _feed_forward(self, states: Tensor, norm: Affine, up: Affine, down: Affine) -> Tensor:
        hidden = torch.bmm(_scaled(_standardised(states), norm), up[0]).add_(up[1])
        hidden, scale = relu_dropout(hidden, self.rate, self.training)
        return _linear(hidden, (down[0] * scale, down[1]))

    def _attend(self, group: Group, queries: Tensor, pairs: Tensor) -> Tensor:
        maps: list[Tensor] | None = [] if any(group.traces) else None
        buckets = zip(group.buckets(queries, group.slots), group.buckets(pairs, group.keys), group.biases, strict=True)
        results = [attend(*bucket, self.heads, self.attention_rate * self.training, maps) for bucket in buckets]
        for trace, weights in zip(group.traces, maps[0] if maps else [], strict=False):
            if trace is not None:
                trace.maps.append(weights)
        return torch.cat(results, 1) if len(results) > 1 else results[0]


class Encoders(nn.Module):
    """`streams` independent encoders. All their inputs must come from one call of `pack`."""

    def __init__(
        self,
        streams: int,
        width: int,
        heads: int,
        layers: int,
        rate: float,
        attention_rate: float = 0.0,
        expansion: int = 4,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(streams, width, heads, rate, attention_rate, expansion) for _ in range(layers)
        )
        self.norm = StackedNorm(streams, width)

    def last_projections(self) -> list[nn.Parameter]:
        """The query, key and value projections of the last layer."""
        return [p for name in ("query", "key_value") for p in self.layers[-1].get_submodule(name).parameters()]

    def forward(
        self,
        tokens: Sequence[Tokens],
        sources: Sequence[Tokens] | None = None,
        only: Literal["first", "last"] | None = None,
        traces: Sequence[Trace | None] | None = None,
    ) -> list[Tensor]:
        """Per stream, (tokens, width); each attends to itself, or at every layer to its source's input.

        With `only`, (samples, width) in the batch's order, and the last layer skips the other steps.
        """
        groups, traces = [], traces or [None] * len(tokens)
        for _, run in groupby(
            range(len(tokens)), lambda i: (tokens[i].layout.shapes, (sources or tokens)[i].layout.shapes)
        ):
            first, *rest = run
            span = slice(first, first + len(rest) + 1)
            groups.append(Group(tokens[span], sources and sources[span], traces[span]))
        for depth, layer in enumerate(self.layers, 1):
            layer(groups, only if depth == len(self.layers) else None)
        results: list[Tensor] = []
        for group, norm in zip(groups, self.norm.split([len(group.layouts) for group in groups]), strict=True):
            states = _scaled(_standardised(group.states), norm)
            results += (states.index_select(1, group.layouts[0].restore) if only else states).unbind(0)
        return results
