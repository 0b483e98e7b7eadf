"""Media that come as bytes or Python objects, and not as files."""

import io
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from tenor.data.cells import encodable
from tenor.system.errors import TenorError

# As Hugging Face datasets hold media.
MEDIA_CELL = pl.Struct({"bytes": pl.Binary, "path": pl.String})


def _is_sound(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]) > 0 and isinstance(value[1], Real)


def is_one_item(value: Any) -> bool:
    """As against a list of them."""
    if isinstance(value, str | bytes | bytearray | Mapping) or not hasattr(value, "__iter__") or _is_sound(value):
        return True
    is_array = hasattr(value, "__array__") and not hasattr(value, "to_frame")
    return is_array and np.asarray(value).dtype.kind in "iuf" and np.ndim(value) < 4


def _wav(samples: Any, rate: float) -> bytes:
    from scipy.io import wavfile

    sound = np.asarray(samples)
    if sound.ndim > 2 or sound.dtype.kind not in "iuf" or not 1 <= rate < 2**24:
        raise ValueError("a sound is (samples, rate), with samples of one or two dimensions")
    # Libraries disagree on whether channels come first, but there are always fewer of them than samples.
    sound = sound.T if sound.ndim == 2 and sound.shape[0] < sound.shape[1] else sound
    if sound.dtype not in (np.uint8, np.int16, np.int32):
        sound = np.nan_to_num(sound.astype(np.float32))
        sound /= max(np.abs(sound).max(initial=0), 1)
    file = io.BytesIO()
    wavfile.write(file, round(rate), np.ascontiguousarray(sound))
    return file.getvalue()


def _png(picture: Any) -> bytes:
    from PIL import Image, ImageOps

    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        is_unit = pixels.dtype.kind == "f" and pixels.max(initial=0) <= 1
        picture = Image.fromarray((pixels * 255 if is_unit else pixels).clip(0, 255).astype(np.uint8))
    upright, file = ImageOps.exif_transpose(picture), io.BytesIO()
    (upright if upright.mode in ("L", "RGBA", "I;16") else upright.convert("RGB")).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _cell(value: Any, kind: str) -> dict[str, Any]:
    if value is None or isinstance(value, str | os.PathLike):
        return {"path": value and encodable(str(value))}
    if isinstance(value, Mapping) and "array" not in value:
        return {"bytes": value.get("bytes"), "path": value.get("path")}
    if isinstance(value, Mapping):
        value = (value["array"], value["sampling_rate"])
    if isinstance(value, bytes | bytearray | memoryview):
        return {"bytes": bytes(value)}
    if hasattr(value, "read"):
        return {"bytes": value.read()}
    if kind == "image":
        return {"bytes": _png(value)}
    if kind == "audio" and _is_sound(value):
        return {"bytes": _wav(*value)}
    raise ValueError(
        "it takes a path or bytes" + ", or samples with their rate, as (samples, 16000)" * (kind == "audio")
    )


def media_cells(values: list[Any], kind: str) -> pl.Series:
    try:
        return pl.Series([_cell(value, kind) for value in values], dtype=MEDIA_CELL)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise TenorError(f"Could not read the {kind}: {error}.") from error
