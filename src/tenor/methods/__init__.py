"""Trainable methods. A new one is a file here and a line in METHODS."""

from typing import Any

from tenor.errors import TenorError
from tenor.methods.base import Method
from tenor.methods.early_fusion import EarlyFusion
from tenor.methods.experts import Experts
from tenor.methods.late_fusion import LateFusion
from tenor.methods.mctn import Mctn
from tenor.methods.mmin import Mmin
from tenor.methods.mult import Mult
from tenor.methods.pamd import Pamd
from tenor.methods.smil import Smil
from tenor.methods.tate import Tate
from tenor.methods.tfr_net import TfrNet

METHODS: dict[str, type[Method[Any]]] = {
    "experts": Experts,
    "late-fusion": LateFusion,
    "early-fusion": EarlyFusion,
    "mult": Mult,
    "pamd": Pamd,
    "mctn": Mctn,
    "mmin": Mmin,
    "tfr-net": TfrNet,
    "smil": Smil,
    "tate": Tate,
}


def find_method(name: str) -> type[Method[Any]]:
    if name not in METHODS:
        raise TenorError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
