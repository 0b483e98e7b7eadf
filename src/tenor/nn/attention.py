"""Multi-head attention on packed tokens, for several streams at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.nn.dropout import dropout

# On a CPU the fused kernel pays a fixed price per head, which only longer sequences earn back.
_FUSED_FROM_KEYS = 100


def attend(
    query: Tensor,
    key_value: Tensor,
    bias: Tensor | None,
    heads: int,
    rate: float = 0.0,
    maps: list[Tensor] | None = None,
) -> Tensor:
    """One bucket: queries (streams, samples, slots, width) and keys beside values (streams, samples, keys, 2 × width).

    `bias` is (streams × samples, 1, 1, keys). The weights, averaged over heads, are appended to `maps`.
    """
    streams, samples, slots, width = query.shape
    keys, size = key_value.shape[2], width // heads
    if maps is None and (keys >= _FUSED_FROM_KEYS or not query.is_cpu):
        key, value = key_value.reshape(-1, keys, 2, heads, size).permute(2, 0, 3, 1, 4)
        by_head = query.reshape(-1, slots, heads, size).transpose(1, 2)
        result = F.scaled_dot_product_attention(by_head, key, value, bias, rate)
        return result.transpose(1, 2).reshape(streams, -1, width)
    # Steps go last and weights are held as (keys, slots): both keep the innermost loops long and contiguous.
    key, value = key_value.unflatten(3, (2, heads, size)).permute(3, 0, 1, 4, 5, 2).reshape(2, -1, size, keys)
    by_head = query.transpose(2, 3).reshape(-1, size, slots)
    offset = query.new_zeros(()) if bias is None else bias.expand(-1, heads, -1, -1).reshape(-1, keys, 1)
    weights = torch.baddbmm(offset, key.transpose(1, 2), by_head, alpha=size**-0.5).softmax(1)
    if maps is not None:
        maps.append(weights.view(streams, samples, heads, keys, slots).mean(2).transpose(2, 3))
    result = torch.bmm(value, dropout(weights, rate, True))
    return result.view(streams, samples, width, slots).transpose(2, 3).reshape(streams, -1, width)
