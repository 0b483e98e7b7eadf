"""Where a command's results go, and its exit status."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from tenor.reports.text import frames_text
from tenor.system.errors import TenorError
from tenor.system.files import BUNDLED_MODELS, check_output

if TYPE_CHECKING:
    import polars as pl

    from tenor.api.inputs import Reading


def check_outputs(outputs: list[Path | None], force: bool, reading: Reading, *inputs: Path | None) -> None:
    named = [output for output in outputs if output is not None]
    if len({output.resolve() for output in named}) < len(named):
        raise TenorError(f"Two outputs have the same name, {named[0]}.")
    sources = [*filter(None, inputs), *(reading.get("feature") or {}).values(), *BUNDLED_MODELS.values()]
    for output in named:
        check_output(output, force, [*sources, reading.get("subtitles"), *_if_read(output, sources)])


def _if_read(output: Path, sources: list[Path]) -> list[Path]:
    if not os.path.exists(output):
        return []
    from tenor.data.readers.inputs import may_be_read

    return [output] if may_be_read(output, sources) else []


def exit_if_unreadable(unreadable: int, rows: int | None = None) -> None:
    if unreadable:
        raise Exit(2 if unreadable == rows else 1)


def show(text: str) -> bool:
    """Print a result. False if its reader, such as `head`, has seen enough, which is no error."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def show_batches(batches: Iterable[pl.DataFrame], out: Path | None) -> None:
    """It stops taking batches if nobody reads them."""
    from tenor.reports.tables import write_batches

    if out:
        write_batches(batches, out)
    else:
        all(map(show, frames_text(batches)))


def show_table(table: pl.DataFrame, out: Path | None) -> None:
    show_batches([table], out)
