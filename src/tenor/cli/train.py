"""`tenor train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import tenor
from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable
from tenor.methods import ALLOWED, METHODS
from tenor.system.progress import log


def train(
    source: o.Input,
    out: Annotated[Path, Option(help="The model file to write.")],
    method: Annotated[
        str | None, Option(help=f"One of {', '.join(METHODS)}; the first by default. Or your own, as module:Class.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="regression|classification", help="By default, classification if labels are words.")
    ] = None,
    epochs: Annotated[int | None, Option(help="The same as --set epochs=N.")] = None,
    missing: o.Missing = None,
    tune_text: Annotated[
        str | None,
        Option(metavar="NAME", help="Fine-tune this text encoder, or a model's. Settings are --set tune.KEY=VALUE."),
    ] = None,
    data: Annotated[Path | None, Option(help="If INPUT is a recipe (.toml), the folder of its corpora.")] = None,
    seed: o.Seed = 0,
    settings: o.Set = None,
    features: o.Features = "default",
    text_encoder: o.TextEncoder = None,
    feature: o.Feature = None,
    column: o.Column = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    no_cache: o.NoCache = False,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Train a model on labelled samples."""
    reading = o.reading(feature, column, without, label_range, sheet=sheet, encoding=encoding)
    check_outputs([out], force, reading, source)
    model = tenor.train(
        source,
        method=method,
        task=task,  # type: ignore[arg-type]
        settings=o.pairs(settings, "--set") | ({} if epochs is None else {"epochs": str(epochs)}),
        missing=missing,
        seed=seed,
        features=features,
        text_encoder=text_encoder,
        tune_text=tune_text,
        data=data,
        cache=not no_cache,
        device=device,
        **reading,
    )
    model.save(out)
    log.info("Wrote %s: %s on %s.", out, model.scorer.method_name, ", ".join(model.modalities))
    if method and ":" in method:
        log.info("To use it, set the environment variable %s=%s.", ALLOWED, method)
    exit_if_unreadable(model.describe()["history"][0]["unreadable"])
