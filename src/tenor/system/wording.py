"""Naming an option in a message, in the words of the interface that the user is in."""

import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Literal

Interface = Literal["python", "command", "http", "page"]
interface: ContextVar[Interface] = ContextVar("interface", default="python")

# What pages call each modality, for readers who haven't met the field's terms.
MODALITY_WORDS = {"text": "words", "audio": "voice", "vision": "face", "image": "picture"}
# The label of the served page's control for each option.
CONTROLS = {
    "text_column": "Column of texts",
    "time_column": "Column of dates",
    "sheet": "Sheet",
    "encoding": "Encoding",
    "speakers": "Voices in one channel",
    "language": "Spoken language",
    "transcriber": "Transcriber",
    "sentences": "A row per sentence",
    "subtitles": "Choose files",
    "by": "Compare by",
}


def option(name: str, value: object = None) -> str:
    """`name` and `value` are as Python takes them: `option("without", ["audio"])` is a command's `--without audio`."""
    if interface.get() == "python":
        return name if value is None else f"{name}={value!r}"
    words = _words(value)
    if interface.get() == "command":
        return shlex.join(["--column" if name == "columns" else f"--{name.replace('_', '-')}", *words])
    if name == "columns" and isinstance(value, Mapping):
        fields = [(f"{field}_column", str(column)) for field, column in value.items()]
    else:
        fields = [(name, word) for word in words]
    if interface.get() == "http":
        return "&".join(f"{field}={word}" for field, word in fields) or name
    return " and ".join(_on_page(field, word) for field, word in fields) or _on_page(name)


def _on_page(name: str, word: str = "") -> str:
    control = f"“{CONTROLS.get(name, name.replace('_', ' '))}”"
    is_placeholder = word in ("", "NAME", "FILE", "CODE", "N")
    return control if is_placeholder else f"“{word}” under {control}"


def _words(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [] if value is None or value is True else [str(value)]
