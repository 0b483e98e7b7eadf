"""Trainable methods. A new one is a file here and a line in METHODS."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tenor.system.errors import TenorError

if TYPE_CHECKING:
    from tenor.methods.base import Method

# Named and not imported, so that `tenor --help` can list them without PyTorch.
METHODS = {
    "experts": "experts.method:Experts",
    "hurdle": "experts.hurdle:Hurdle",
    "late-fusion": "late_fusion:LateFusion",
    "early-fusion": "early_fusion:EarlyFusion",
    "mult": "mult:Mult",
    "pamd": "pamd.method:Pamd",
    "mctn": "mctn:Mctn",
    "mmin": "mmin:Mmin",
    "tfr-net": "tfr_net:TfrNet",
    "smil": "smil:Smil",
    "tate": "tate:Tate",
    "tfn": "tfn:Tfn",
    "lmf": "lmf:Lmf",
    "mfn": "mfn:Mfn",
    "misa": "misa:Misa",
    "self-mm": "self_mm:SelfMm",
    "mmim": "mmim:Mmim",
    "almt": "almt:Almt",
    "lnln": "lnln:Lnln",
}


def find_method(name: str) -> "type[Method[Any]]":
    if name not in METHODS:
        raise TenorError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return resolve_name(f"{__name__}.{METHODS[name]}")
