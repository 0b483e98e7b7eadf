"""The commands that make, measure and describe stores and models."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tenor
from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable, show
from tenor.reports.text import description_lines, evaluation_text
from tenor.system.files import BUNDLED_MODELS, check_output
from tenor.system.progress import log


def extract(
    source: o.Input,
    out: Annotated[Path, Option(help="The store to write. A name that ends in .pkl gives an MMSA pickle.")],
    features: o.Features = "default",
    text_encoder: o.TextEncoder = None,
    feature: o.Feature = None,
    column: o.Column = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    model: Annotated[Path | None, Option(help="Make this model's own features: general, open, fast or a file.")] = None,
    speakers: o.Speakers = None,
    subtitles: o.Subtitles = None,
    language: o.Language = None,
    transcriber: o.Transcriber = None,
    no_cache: o.NoCache = False,
    device: o.Device = None,
    ray: o.Ray = None,
    force: o.Force = False,
) -> None:
    """Turn an input into a store of features."""
    reading = o.reading(feature, column, without, label_range, sheet=sheet, encoding=encoding)
    reading |= {"speakers": speakers, "subtitles": subtitles, "language": language, "transcriber": transcriber}
    check_outputs([out], force, reading, source, model)
    store = tenor.extract(
        source,
        features=features,
        text_encoder=text_encoder,
        model=model,
        device=device,
        cache=not no_cache,
        ray=ray,
        **reading,
    )
    store.save(out)
    log.info("Wrote %s: %d samples with %s.", out, len(store), ", ".join(store.features))
    exit_if_unreadable(store.describe()["unreadable"])


def evaluate(
    source: o.Input,
    model: o.Model = None,
    split: Annotated[str | None, Option(help="A split, or `all`. By default `test`, if the input has one.")] = None,
    missing: o.Missing = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    feature: o.Feature = None,
    column: o.Column = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    assume_same_features: o.AssumeSame = False,
    language: o.Language = None,
    transcriber: o.Transcriber = None,
    no_cache: o.NoCache = False,
    device: o.Device = None,
) -> None:
    """Measure a model on labelled samples, beside a constant predictor."""
    reading = o.reading(feature, column, without, label_range, assume_same_features, sheet, encoding)
    reading |= {"language": language, "transcriber": transcriber}
    loaded = tenor.load(model, device)
    result = tenor.evaluate(loaded, source, split=split, missing=missing, seed=seed, cache=not no_cache, **reading)
    show(json.dumps(result.to_json(), indent=2) if as_json else evaluation_text(result))
    exit_if_unreadable(result.unreadable)


def benchmark(
    plan: Annotated[Path, Argument(metavar="PLAN.toml", help="A grid of data, methods, conditions and seeds.")],
    out: Annotated[Path, Option(help="The folder for results. A rerun continues where it stopped.")],
    data: Annotated[
        Path | None, Option(help="The folder that the plan's paths start from; its own by default.")
    ] = None,
    jobs: Annotated[int, Option(min=1, help="How many processes share the runs.")] = 1,
    device: o.Device = None,
    ray: o.Ray = None,
    tables_only: Annotated[
        bool, Option("--tables-only", help="Run nothing, and make the tables anew from the folder's predictions.")
    ] = False,
) -> None:
    """Run a plan of experiments, and write tables and plots."""
    tables = tenor.benchmark(plan, out, data=data, jobs=jobs, device=device, ray=ray, tables_only=tables_only)
    show(tables.read_text(encoding="utf-8"))


def export(
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    model: o.Model = None,
    force: o.Force = False,
) -> None:
    """Write a model's network as ONNX."""
    check_output(out, force, [model, *BUNDLED_MODELS.values()])
    tenor.load(model, "cpu").export(out)
    log.info("Wrote %s.", out)


def inspect(
    path: Annotated[Path | None, Argument(help="A store, a model or any input. The bundled model by default.")] = None,
    as_json: o.Json = False,
    column: o.Column = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    """Describe a store, a model or an input."""
    description = tenor.inspect(path, columns=o.pairs(column, "--column"), sheet=sheet, encoding=encoding)
    show(json.dumps(description, indent=2) if as_json else "\n".join(description_lines(description)))
