"""Naming an option in a message, in the words of the interface that the user is in."""

import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Literal

Interface = Literal["python", "command", "http"]
interface: ContextVar[Interface] = ContextVar("interface", default="python")


def option(name: str, value: object = None) -> str:
    """`name` and `value` are as Python takes them: `option("without", ["audio"])` is a command's `--without audio`."""
    if interface.get() == "python":
        return name if value is None else f"{name}={value!r}"
    words = _words(value)
    if interface.get() == "command":
        return shlex.join(["--column" if name == "columns" else f"--{name.replace('_', '-')}", *words])
    if name == "columns" and isinstance(value, Mapping):
        return "&".join(f"{field}_column={column}" for field, column in value.items())
    return "&".join(f"{name}={word}" for word in words) or name


def _words(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [] if value is None or value is True else [str(value)]
