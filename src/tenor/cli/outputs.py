"""Where a command's results go, and its exit status."""

from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from tenor.reports.text import frame_text
from tenor.system.errors import TenorError
from tenor.system.files import BUNDLED_MODELS, check_output

if TYPE_CHECKING:
    import polars as pl

    from tenor.api.inputs import Reading


def check_outputs(outputs: list[Path | None], force: bool, reading: "Reading", *inputs: Path | None) -> None:
    named = [output for output in outputs if output is not None]
    if len({output.resolve() for output in named}) < len(named):
        raise TenorError(f"Two outputs have the same name, {named[0]}.")
    sources = [*filter(None, inputs), *(reading["feature"] or {}).values(), *BUNDLED_MODELS.values()]
    for output in (output for output in named if output.exists()):
        from tenor.data.readers.inputs import may_be_read

        check_output(output, force, [*sources, *([output] if may_be_read(output, sources) else [])])


def exit_if_unreadable(unreadable: int, rows: int | None = None) -> None:
    if unreadable:
        raise Exit(2 if unreadable == rows else 1)


def show_table(table: "pl.DataFrame", out: Path | None) -> None:
    from tenor.reports.tables import write_table

    write_table(table, out) if out else print(frame_text(table))
