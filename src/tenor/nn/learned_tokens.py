"""Pre-norm transformers on a few learned tokens, as ALMT and LNLN have them: GELU, and heads of any width."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.nn.attention import attend
from tenor.nn.vectors import mlp

_POSITIONS = 512  # later steps share the last


@dataclass(frozen=True)
class Sizes:
    width: int
    heads: int
    head_width: int


def attention(queries: Tensor, pairs: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Queries (samples, tokens, width) on keys beside values (samples, keys, 2 × width)."""
    bias = None if mask is None else torch.where(mask, 0.0, -torch.inf)[:, None, None]
    return attend(queries[None], pairs[None], bias, heads).view_as(queries)


class Block(nn.Module):
    def __init__(self, sizes: Sizes, cross: bool = False) -> None:
        super().__init__()
        width, inner, self.heads = sizes.width, sizes.heads * sizes.head_width, sizes.heads
        self.norm = nn.LayerNorm(width)
        self.source_norm = nn.LayerNorm(width) if cross else nn.Identity()
        self.query = nn.Linear(width, inner, bias=False)
        self.key_value = nn.Linear(width, 2 * inner, bias=False)
        self.out = nn.Linear(inner, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), mlp(width, width, width, activation=nn.GELU))

    def forward(
        self, states: Tensor, source: Tensor | None = None, mask: Tensor | None = None, kept: int | None = None
    ) -> Tensor:
        """The first `kept` states, after they have attended to the source or else to all the states."""
        normed = self.norm(states)
        pairs = self.key_value(normed if source is None else self.source_norm(source))
        states = states[:, :kept] + self.out(attention(self.query(normed[:, :kept]), pairs, self.heads, mask))
        return states + self.feed_forward(states)


class Positions(nn.Module):
    def __init__(self, width: int, count: int = _POSITIONS) -> None:
        super().__init__()
        self.codes = nn.Parameter(0.02 * torch.randn(count, width))

    def forward(self, states: Tensor) -> Tensor:
        return states + self.codes[torch.arange(states.shape[1], device=states.device).clamp(max=len(self.codes) - 1)]


class Summariser(nn.Module):
    """Learned tokens are put before a sequence, and only they are kept. Of no steps, they make a learned constant."""

    def __init__(self, sizes: Sizes, tokens: int, layers: int, positions: int = _POSITIONS) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(tokens, sizes.width))
        self.positions = Positions(sizes.width, positions)
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(layers))

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        """Left-aligned (samples, steps, width) to (samples, tokens, width)."""
        states = torch.cat([self.tokens.expand(len(steps), -1, -1), self.positions(steps)], 1)
        mask = None if mask is None else F.pad(mask, (len(self.tokens), 0), value=True)
        for block in self.blocks:
            states = block(states, mask=mask, kept=len(self.tokens) if block is self.blocks[-1] else None)
        return states
