"""Code from outside Tenor, which runs only if the user names it or has installed it with an entry point."""

import ast
import hashlib
import os
import re
import sys
import traceback
import uuid
from collections.abc import Iterable, Iterator
from functools import reduce
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from tenor.system.errors import TenorError

REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")  # package.module:Class


def installed(group: str) -> dict[str, str]:
    """The names that installed packages offer, each with its reference."""
    from importlib.metadata import entry_points  # here, because `tenor --help` imports this module

    return {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=group)}


def find(name: str, kind: str, built_in: Iterable[str]) -> Any:
    """What an entry point's name, or a reference, stands for. `name` must come from the user, and never from a file."""
    offered = {} if REFERENCE.fullmatch(name) else installed(f"tenor.{kind}s")
    if name in offered:
        return _imported(offered[name])
    if not REFERENCE.fullmatch(name):
        raise TenorError(
            f"There is no {kind} '{name}'. Choose from: {', '.join(dict.fromkeys([*built_in, *offered]))}. "
            f"Or name your own, as in mine:My{kind.capitalize()} for a class in mine.py."
        )
    # The current folder comes first for this import, or an installed copy would hide the file that is being edited.
    # Then it goes last, where no file in it can take the place of a library.
    sys.path.insert(0, here := os.getcwd())
    try:
        return _imported(name)
    finally:
        sys.path.remove(here)
        if here not in sys.path:
            sys.path.append(here)


def _imported(reference: str) -> Any:
    name, _, attributes = reference.partition(":")
    try:
        module = import_module(name)
    except Exception as error:  # it is the user's code, which may raise anything
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise TenorError(f"There is no module {name} in {os.getcwd()}, and none is installed.") from None
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"
        raise TenorError(f"Could not import {name}: {type(error).__name__}: {error}{where}.") from error
    try:
        return reduce(getattr, attributes.split("."), module)
    except AttributeError:
        raise TenorError(f"{getattr(module, '__file__', None) or name} has no {attributes}.") from None


def reference_of(code: Any) -> str:
    """Of a class or a function, by where it was defined."""
    return f"{code.__module__}:{code.__qualname__}"


def _imports(name: str, source: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), sys.modules[name].__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def source_digest(module: str) -> str:
    """Changes with a module's file, or with any that it has imported from its own package or the current folder."""
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
        if name in sources or not file.endswith(".py") or not os.path.isfile(file):
            continue
        is_here = Path(file) == Path.cwd() / f"{package}.py" or Path(file).is_relative_to(Path.cwd() / package)
        if (is_here and package != "tenor") or package == module.partition(".")[0]:
            sources[name] = Path(file).read_bytes()
            waiting += _imports(name, sources[name])
    if not sources:  # a notebook's code may have changed at any time
        return uuid.uuid4().hex
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:16]
