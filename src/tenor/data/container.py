"""The file that holds a store or a model: safetensors arrays, a JSON header and checksums."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tenor.system.errors import TenorError
from tenor.system.files import PathLike, atomic_write

FORMAT_VERSIONS = {"store": 1, "model": 2, "checkpoint": 1}
_DTYPES = {"F32": "<f4", "F64": "<f8", "F16": "<f2", "I32": "<i4", "I64": "<i8", "U8": "u1", "BOOL": "?"}


@dataclass(frozen=True)
class Contents:
    kind: str
    version: int
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def _checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    crc = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def write(path: PathLike, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    dense = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    text = json.dumps({"kind": kind, "version": FORMAT_VERSIONS[kind], **header})
    with atomic_write(path) as draft:
        try:
            # One metadata entry, because safetensors writes several in no fixed order.
            save_file(dense, draft, {"tenor": f"{_checksum(text, dense)} {text}"})
        except SafetensorError as error:
            raise OSError(error) from error


def is_container(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(32)[8:].startswith(b'{"__metadata__"')


def read(path: PathLike, kind: str | None = None, verify: bool = True) -> Contents:
    """Map the file's arrays into memory, after checking its kind, version and checksum."""
    file = Path(path)
    if not file.is_file():
        raise TenorError(f"There is no {kind or 'store or model'} file at {file}.")
    damaged = f"{file} is not a whole Tenor {kind or 'store or model'}: it is truncated, altered or something else."
    try:
        with safe_open(file, "numpy") as opened:
            checksum, text = (opened.metadata() or {})["tenor"].split(" ", 1)
        header = json.loads(text)
        found, version = header.pop("kind"), header.pop("version")
        if version > FORMAT_VERSIONS[found]:
            raise TenorError(f"{file} has format version {version}, from a newer Tenor. Upgrade to open it.")
        arrays = _mapped_arrays(file)
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise TenorError(damaged) from error
    if verify and _checksum(text, arrays) != checksum:
        raise TenorError(damaged)
    if kind not in (None, found):
        raise TenorError(f"{file} is a {found}, but a {kind} is needed here.")
    return Contents(found, version, header, arrays)


def _mapped_arrays(file: Path) -> dict[str, np.ndarray]:
    # safetensors' NumPy reader copies each array, and a store may be larger than memory.
    raw = np.asarray(np.memmap(file, np.uint8, "r"))
    start = 8 + int(raw[:8].view("<u8")[0])
    layout = json.loads(raw[8:start].tobytes())
    del layout["__metadata__"]
    body = raw[start:]
    return {
        name: body[slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in layout.items()
    }


def section(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    """Copies of the arrays named `name/...`, by the rest of their names."""
    return {key.removeprefix(f"{name}/"): np.array(a) for key, a in arrays.items() if key.startswith(f"{name}/")}
