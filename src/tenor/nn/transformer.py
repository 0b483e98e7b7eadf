"""Pre-norm transformer layers on packed tokens, for self-attention and cross-modal attention alike."""

from dataclasses import dataclass, field
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.nn.dropout import add_dropout, dropout
from tenor.nn.packing import Layout


@dataclass(frozen=True)
class Tokens:
    states: Tensor  # (tokens, width)
    layout: Layout


@dataclass
class Trace:
    """What each layer of an encoder did. Recording one needs a dense layout."""

    maps: list[Tensor] = field(default_factory=list)  # (samples, queries, keys), the mean over heads
    attended: list[Tensor] = field(default_factory=list)  # (samples, queries, width), after attention


class Embedding(nn.Module):
    """A modality's real steps, projected to the model's width and given positions."""

    def __init__(self, features: int, width: int, rate: float, bias: bool = False) -> None:
        super().__init__()
        self.project = nn.Linear(features, width, bias=bias)
        self.rate = rate

    def steps(self, values: Tensor, mask: Tensor) -> Tensor:
        """(real steps, width), without positions."""
        return self.project(values.flatten(0, 1).index_select(0, mask.flatten().nonzero()[:, 0]))

    def padded(self, values: Tensor, mask: Tensor) -> Tensor:
        """(samples, steps, width), zero under the mask and without positions."""
        steps = self.steps(values, mask)
        return steps.new_zeros(*mask.shape, steps.shape[1]).index_put((mask,), steps)

    def forward(self, values: Tensor, mask: Tensor, layout: Layout) -> Tokens:
        return self.place(self.steps(values, mask), layout)

    def place(self, steps: Tensor, layout: Layout) -> Tokens:
        states = layout.spread(steps) + layout.encode_positions(self.project.out_features)
        return Tokens(dropout(states, self.rate, self.training), layout)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, rate: float = 0.0) -> None:
        super().__init__()
        self.heads, self.rate = heads, rate
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def projections(self) -> list[nn.Parameter]:
        """The query, key and value projections."""
        return [*self.query.parameters(), *self.key_value.parameters()]

    def forward(self, queries: Tensor, slots: list[int], source: Tokens, trace: Trace | None = None) -> Tensor:
        """`queries` holds `slots[b]` tokens for each sample of the source's bucket `b`."""
        layout, width = source.layout, queries.shape[1]
        sizes = [count * size for (count, _), size in zip(layout.shapes, slots, strict=True)]
        pairs = layout.buckets(self.key_value(source.states))
        projected = None
        results = []
        for bucket, ((count, keys), pair, bias) in enumerate(zip(layout.shapes, pairs, layout.biases, strict=True)):
            if keys == 1 and trace is None:
                # A softmax over one key is 1, so per-clip summaries need no attention at all.
                results.append(pair[:, None, width:].expand(-1, slots[bucket], -1).reshape(-1, width))
                continue
            if projected is None:
                projected = self.query(queries).split(sizes) if len(sizes) > 1 else [self.query(queries)]
            query = projected[bucket].view(count, slots[bucket], self.heads, -1).transpose(1, 2)
            key, value = (part.transpose(1, 2) for part in pair.view(count, keys, 2, self.heads, -1).unbind(2))
            results.append(self._attend(query, key, value, bias, trace).transpose(1, 2).reshape(-1, width))
        return self.out(torch.cat(results) if len(results) > 1 else results[0])

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, trace: Trace | None) -> Tensor:
        if trace is None:
            return F.scaled_dot_product_attention(query, key, value, bias, self.rate if self.training else 0.0)
        logits = query @ key.transpose(2, 3) / query.shape[3] ** 0.5
        weights = (logits if bias is None else logits + bias).softmax(3)
        trace.maps.append(weights.mean(1))
        return dropout(weights, self.rate, self.training) @ value


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, rate: float, attention_rate: float, expansion: int) -> None:
        super().__init__()
        self.rate = rate
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, attention_rate)
        self.feed_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, expansion * width)
        self.down = nn.Linear(expansion * width, width)

    def forward(self, tokens: Tokens, source: Tokens | None, only: Tensor | None, trace: Trace | None) -> Tensor:
        """New states for all tokens, or for the one token per sample that `only` indexes."""
        states, normed = tokens.states, self.attention_norm(tokens.states)
        keys = Tokens(normed, tokens.layout) if source is None else Tokens(self.attention_norm(source.states), source.layout)
        slots = [size for _, size in tokens.layout.shapes]
        if only is not None and max(slots) > 1:
            states, normed, slots = states.index_select(0, only), normed.index_select(0, only), [1] * len(slots)
        states = add_dropout(states, self.attention(normed, slots, keys, trace), self.rate, self.training)
        if trace is not None:
            trace.attended.append(states.view(-1, slots[0], states.shape[1]))
        hidden = dropout(self.up(self.feed_norm(states)).relu_(), self.rate, self.training)
        return add_dropout(states, self.down(hidden), self.rate, self.training)


class Encoder(nn.Module):
    """Self-attention, or, given a `source`, attention to that other modality's input at every layer."""

    def __init__(self, width: int, heads: int, layers: int, rate: float, attention_rate: float = 0.0, expansion: int = 4) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(width, heads, rate, attention_rate, expansion) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def last_projections(self) -> list[nn.Parameter]:
        return cast(Layer, self.layers[-1]).attention.projections()

    def forward(
        self, tokens: Tokens, source: Tokens | None = None, only: Tensor | None = None, trace: Trace | None = None
    ) -> Tensor:
        """(tokens, width). With `only`, (samples, width) in the batch's order: the last layer skips the rest."""
        for depth, layer in enumerate(self.layers, 1):
            tokens = Tokens(layer(tokens, source, only if depth == len(self.layers) else None, trace), tokens.layout)
        states = self.norm(tokens.states)
        return states if only is None else states.index_select(0, tokens.layout.restore)
