"""Trainable methods. Tenor's own are each a file here and a line in METHODS."""

import os
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tenor.system import own_code
from tenor.system.errors import TenorError
from tenor.system.wording import interface

if TYPE_CHECKING:
    from tenor.methods.base import Method

# A name in METHODS or of an entry point, `module:Class`, or the class.
MethodLike = str | type[Any]
# The environment variable in which the user names the classes that model files may use.
ALLOWED = "TENOR_METHODS"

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


def find_method(method: MethodLike) -> type[Method[Any]]:
    """A method that the user named. It may import their code, so a file's word goes to `method_of_file` instead."""
    from tenor.methods.base import Method

    if isinstance(method, str) and method in METHODS:
        return resolve_name(f"{__name__}.{METHODS[method]}")
    found = own_code.find(method, "method", METHODS) if isinstance(method, str) else method
    if not (isinstance(found, type) and issubclass(found, Method)) or found.forward is Method.forward:
        raise TenorError(f"{method} is not a method: a subclass of tenor.methods.base.Method that has a `forward`.")
    return found


def name_of(method: type[Method[Any]]) -> str:
    """Its name in METHODS, or else where it is defined, however the user came to it."""
    reference = own_code.reference_of(method)
    return next((name for name, place in METHODS.items() if reference == f"{__name__}.{place}"), reference)


def code_of(method: type[Method[Any]]) -> list[str]:
    """What tells its saved work from that of other code, or of the same class before an edit. Nothing for Tenor's."""
    name = name_of(method)
    return [] if name in METHODS else [name, own_code.source_digest(method.__module__)]


def method_of_file(name: str, path: object) -> type[Method[Any]]:
    """The method that a model file names, from among Tenor's, the installed ones and those that the user allows."""
    if name in METHODS:
        return find_method(name)
    if not own_code.REFERENCE.fullmatch(name):
        raise TenorError(f"{path} needs the method '{name:.80}', which this version of Tenor doesn't have.")

    def class_name(reference: str) -> str:
        return reference.replace(":", ".").rpartition(".")[2]

    allowed = {reference: reference for reference in os.environ.get(ALLOWED, "").replace(",", " ").split()}
    # A script's classes have no lasting module name, and a package may offer a class under a shorter path.
    in_script = name.startswith("__main__:")
    for offered, reference in (allowed if in_script else allowed | own_code.installed("tenor.methods")).items():
        if class_name(reference) == class_name(name) and (name_of(found := find_method(offered)) == name or in_script):
            return found
    reference = f"MODULE:{class_name(name)}" if in_script else name
    keyword = f"load the model with tenor.load(path, method={class_name(name)}), or " * (interface.get() == "python")
    raise TenorError(
        f"{path} needs the method {name}, and a model file can't make Tenor import code. If you trust that code, "
        f"{keyword}set the environment variable {ALLOWED}={reference}."
    )
