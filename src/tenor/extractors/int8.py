"""Linear layers in 8-bit integers, which a CPU multiplies twice as fast as floats.

Each token is scaled by its own range, and integer sums are exact. So a result depends neither on the
other tokens in a pass nor on the kernel that multiplies them. Where there is no such kernel, floats are
multiplied by the same rounded weights: that is as fast as plain floats, and differs only by the inputs' rounding.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors import float32
from tenor.system.device import has_wide_vectors

# Seven bits: AVX2 adds two products in 16 bits, which full-range weights would overflow.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255
_MOST_OUTLIERS, _OUTLYING = 4, 6.0  # times the typical channel's size
# oneDNN compiles and keeps a kernel for each number of rows, so a server would grow by hundreds of MB.
_ROW_STEP = 16


def outlying_channels(inputs: Tensor) -> Tensor:
    """Transformers have a few huge channels, the same for any text, which would leave the rest no precision."""
    sizes = inputs.square().mean(0).sqrt()
    largest = sizes.topk(min(_MOST_OUTLIERS, len(sizes)))
    return largest.indices[largest.values > _OUTLYING * sizes.mean()]


def layer(weight: Tensor, bias: Tensor, inputs: Tensor) -> Callable[[Tensor], Tensor]:
    """A frozen layer for inputs like these. `weight` is used up: copies of it would be much of a command's start."""
    exact = outlying_channels(inputs)
    if has_wide_vectors(weight.device) and _has_kernel():
        return Int8Linear(weight, bias, exact)
    exact_weights = weight[:, exact]
    scales = _round_to_codes(weight, exact)
    return partial(float32.linear, weight=weight.mul_(scales[:, None]).index_copy_(1, exact, exact_weights), bias=bias)


@cache
def _has_kernel() -> bool:
    return float32.computes_a_linear_layer(
        lambda weight, bias, inputs: Int8Linear(weight, bias, torch.arange(0)).multiply(inputs)
    )


def _round_to_codes(weight: Tensor, exact: Tensor) -> Tensor:
    """In place, with the `exact` columns zero. Returns each row's scale."""
    weight.index_fill_(1, exact, 0)
    scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-12) / _LARGEST_WEIGHT
    weight.div_(scales[:, None]).round_()
    return scales


class Int8Linear:
    """A frozen layer, whose `exact` input channels stay floats. Gradients pass through to its input, in integers."""

    def __init__(self, weight: Tensor, bias: Tensor, exact: Tensor) -> None:
        self._exact, exact_weights = exact, weight[:, exact].T
        self._scales = _round_to_codes(weight, exact)
        self._floats = torch.vstack([weight.sum(1) * self._scales, bias, exact_weights])
        self._codes = weight.to(torch.int8)
        self._no_shift = torch.zeros(len(weight), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(self._codes, None)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _StraightThrough.apply(inputs, self) if inputs.requires_grad else self.multiply(inputs)

    def multiply(self, inputs: Tensor) -> Tensor:
        rest = inputs.index_fill(1, self._exact, 0)
        low = rest.amin(1, keepdim=True)
        step = (rest.amax(1, keepdim=True) - low).clamp_(min=1e-20) / _LARGEST_INPUT
        # Half a step makes the cast round to the nearest. Two casts are faster than the direct one.
        codes = rest.sub_(low - step / 2).div_(step).to(torch.int16).to(torch.uint8)
        codes = F.pad(codes, (0, 0, 0, -len(codes) % _ROW_STEP))
        products = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, self._packed, self._scales, self._no_shift, None, 1.0, 0, torch.float32, "none", [], ""
        )[: len(inputs)]
        products.mul_(step).add_(self._floats[1]).addcmul_(low, self._floats[0])
        # One by one: a float matrix product would round differently from one size of pass to another.
        for column, weights in zip(inputs[:, self._exact].T, self._floats[2:], strict=True):
            products.addcmul_(column[:, None], weights)
        return products

    @cached_property
    def transposed(self) -> "Int8Linear":
        weight = (self._codes * self._scales[:, None]).T.contiguous().index_copy_(0, self._exact, self._floats[2:])
        return Int8Linear(weight, weight.new_zeros(len(weight)), self._exact[:0])


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Int8Linear) -> Tensor:
        context.layer = layer
        return layer.multiply(inputs).detach()  # no longer a view, so that callers may change it in place

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.transposed.multiply(gradients[0]), None
