"""`tenor adapt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import tenor
from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable, show, show_table
from tenor.system.errors import TenorError
from tenor.system.files import write_text

if TYPE_CHECKING:
    from tenor.adapters.report import AdaptationReport


def adapt(
    source: o.Input,
    out: Annotated[Path | None, Option(help="The model file to write; with --suggest, the table.")] = None,
    model: o.Model = None,
    method: Annotated[str, Option(help="auto, casp, st, norm, gc or rf. Or your own, as module:Class.")] = "auto",
    split: o.Split = None,
    labels: Annotated[Path | None, Option(help="A table of id and label for 16 or more of the samples.")] = None,
    suggest: Annotated[
        int | None, Option(min=1, metavar="N", help="Only write a table of N random samples to label.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write the report as a page.")] = None,
    seed: o.Seed = 0,
    settings: o.Set = None,
    feature: o.Feature = None,
    column: o.Column = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    assume_same_features: o.AssumeSame = False,
    no_cache: o.NoCache = False,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Adapt a model to unlabelled samples from a new domain."""
    from tenor.reports.tables import SUFFIXES

    reading = o.reading(feature, column, without, label_range, assume_same_features, sheet, encoding)
    if out is None and not suggest:
        raise TenorError("Name the adapted model's file with --out.")
    check_outputs([out, report], force, reading, source, model, labels)
    loaded, unreadable = tenor.load(model, device), 0
    is_table = suggest and out and out.suffix.lower() in SUFFIXES
    if out and not is_table:
        changes = o.pairs(settings, "--set")
        loaded, result = tenor.adapt(
            loaded,
            source,
            method=method,
            split=split,
            labels=labels,
            settings=changes,
            seed=seed,
            cache=not no_cache,
            **reading,
        )
        loaded.save(out)
        _show_report(result, report)
        unreadable = result.unreadable
    if suggest:
        chosen = tenor.suggest(loaded, source, suggest, split=split, cache=not no_cache, **reading)
        show_table(chosen, out if is_table else None)
    exit_if_unreadable(unreadable)


def _show_report(result: AdaptationReport, page: Path | None) -> None:
    from tenor.reports.adaptation import adaptation_text
    from tenor.reports.pages import adaptation_page

    show(adaptation_text(result))
    if page:
        write_text(page, adaptation_page(result))
