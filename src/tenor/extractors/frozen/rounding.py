"""From floats to bytes and back, around an integer product.

In PyTorch these steps are a dozen passes over memory, which take longer than the product. Numba compiles each into
one loop, for the processor at hand, and keeps the result beside this file.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# Seven bits: AVX2 adds two products in 16 bits, which full-range weights would overflow.
_LARGEST_WEIGHT, _LARGEST_INPUT = np.float32(63), np.float32(255)
_HALF, _ONE = np.float32(0.5), np.float32(1)
_ROWS_PER_TILE = 32
# Abramowitz and Stegun's 7.1.28: erfc(z) is this polynomial to the power -16, within 3e-7. Here z is |x| / √2.
_ERFC = tuple(
    np.float32(factor / 2 ** (power / 2))
    for power, factor in zip(
        range(6, 0, -1),
        (0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784),
        strict=True,
    )
)
_FLAT_FROM = np.float32(10)  # where erfc is as good as zero, and before the power overflows


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"nnan", "nsz", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written, as in some containers
        return numba.njit(**options)(function)


@_compiled
def _in_order(bits: np.int32) -> np.int32:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFF_FFFF))


@_compiled
def _extremes(row: np.ndarray, rounded: np.ndarray) -> tuple[np.float32, np.float32]:
    """Compared as integers, since a search among floats is not vectorised."""
    low, high = np.int32(0x7FFF_FFFF), np.int32(-0x7FFF_FFFF)
    for channel in range(len(row)):
        value = _in_order(np.float32(row[channel] * rounded[channel]).view(np.int32))
        low, high = min(low, value), max(high, value)
    return np.int32(_in_order(low)).view(np.float32), np.int32(_in_order(high)).view(np.float32)


@_compiled
def _mix_quarters(row: np.ndarray, mixed: np.ndarray) -> None:
    """Each four channels a quarter of the row apart, through a Hadamard matrix, to four neighbours."""
    size = len(row) // 4
    first, second, third, fourth = row[:size], row[size:], row[2 * size :], row[3 * size :]
    for at in range(size):
        a, b, c, d = first[at], second[at], third[at], fourth[at]
        half = (a + b + c + d) * _HALF
        mixed[4 * at], mixed[4 * at + 1], mixed[4 * at + 2], mixed[4 * at + 3] = half - a, half - b, half - c, half - d


@_compiled
def rotate(rows: np.ndarray, rotated: np.ndarray) -> None:
    """Spread each channel evenly over 64. Lengths and angles stay as they were."""
    spare = np.empty(rows.shape[1], np.float32)
    for index in range(len(rows)):
        _mix_quarters(rows[index], rotated[index])
        _mix_quarters(rotated[index], spare)
        _mix_quarters(spare, rotated[index])


@_compiled
def round_weights(
    weight: np.ndarray, rounded: np.ndarray, codes: np.ndarray, scales: np.ndarray, totals: np.ndarray
) -> None:
    """(outputs, inputs) to `codes` (inputs, outputs), with each output's scale and the sum of its rounded weights.

    `rounded` is 1 for the input channels that take part, and 0 for the others.
    """
    tile = np.empty((_ROWS_PER_TILE, len(rounded)), np.int8)  # small enough to be turned over in the nearest cache
    for start in range(0, len(weight), _ROWS_PER_TILE):
        count = min(_ROWS_PER_TILE, len(weight) - start)
        for index in range(count):
            row, row_codes, total = weight[start + index], tile[index], np.int32(0)
            low, high = _extremes(row, rounded)
            scale = max(high, -low, np.float32(1e-12)) / _LARGEST_WEIGHT
            for channel in range(len(row)):
                row_codes[channel] = code = np.int32(np.rint(row[channel] * rounded[channel] / scale))
                total += code
            scales[start + index], totals[start + index] = scale, total
        for channel in range(len(rounded)):
            column = codes[channel, start:]
            for index in range(count):
                column[index] = tile[index, channel]


@_compiled
def round_inputs(inputs: np.ndarray, rounded: np.ndarray, codes: np.ndarray, grids: np.ndarray) -> None:
    """Each row to `codes` on a grid of its own. `grids` gets its lowest value and its step."""
    for index in range(len(inputs)):
        row, row_codes = inputs[index], codes[index]
        low, high = _extremes(row, rounded)
        step = max(high - low, np.float32(1e-20)) / _LARGEST_INPUT
        grids[index, 0], grids[index, 1] = low, step
        per_step = _ONE / step
        for channel in range(len(row)):
            row_codes[channel] = np.int32((row[channel] * rounded[channel] - low) * per_step + _HALF)


@_compiled
def _gelu(value: np.float32) -> np.float32:
    size, power = min(abs(value), _FLAT_FROM), np.float32(0)
    for factor in _ERFC:
        power = (power + factor) * size
    power += _ONE
    for _ in range(4):
        power *= power
    return max(value, np.float32(0)) - _HALF * size / power


@_compiled
def restore_outputs(
    sums: np.ndarray,
    grids: np.ndarray,
    terms: np.ndarray,
    inputs: np.ndarray,
    exact: np.ndarray,
    gelu: bool,
    outputs: np.ndarray,
) -> None:
    """From the integer product to `outputs`.

    The rows of `terms` are the weights' scales and totals, the bias, and the weights of each `exact` input channel.
    """
    scales, totals, bias = terms[0], terms[1], terms[2]
    for index in range(len(sums)):
        row, row_sums, low, step = outputs[index], sums[index], grids[index, 0], grids[index, 1]
        for output in range(len(row)):
            row[output] = (np.float32(row_sums[output]) * step + totals[output] * low) * scales[output] + bias[output]
        for place in range(len(exact)):
            value, weights = inputs[index, exact[place]], terms[3 + place]
            for output in range(len(row)):
                row[output] += value * weights[output]
        if gelu:
            for output in range(len(row)):
                row[output] = _gelu(row[output])
