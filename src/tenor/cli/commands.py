"""The commands. Heavy modules are imported inside them, after the cheap checks."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import tenor
from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable, show_adaptation, show_table
from tenor.errors import TenorError
from tenor.files import BUNDLED_MODEL, check_output, write_text
from tenor.methods import METHODS
from tenor.progress import log
from tenor.reports.text import description_lines, evaluation_text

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


@app.command()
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


@app.command()
def extract(
    source: o.Input,
    out: Annotated[Path, Option(help="The store to write. A name that ends in .pkl gives an MMSA pickle.")],
    features: o.Features = "default",
    text_encoder: o.TextEncoder = None,
    feature: o.Feature = None,
    column: o.Column = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    model: Annotated[
        Path | None, Option(help="Make this model's own features; `bundled` names the bundled one.")
    ] = None,
    device: o.Device = None,
    ray: o.Ray = None,
    force: o.Force = False,
) -> None:
    """Turn an input into a store of features."""
    reading = o.reading(feature, column, without, label_range)
    check_outputs([out], force, reading, source, model)
    model = BUNDLED_MODEL if model == Path("bundled") and not model.exists() else model
    store = tenor.extract(
        source, features=features, text_encoder=text_encoder, model=model, device=device, ray=ray, **reading
    )
    store.save(out)
    log.info("Wrote %s: %d samples with %s.", out, len(store), ", ".join(store.features))
    exit_if_unreadable(store.describe()["unreadable"])


@app.command()
def train(
    source: o.Input,
    out: Annotated[Path, Option(help="The model file to write.")],
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = "experts",
    task: Annotated[
        str | None, Option(metavar="regression|classification", help="By default, classification if labels are words.")
    ] = None,
    epochs: Annotated[int | None, Option(help="The same as --set epochs=N.")] = None,
    missing: o.Missing = None,
    tune_text: Annotated[
        str | None, Option(metavar="NAME", help="Fine-tune this text encoder. Its settings are --set tune.KEY=VALUE.")
    ] = None,
    seed: o.Seed = 0,
    settings: o.Set = None,
    features: o.Features = "default",
    text_encoder: o.TextEncoder = None,
    feature: o.Feature = None,
    column: o.Column = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Train a model on labelled samples."""
    reading = o.reading(feature, column, without, label_range)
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
        device=device,
        **reading,
    )
    model.save(out)
    log.info("Wrote %s: %s on %s.", out, method, ", ".join(model.modalities))
    exit_if_unreadable(model.describe()["history"][0]["unreadable"])


@app.command()
def adapt(
    source: o.Input,
    out: Annotated[Path | None, Option(help="The model file to write; with --suggest, the table.")] = None,
    model: o.Model = None,
    method: Annotated[str, Option(help="auto, casp, st, norm, gc or rf.")] = "auto",
    split: o.Split = None,
    labels: Annotated[Path | None, Option(help="A table of id and label for 16 or more of the samples.")] = None,
    suggest: Annotated[
        int | None, Option(min=1, metavar="N", help="Only list the N samples most worth labelling.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write the report as a page.")] = None,
    seed: o.Seed = 0,
    settings: o.Set = None,
    feature: o.Feature = None,
    column: o.Column = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    assume_same_features: o.AssumeSame = False,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Adapt a model to unlabelled samples from a new domain."""
    from tenor.reports.tables import SUFFIXES

    reading = o.reading(feature, column, without, label_range, assume_same_features)
    if out is None and not suggest:
        raise TenorError("Name the adapted model's file with --out.")
    check_outputs([out, report], force, reading, source, model, labels)
    loaded = tenor.load(model, device)
    table_out = out if suggest and out and out.suffix.lower() in SUFFIXES else None
    unreadable = 0
    if out and not table_out:
        changes = o.pairs(settings, "--set")
        loaded, result = tenor.adapt(
            loaded, source, method=method, split=split, labels=labels, settings=changes, seed=seed, **reading
        )
        loaded.save(out)
        show_adaptation(result, report)
        unreadable = result.unreadable
    if suggest:
        show_table(tenor.suggest(loaded, source, suggest, split=split, **reading), table_out)
    exit_if_unreadable(unreadable)


@app.command()
def evaluate(
    source: o.Input,
    model: o.Model = None,
    split: Annotated[str | None, Option(help="A split, or `all`. By default `test`, if the input has one.")] = None,
    missing: o.Missing = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    feature: o.Feature = None,
    column: o.Column = None,
    without: o.Without = None,
    label_range: o.LabelRange = None,
    assume_same_features: o.AssumeSame = False,
    device: o.Device = None,
) -> None:
    """Measure a model on labelled samples, beside a constant predictor."""
    reading = o.reading(feature, column, without, label_range, assume_same_features)
    result = tenor.evaluate(tenor.load(model, device), source, split=split, missing=missing, seed=seed, **reading)
    print(json.dumps(result.to_json(), indent=2) if as_json else evaluation_text(result))
    exit_if_unreadable(result.unreadable)


@app.command()
def benchmark(
    plan: Annotated[Path, Argument(metavar="PLAN.toml", help="A grid of data, methods, conditions and seeds.")],
    out: Annotated[Path, Option(help="The folder for results. A rerun continues where it stopped.")],
    data: Annotated[
        Path | None, Option(help="The folder that the plan's paths start from; its own by default.")
    ] = None,
    jobs: Annotated[int, Option(min=1, help="How many processes share the runs.")] = 1,
    device: o.Device = None,
    ray: o.Ray = None,
) -> None:
    """Run a plan of experiments, and write tables and plots."""
    print(tenor.benchmark(plan, out, data=data, jobs=jobs, device=device, ray=ray).read_text(encoding="utf-8"))


@app.command()
def serve(
    model: o.Model = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs TENOR_TOKEN.")] = "127.0.0.1",
    token: Annotated[str | None, Option(envvar="TENOR_TOKEN", help="Clients must send this bearer token.")] = None,
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="A name by which clients reach it.")] = None,
    max_upload: Annotated[int, Option(min=1, metavar="MB", help="The largest request with files.")] = 512,
    device: o.Device = None,
) -> None:
    """Score over HTTP, with a page to try it in a browser."""
    tenor.serve(
        model, host=host, port=port, token=token, allow_hosts=allow_host or (), max_upload=max_upload, device=device
    )


@app.command()
def export(
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    model: o.Model = None,
    force: o.Force = False,
) -> None:
    """Write a model's network as ONNX."""
    check_output(out, force, [model, BUNDLED_MODEL])
    tenor.load(model, "cpu").export(out)
    log.info("Wrote %s.", out)


@app.command()
def inspect(
    path: Annotated[Path | None, Argument(help="A store, a model or any input. The bundled model by default.")] = None,
    as_json: o.Json = False,
) -> None:
    """Describe a store, a model or an input."""
    description = tenor.inspect(path)
    print(json.dumps(description, indent=2) if as_json else "\n".join(description_lines(description)))
