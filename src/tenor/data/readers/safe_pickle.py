"""Unpickling arrays and plain containers, and nothing else.

Even NumPy's own constructors are kept from the file, because they can be made to read raw pointers.
The file only fills inert records, and arrays are then built on those bytes without a copy.
"""

import io
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tenor.system.errors import TenorError

_TORCH_STORAGES = {
    "FloatStorage": "f4", "DoubleStorage": "f8", "HalfStorage": "f2", "LongStorage": "i8",
    "IntStorage": "i4", "ShortStorage": "i2", "CharStorage": "i1", "ByteStorage": "u1", "BoolStorage": "?",
}  # fmt: skip


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"arrays of type {code} are not supported")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[1] == ">":
            self.dtype = self.dtype.newbyteorder(">")


class _Array:
    def __init__(self, *_: object) -> None:
        self.array: np.ndarray = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, fortran, data = state[-4:]
        if kind.dtype.kind == "O":
            self.array = np.fromiter(data, object, len(data)).reshape(shape)
        else:
            self.array = _from_buffer(data, kind, shape, "F" if fortran else "C")


def _as_bytes(data: Any, *_: object) -> Any:
    return data.encode("latin-1") if isinstance(data, str) else data


def _from_buffer(data: Any, kind: _Dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(_as_bytes(data), kind.dtype)
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)


def _scalar(kind: _Dtype, data: Any) -> Any:
    return _from_buffer(data, kind, (), "C").item() if kind.dtype.itemsize else ""


def _storage(data: bytes) -> np.ndarray:
    """PyTorch's old layout: five small pickles, a count, then the values."""
    stream = io.BytesIO(data)
    described = [_Unpickler(stream).load() for _ in range(5)][3]
    return np.frombuffer(data, "<" + _TORCH_STORAGES[described[1]], offset=stream.tell() + 8)


def _tensor(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> Any:
    if storage.dtype.kind not in "biuf" or math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its data")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])


_ADMITTED: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.storage._load_from_bytes": _storage,
    "_codecs.encode": _as_bytes,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "builtins.bytes": lambda: b"",
    "builtins.dict": lambda: {},  # noqa: PIE807 - the real ones would take arguments
    "builtins.list": lambda: [],  # noqa: PIE807
    "builtins.set": set,
}


class _Refused(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _TORCH_STORAGES:
            return name
        full = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if full not in _ADMITTED:
            raise _Refused(full)
        # A fresh wrapper, so that the file can't set attributes on anything shared.
        return lambda *arguments: _ADMITTED[full](*arguments)

    def persistent_load(self, description: Any) -> Any:
        return description


def load(path: Path) -> Any:
    """The file's contents. Pass anything that should be an array through `plain`."""
    try:
        with path.open("rb") as file:
            return _Unpickler(file).load()
    except _Refused as refused:
        raise TenorError(
            f"{path} was refused: it asks to run {refused}. Tenor reads only arrays and plain containers from pickles."
        ) from None
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise TenorError(f"{path} is damaged or not a pickle of arrays: {error!r}") from error


def plain(value: Any, depth: int = 3) -> Any:
    """`value` with real arrays in place of the records, down to `depth` levels of lists."""
    if isinstance(value, _Array):
        value = value.array.tolist() if value.array.dtype.kind == "O" else value.array
    if isinstance(value, list | tuple) and depth and not (value and isinstance(value[0], float | int)):
        return [plain(item, depth - 1) for item in value]
    return value
