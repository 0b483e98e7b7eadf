"""Trainable methods. A new one is a file here and a line in METHODS."""

from typing import Any

from tenor.errors import TenorError
from tenor.methods.base import Method
from tenor.methods.early_fusion import EarlyFusion
from tenor.methods.late_fusion import LateFusion

METHODS: dict[str, type[Method[Any]]] = {
    "late-fusion": LateFusion,
    "early-fusion": EarlyFusion,
}


def find_method(name: str) -> type[Method[Any]]:
    if name not in METHODS:
        raise TenorError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
