"""Print docs/reference.md from the commands' and functions' own help: python scripts/write_reference.py."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from typing import Any

import typer.main

import tenor
from tenor.cli.commands import app

_INTRODUCTION = """# Reference

`scripts/write_reference.py` writes this page from the code. Exit statuses are in
[Scoring](scoring.md#what-is-missing-and-what-is-an-error), and [Inputs](inputs.md)
says what an INPUT or `source` can be.

| variable | meaning |
| --- | --- |
| `TENOR_CACHE` | The folder of the [feature cache](inputs.md#the-cache-and-pretrained-models) and of checkpoints. |
| `TENOR_MODELS` | A folder of pretrained models, which is searched before Hugging Face. |
| `TENOR_METHODS` | [Your own methods](adding-a-method.md), as `module:Class`, whose model files may be loaded. |
| `TENOR_TOKEN` | The token that `tenor serve` asks of clients. |"""

_READING = """Any mistake in a request or its input raises `tenor.TenorError`. `**reading` stands for these keywords:

| keyword | the command's option |
| --- | --- |
| `feature={"audio": PATH}` | `--feature`; arrays are taken too |
| `columns={"text": "Review"}` | `--column` |
| `label_range=(1, 5)` | `--label-range` |
| `without=["vision"]` | `--without` |
| `assume_same_features=True` | `--assume-same-features` |"""

_FUNCTIONS = (
    "load", "summary", "extract", "train", "adapt", "suggest", "evaluate", "benchmark", "serve", "inspect", "Stream",
)  # fmt: skip
_METHODS = {
    "Model": ("predict", "predict_batches", "save", "export", "describe"),
    "Stream": ("predict", "update", "reset"),
    "Store": ("open", "save", "split"),
}


def _row(parameter: Any) -> str:
    name = parameter.opts[0] if parameter.opts[0].startswith("-") else ""
    typed = " ".join(filter(None, [name, parameter.metavar])) or parameter.name.upper()
    default = "required" if parameter.required else parameter.default
    cells = (f"`{typed}`", "" if default is None or default is False else default, parameter.help or "")
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def _commands() -> Iterator[str]:
    for name, command in typer.main.get_command(app).commands.items():
        table = ["| option | default | meaning |", "| --- | --- | --- |", *map(_row, command.params)]
        yield from (f"### `tenor {name}`", command.help, "\n".join(table))


def _entry(name: str, target: Any) -> Iterator[str]:
    signature = inspect.signature(target, annotation_format=Format.STRING)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    yield f"### `{name}`"
    yield f"`{name}{inspect.Signature(plain)}`"
    yield re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.getdoc(target) or "")


def _functions() -> Iterator[str]:
    for name in _FUNCTIONS:
        yield from _entry(f"tenor.{name}", getattr(tenor, name))
    for owner, names in _METHODS.items():
        for name in names:
            yield from _entry(f"{owner}.{name}", getattr(getattr(tenor, owner), name))


if __name__ == "__main__":
    print("\n\n".join(filter(None, [_INTRODUCTION, "## Commands", *_commands(), "## Python", _READING, *_functions()])))
