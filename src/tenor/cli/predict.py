"""`tenor predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tenor
from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable, show_table
from tenor.system.errors import TenorError
from tenor.system.files import write_text
from tenor.system.progress import log


def predict(
    inputs: Annotated[list[Path] | None, Argument(metavar="[INPUT]...", help=o.INPUT_HELP)] = None,
    text: Annotated[list[str] | None, Option(help="A text to score, or the words of the one media file given.")] = None,
    model: o.Model = None,
    out: Annotated[Path | None, Option(help="Write .csv, .tsv, .jsonl, .parquet or .xlsx instead of printing.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a self-contained page.")] = None,
    split: o.Split = None,
    without: o.Without = None,
    feature: o.Feature = None,
    column: o.Column = None,
    assume_same_features: o.AssumeSame = False,
    device: o.Device = None,
    ray: o.Ray = None,
    force: o.Force = False,
) -> None:
    """Score texts, recordings, videos and pictures."""
    import polars as pl

    from tenor.data.readers.inputs import is_media, media_column
    from tenor.reports.tables import check_suffix

    inputs, reading = inputs or [], o.reading(feature, column, without, assume_same=assume_same_features)
    if not inputs and not text:
        raise TenorError('Name a file to score, or pass --text "...".')
    check_outputs([out, report], force, reading, *inputs, model)
    if out:
        check_suffix(out)
    sources: list[Any] = [inputs] if inputs and all(map(is_media, inputs)) else list(inputs)
    if text and len(text) == len(inputs) == 1 and is_media(inputs[0]):
        sources = [{"id": [str(inputs[0])], "text": text, media_column(inputs[0]): [str(inputs[0])]}]
    elif text:
        sources.append({"text": [typed.encode(errors="replace").decode() for typed in text]})
    loaded = tenor.load(model, device)
    table = pl.concat(
        [loaded.predict(source, split=split, ray=ray, **reading) for source in sources], how="diagonal_relaxed"
    )
    show_table(table, out)
    if report:
        from tenor.reports.pages import prediction_page

        write_text(report, prediction_page(table, loaded.label_range))
    errors = table["error"].drop_nulls()
    if len(errors):
        log.warning("%d of %d rows could not be read. The first: %s", len(errors), len(table), errors[0])
    elif not table["score"].count():
        log.warning("There was nothing to score: no text, speech, face or picture that this model reads.")
    exit_if_unreadable(len(errors), len(table))
