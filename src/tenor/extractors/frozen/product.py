"""A product with a fixed matrix, by ONNX Runtime, which has 8-bit and 32-bit kernels for x86 and ARM alike."""

import os

import numpy as np

# Its official builds report to Microsoft unless this is set when they are first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()  # for a program that had imported it before

_FLOAT, _UINT8, _INT8, _INT32 = 1, 2, 3, 6  # ONNX's names for types


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def model_of(matrix: np.ndarray) -> bytes:
    """The model `products = rows @ matrix`, without the matrix's values. The field numbers are onnx.proto's.

    The onnx package would write it too, but takes as long to import as half of PyTorch.
    """
    operator, kinds = (
        (b"MatMulInteger", (_UINT8, _INT8, _INT32)) if matrix.dtype == np.int8 else (b"MatMul", [_FLOAT] * 3)
    )

    def value(name: bytes, kind: int) -> bytes:
        return _field(1, name) + _field(2, _field(1, _field(1, kind)))

    node = _field(1, b"rows") + _field(1, b"matrix") + _field(2, b"products") + _field(4, operator)
    elsewhere = _field(13, _field(1, b"location") + _field(2, b"memory")) + _field(14, 1)
    constant = b"".join(_field(1, size) for size in matrix.shape) + _field(2, kinds[1]) + _field(8, b"matrix")
    ends = _field(11, value(b"rows", kinds[0])) + _field(12, value(b"products", kinds[2]))
    graph = _field(1, node) + _field(2, b"product") + _field(5, constant + elsewhere) + ends
    return _field(1, 8) + _field(7, graph) + _field(8, _field(2, 13))


class Product:
    """Unsigned bytes times a matrix of signed bytes, summed exactly; or floats times floats. It uses one thread."""

    def __init__(self, matrix: np.ndarray) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # With an arena, each of a network's layers would hold on to its largest result.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        values = onnxruntime.OrtValue.ortvalue_from_numpy(matrix := np.ascontiguousarray(matrix))
        options.add_external_initializers(["matrix"], [values])
        self._session = onnxruntime.InferenceSession(model_of(matrix), options, ["CPUExecutionProvider"])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._session.run(["products"], {"rows": rows})[0]
