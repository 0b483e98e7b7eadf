"""Training, predicting and adapting.

On random features with MOSI's real lengths and widths, aligned. Methods train one epoch of each stage, and adapters run
their whole default schedule, report included. The target's text is offset and its audio rescaled, so `auto` has work.
"""

from pathlib import Path

import numpy as np
import polars as pl
from measure import Cost, call, command, report_growth
from networks import mosi_shaped

import tenor
from tenor.adapters import ADAPTERS
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.methods import METHODS, find_method


def with_signal(store: Store) -> Store:
    for name, sequences in store.features.items():
        direction = np.random.default_rng(0).standard_normal(sequences.width) / sequences.width**0.5
        steps = (part + label * direction / 2 for part, label in zip(sequences, store.labels, strict=True))
        store = store.with_modality(name, Sequences.of(steps), store.fingerprints[name])
    return store.with_range()


def resized(store: Store, samples: int) -> Store:
    part = store.select(np.random.default_rng(0).permutation(max(samples, len(store)))[:samples] % len(store))
    rows = part.samples.drop("split", "text").with_columns(id=pl.int_range(samples).cast(pl.String))
    return Store(rows, part.features, part.fingerprints, part.label_range)


def methods(source: Store) -> None:
    def train(method: str, samples: int) -> Cost:
        settings = {key: 1 for key in find_method(method).settings_type.model_fields if key.endswith("epochs")}
        return call(lambda: tenor.train(resized(source, samples), method=method, settings=settings))

    train("experts", 100)
    for method in METHODS:
        model = report_growth(f"train {method}, {{}} samples", "Python", 500, lambda n, m=method: train(m, n)).result
        if method in ("experts", "late-fusion"):
            job = f"predict with {method}, {{}} samples"
            report_growth(job, "Python", 5000, lambda n, m=model: call(lambda: m.predict(resized(source, n))))


def adapters(source: Store, target: Store) -> None:
    experts, backbone = tenor.train(source), tenor.train(source, method="late-fusion", settings={"epochs": 2})

    def adapt(model: tenor.Model, name: str, samples: int) -> Cost:
        return call(lambda: tenor.adapt(model, resized(target, samples), method=name))

    for name in ADAPTERS:
        report_growth(f"{name} on late-fusion, {{}} samples", "Python", 500, lambda n, a=name: adapt(backbone, a, n))
    adapted, _ = report_growth(
        "auto on experts, {} samples", "Python", 20_000, lambda n: adapt(experts, "auto", n)
    ).result
    job = "predict with adapted experts, {} samples"
    report_growth(job, "Python", 5000, lambda n: call(lambda: adapted.predict(resized(target, n))))

    def stream(samples: int) -> Cost:
        flow, store = tenor.Stream(experts), resized(target, samples)
        flow.update(resized(target, flow.window))
        return call(lambda: [flow.predict(store.select(rows)) for rows in np.arange(samples).reshape(-1, 100)])

    report_growth("a stream of {} samples, in hundreds, with its window full", "Python", 10_000, stream)


def commands(source: Store, target: Store, folder: Path) -> None:
    for samples in (2000, 20_000):
        resized(source, samples).save(folder / f"source{samples}")
        resized(target, samples).save(folder / f"target{samples}")
    model, out = ("--model", folder / "model"), ("--force", "--out")
    for job, store, *options in (
        ("train experts", "source", *out, folder / "model"),
        ("predict", "source", *model, *out, folder / "scores.csv"),
        ("evaluate", "source", *model, "--split", "all"),
        ("adapt", "target", *model, *out, folder / "adapted"),
        ("inspect", "source"),
    ):
        line = (job.split()[0], store, options)
        report_growth(
            f"{job}, {{}} samples", "command", 20_000, lambda n, c=line: command(c[0], folder / f"{c[1]}{n}", *c[2])
        )


def run(data: Path, folder: Path) -> None:
    source = target = with_signal(mosi_shaped(data, "aligned"))
    for name, scale, offset in (("text", 1, 0.3), ("audio", 3, 0)):
        steps = Sequences.of(part * scale + offset for part in source.features[name])
        target = target.with_modality(name, steps, source.fingerprints[name])
    methods(source)
    adapters(source, target)
    commands(source, target, folder)
