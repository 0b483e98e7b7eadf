"""Frozen linear layers, in floats or in 8-bit integers, which a CPU multiplies several times as fast.

In integers each row is scaled by its own range, and the sums are exact. So a row's result depends neither on the rows
beside it nor on the kernel that multiplies them.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors.frozen import rounding
from tenor.extractors.frozen.product import Product
from tenor.system.threads import in_parallel, thread_count

_MOST_OUTLIERS, _OUTLYING = 4, 6.0  # times the typical channel's size
_ROWS_PER_SHARE = (64, 384)  # the fewest that are worth a thread, and the most that stay in its cache
_NO_CHANNELS = np.zeros(0, np.int64)


def outlying_channels(inputs: Tensor) -> np.ndarray:
    """Transformers have a few huge channels, the same for any text, which would leave the rest no precision."""
    sizes = inputs.square().mean(0).sqrt()
    largest = sizes.topk(min(_MOST_OUTLIERS, len(sizes)))
    return largest.indices[largest.values > _OUTLYING * sizes.mean()].cpu().numpy()


class Linear:
    """Gradients pass through it to its input."""

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        """(..., inputs) to (..., outputs), and through a GELU if asked."""
        raise NotImplementedError


def frozen_linear(
    weight: Tensor, bias: Tensor, device: torch.device, bits: int, exact: np.ndarray | None = None
) -> Linear:
    """From floats on the CPU. In 8 bits, the `exact` input channels stay floats; if none are known, all are mixed."""
    if device.type != "cpu":
        weight = Int8Linear(weight, bias, exact).weight() if bits == 8 and exact is not None else weight
        return TorchLinear(weight.to(device), bias.to(device))
    if bits == 32:
        return Float32Linear(weight, bias)
    return RotatedInt8Linear(weight, bias) if exact is None else Int8Linear(weight, bias, exact)


class TorchLinear(Linear):
    """For a GPU. Given an 8-bit layer's weights, it differs from that layer only by the rounding of the inputs."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight, self._bias = weight, bias

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        outputs = F.linear(inputs, self._weight, self._bias)
        return F.gelu(outputs) if gelu else outputs


class _CpuLinear(Linear):
    """It keeps no weights beside the product's own copy."""

    def __init__(self, weight: Tensor, bits: int) -> None:
        self._output_width, self._input_width = weight.shape
        self._bits = bits

    def weight(self) -> Tensor:
        """(outputs, inputs), as they are multiplied."""
        raise NotImplementedError

    def _fill(self, inputs: np.ndarray, gelu: bool, outputs: np.ndarray) -> None:
        raise NotImplementedError

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        if not inputs.requires_grad:
            return self.multiply(inputs, gelu)
        outputs = _StraightThrough.apply(inputs, self)
        return F.gelu(outputs) if gelu else outputs

    def multiply(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        rows = np.ascontiguousarray(inputs.numpy(force=True)).reshape(-1, self._input_width)
        outputs = np.empty((len(rows), self._output_width), np.float32)
        fewest, most = _ROWS_PER_SHARE
        threads = min(len(rows) // fewest, thread_count())
        if (shares := threads * (1 + len(rows) // (most * thread_count()))) < 2:
            self._fill(rows, gelu, outputs)
        else:
            parts = [slice(*ends) for ends in pairwise(len(rows) * share // shares for share in range(shares + 1))]
            list(in_parallel(lambda part: self._fill(rows[part], gelu, outputs[part]), parts))
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], self._output_width))

    @cached_property
    def transposed(self) -> Linear:
        bias = torch.zeros(self._input_width)
        return frozen_linear(self.weight().T, bias, torch.device("cpu"), self._bits, _NO_CHANNELS)


class Float32Linear(_CpuLinear):
    """PyTorch's own library leaves half of an AMD processor's width unused."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__(weight, 32)
        self._product, self._bias = Product(weight.T.contiguous().numpy()), bias.numpy().copy()

    def weight(self) -> Tensor:
        return torch.from_numpy(self._product(np.eye(self._input_width, dtype=np.float32)).T)

    def _fill(self, inputs: np.ndarray, gelu: bool, outputs: np.ndarray) -> None:
        np.add(self._product(inputs), self._bias, outputs)
        if gelu:
            torch.ops.aten.gelu_(torch.from_numpy(outputs))


class Int8Linear(_CpuLinear):
    def __init__(self, weight: Tensor, bias: Tensor, exact: np.ndarray) -> None:
        super().__init__(weight, 8)
        values = np.ascontiguousarray(weight.numpy())
        self._exact, self._rounded = exact, np.ones(self._input_width, np.float32)
        self._rounded[exact] = 0
        codes, (scales, totals) = np.empty(values.T.shape, np.int8), np.zeros((2, len(values)), np.float32)
        rounding.round_weights(values, self._rounded, codes, scales, totals)
        self._product, self._terms = Product(codes), np.vstack([scales, totals, bias.numpy(), *values.T[exact]])

    def weight(self) -> Tensor:
        columns = self._product(np.eye(self._input_width, dtype=np.uint8)).astype(np.float32) * self._terms[0]
        columns[self._exact] = self._terms[3:]
        return torch.from_numpy(columns.T)

    def _fill(self, inputs: np.ndarray, gelu: bool, outputs: np.ndarray) -> None:
        codes, grids = np.empty(inputs.shape, np.uint8), np.empty((len(inputs), 2), np.float32)
        rounding.round_inputs(inputs, self._rounded, codes, grids)
        rounding.restore_outputs(self._product(codes), grids, self._terms, inputs, self._exact, gelu, outputs)


def _rotated(rows: np.ndarray) -> np.ndarray:
    rounding.rotate(np.ascontiguousarray(rows), rotated := np.empty(rows.shape, np.float32))
    return rotated


class RotatedInt8Linear(Int8Linear):
    """For outliers that move from channel to channel, as in Whisper's encoder, whose error this cuts to a third.

    Inputs and weights are turned alike, which keeps their products and flattens their peaks.
    The number of inputs is a multiple of four.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__(torch.from_numpy(_rotated(weight.numpy())), bias, _NO_CHANNELS)

    def weight(self) -> Tensor:
        return super().weight() @ torch.from_numpy(_rotated(np.eye(self._input_width, dtype=np.float32))).T

    def _fill(self, inputs: np.ndarray, gelu: bool, outputs: np.ndarray) -> None:
        super()._fill(_rotated(inputs), gelu, outputs)


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: _CpuLinear) -> Tensor:
        context.layer = layer
        return layer.multiply(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.transposed(gradients[0]), None
