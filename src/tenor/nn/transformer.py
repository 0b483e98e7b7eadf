"""Pre-norm transformer encoders on packed tokens, for self-attention and cross-modal attention alike.

These networks are many narrow encoders, whose time goes into calls and not into arithmetic. So one module
holds several independent encoders, its streams, and neighbouring streams of equal shape run as one stack:

                 bucket 0: 2 × 4 slots   bucket 1: 3 × 2 slots
    stream 0     a a a a  b b b ·        c c  d d  e ·          a to e are samples, and · is padding
    stream 1     a a a ·  b b b b        c ·  d d  e e          a stack's states: (streams, tokens, width)

Linear layers are one batched product over the whole stack, and attention is one call per bucket.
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


class Stack:
    """Streams that run as one."""

    def __init__(
        self, tokens: Sequence[Tokens], sources: Sequence[Tokens] | None, traces: Sequence[Trace | None]
    ) -> None:
        self.layouts = [part.layout for part in tokens]
        self.traces = {stream: trace for stream, trace in enumerate(traces) if trace is not None}
        self.states = torch.stack([part.states for part in tokens])
        # Every layer reads the same source, so it is standardised once.
        self.source = None if sources is None else _standardised(torch.stack([part.states for part in sources]))
        keyed = [part.layout for part in sources or tokens]
        # Per bucket: its samples, and each one's slots for keys and for queries.
        self.counts = [count for count, _ in keyed[0].shapes]
        self.keys = [slots for _, slots in keyed[0].shapes]
        self.slots = [slots for _, slots in self.layouts[0].shapes]
        padded = (torch.cat(biases) for biases in zip(*(layout.biases for layout in keyed), strict=True))
        self.biases = [bias if keys > 1 else None for bias, keys in zip(padded, self.keys, strict=True)]

    def narrow(self, step: str, normed: Tensor) -> Tensor:
        """Keep only each sample's first or last step. Returns the same steps of `normed`."""
        index = torch.stack([getattr(layout, step) for layout in self.layouts])
        index = index[..., None].expand(-1, -1, normed.shape[2])
        self.states, self.slots = self.states.gather(1, index), [1] * len(self.slots)
        return normed.gather(1, index)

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

    def forward(self, stacks: list[Stack], only: str | None) -> None:
        """Advance each stack's states: all of them, or only each sample's first or last step."""
        sizes = [len(stack.layouts) for stack in stacks]
        shares = {name: part.split(sizes) for name, part in self.named_children() if isinstance(part, Stacked)}
        for index, stack in enumerate(stacks):
            weights = {name: parts[index] for name, parts in shares.items()}
            update = self._attention(stack, weights, only)
            states = add_dropout(stack.states, update, self.rate, self.training)
            for stream, trace in stack.traces.items():
                trace.attended.append(states[stream].unflatten(0, (stack.counts[0], -1)))
            stack.states = add_dropout(states, self._feed_forward(states, weights), self.rate, self.training)

    def _attention(self, stack: Stack, weights: dict[str, Affine], only: str | None) -> Tensor:
        # A softmax over one key is 1, so per-clip summaries need no queries and no attention.
        one_key, norm = max(stack.keys) == 1 and not stack.traces, weights["attention_norm"]
        normed = stack.states if one_key and stack.source is not None else _scaled(_standardised(stack.states), norm)
        pairs = _linear(normed if stack.source is None else _scaled(stack.source, norm), weights["key_value"])
        if only and max(stack.slots) > 1:
            normed = stack.narrow(only, normed)
        if not one_key:
            return _linear(self._attend(stack, _linear(normed, weights["query"]), pairs), weights["out"])
        update = _linear(pairs[..., normed.shape[2] :], weights["out"])
        return update.index_select(1, stack.layouts[0].owners) if max(stack.slots) > 1 else update

    def _attend(self, stack: Stack, queries: Tensor, pairs: Tensor) -> Tensor:
        maps: list[Tensor] | None = [] if stack.traces else None
        buckets = zip(stack.buckets(queries, stack.slots), stack.buckets(pairs, stack.keys), stack.biases, strict=True)
        results = [attend(*bucket, self.heads, self.attention_rate * self.training, maps) for bucket in buckets]
        for stream, trace in stack.traces.items():
            assert maps is not None
            trace.maps.append(maps[0][stream])
        return torch.cat(results, 1) if len(results) > 1 else results[0]

    def _feed_forward(self, states: Tensor, weights: dict[str, Affine]) -> Tensor:
        up, down = weights["up"], weights["down"]
        hidden = torch.bmm(_scaled(_standardised(states), weights["feed_norm"]), up[0]).add_(up[1])
        hidden, scale = relu_dropout(hidden, self.rate, self.training)
        return _linear(hidden, (down[0] * scale, down[1]))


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
        stacks, traces = [], traces or [None] * len(tokens)
        for _, run in groupby(
            range(len(tokens)), lambda i: (tokens[i].layout.shapes, (sources or tokens)[i].layout.shapes)
        ):
            first, *rest = run
            span = slice(first, first + len(rest) + 1)
            stacks.append(Stack(tokens[span], sources and sources[span], traces[span]))
        for depth, layer in enumerate(self.layers, 1):
            layer(stacks, only if depth == len(self.layers) else None)
        results: list[Tensor] = []
        for stack, norm in zip(stacks, self.norm.split([len(stack.layouts) for stack in stacks]), strict=True):
            states = _scaled(_standardised(stack.states), norm)
            results += (states.index_select(1, stack.layouts[0].restore) if only else states).unbind(0)
        return results
