"""The list of commands. Each imports heavy modules inside itself, after its cheap checks."""

from typing import Annotated

from typer import Exit, Option, Typer

import tenor
from tenor.cli.adapt import adapt
from tenor.cli.predict import predict
from tenor.cli.research import benchmark, evaluate, export, extract, inspect
from tenor.cli.serve import serve
from tenor.cli.summary import summary
from tenor.cli.train import train

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(tenor.__version__)
        raise Exit


@app.callback()
def _tenor(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Score the sentiment of text, speech, video and pictures, and adapt to new domains without labels."""


for command in (predict, summary, extract, train, adapt, evaluate, benchmark, serve, export, inspect):
    app.command()(command)
