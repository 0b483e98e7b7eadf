"""The pre-norm transformer layer, of which Whisper, DINOv2 and SigLIP are all made."""

from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors.frozen.linear import Linear
from tenor.extractors.frozen.weights import Norm

_HEAD_WIDTH = 64  # in every size of those three
_LONG = 300  # steps, from which attention gains more from 16 bits than the conversion costs


@cache
def _multiplies_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def split_heads(states: Tensor, parts: int = 1) -> Tensor:
    """(batch, steps, parts × width) to (parts, batch, heads, steps, width of a head).

    A long sequence comes in 16 bits where that is faster, which is still twice the bits of the layer that made it.
    """
    if states.shape[1] >= _LONG and states.is_cpu and _multiplies_bfloat16():
        states = states.bfloat16()
    return states.unflatten(2, (parts, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """From heads apart to (batch, steps, width)."""
    return F.scaled_dot_product_attention(queries.to(keys.dtype), keys, values).transpose(1, 2).flatten(2).float()


@dataclass(frozen=True)
class FeedForward:
    norm: Norm
    expand: Linear
    output: Linear

    def __call__(self, states: Tensor) -> Tensor:
        return self.output(self.expand(self.norm(states), gelu=True)).add_(states)


@dataclass(frozen=True)
class Attention:
    """Its parts, for a decoder to use one by one; or, called, self-attention over whole sequences."""

    norm: Norm
    project: Linear  # to queries, keys and values
    output: Linear

    def __call__(self, states: Tensor) -> Tensor:
        return self.output(attend(*split_heads(self.project(self.norm(states)), 3))).add_(states)


@dataclass(frozen=True)
class EncoderLayer:
    attention: Attention
    feed_forward: FeedForward

    def __call__(self, states: Tensor) -> Tensor:
        """(batch, steps, width)."""
        return self.feed_forward(self.attention(states))
