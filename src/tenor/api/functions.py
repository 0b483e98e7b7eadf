"""Load, extract, adapt and evaluate. A `source` is any INPUT, read as `Reading`'s keywords say."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from tenor.adapters import AdapterLike, adapter_name, find_adapter, run_adapter
from tenor.adapters.report import AdaptationReport
from tenor.adapters.suggestion import rows_to_label
from tenor.api.features import (
    extraction_for,
    features_by_recipe,
    features_for,
    report_unreadable,
)
from tenor.api.inputs import Input, Reading
from tenor.api.model import Model
from tenor.data.missing import Missing
from tenor.data.readers.label_tables import attach_labels
from tenor.data.readers.manifest import CONTENT
from tenor.data.row_digests import row_digests
from tenor.data.store import Store
from tenor.evaluation.result import Evaluation
from tenor.extractors.pipeline import Extraction
from tenor.extractors.text.erasure import lose
from tenor.methods import MethodLike
from tenor.nn.optimisation import resumable_run
from tenor.scoring import model_file
from tenor.system.cluster import Cluster
from tenor.system.device import choose_device
from tenor.system.errors import TenorError
from tenor.system.files import PathLike, model_path
from tenor.system.wording import option
from tenor.training.fit_scorer import note_folding


def load(path: PathLike | None = None, device: str | None = None, *, method: MethodLike | None = None) -> Model:
    """A model file, or a bundled model by name: `general` (the default), `open` or `fast`.

    It runs on CUDA where there is one, unless `device` says otherwise. A file can't make Tenor import code, so the
    model of a method that is neither Tenor's nor installed needs `method`: its class, or `module:Class`.
    """
    return Model(model_file.load(model_path(path), choose_device(device), method))


def _as_model(model: Model | PathLike | None) -> Model:
    return model if isinstance(model, Model) else load(model)


def extract(
    source: Any,
    *,
    features: str = "default",
    text_encoder: str | None = None,
    model: Model | PathLike | None = None,
    device: str | None = None,
    cache: bool = True,
    ray: str | bool | None = None,
    **reading: Unpack[Reading],
) -> Store:
    """Turn an input into a store of features, by a named recipe or by a `model`'s own. Keep it with `Store.save`."""
    if model is not None and (features != "default" or text_encoder):
        raise TenorError(f"A model has its own recipe. Leave out {option('features')} and {option('text_encoder')}.")
    read = Input.read(source, reading).recognisable()
    if len(read.store.labelled()):
        read.store.known_range()
    chosen = choose_device(device)
    how = Extraction(chosen, cached=cache, cluster=Cluster.connect(ray, chosen))
    if model:
        scorer = _as_model(model).scorer
        store = features_for(scorer, read, replace(how, text_updates=scorer.text_updates))
    else:
        store = features_by_recipe(read, features, text_encoder, how)
    report_unreadable(store)
    if not store.features:
        raise TenorError("No sample has any text, speech, face, picture or ready-made features.")
    return store


def _target(model: Model, read: Input, cache: bool, also_new: bool) -> Store:
    extraction = replace(extraction_for(model.scorer), cached=cache)
    return report_unreadable(features_for(model.scorer, read, extraction, also_new))


def adapt(
    model: Model | PathLike | None,
    source: Any,
    *,
    method: AdapterLike = "auto",
    split: str | None = None,
    labels: Any = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    cache: bool = True,
    **reading: Unpack[Reading],
) -> tuple[Model, AdaptationReport]:
    """A new model for the domain of `source`, and a report. `model` stays as it is.

    The adapter never sees the input's labels. `labels` is a table of `id` and `label` for a few of its samples.
    `method` is an adapter's name, or one of your own: its class, or `module:Class`.
    """
    adapter = find_adapter(method)
    adapter.settings_type.parse(settings, adapter_name(method))
    model = _as_model(model)
    read = Input.unlabelled(source, reading, split)
    store = _target(model, read if labels is None else read.recognisable(), cache, also_new=adapter.learns_modalities)
    known = None if labels is None else attach_labels(store, labels, reading.get("label_range"), model.label_range)
    if known is not None:
        note_folding(known, model.scorer.network.shape.task)
    with resumable_run(seed) as run:
        scorer, report = run_adapter(model.scorer, store, method, settings, run, known)
    if known is not None:
        scorer = replace(scorer, seen_rows=np.concatenate([model.scorer.seen_rows, row_digests(known)]))
    return Model(scorer), report


def suggest(
    model: Model | PathLike | None,
    source: Any,
    count: int,
    *,
    split: str | None = None,
    cache: bool = True,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """Samples drawn at random, with an empty `label` column to fill in and pass to `adapt`."""
    model = _as_model(model)
    store = _target(model, Input.unlabelled(source, reading, split), cache, also_new=False)
    chosen = store.select(rows_to_label(model.scorer, store, count))
    shown = [name for name in ("id", "speaker", "start", "end", *CONTENT) if name in chosen.samples.columns]
    return chosen.samples.select(*shown, label=pl.lit(None, pl.String))


def evaluate(
    model: Model | PathLike | None,
    source: Any,
    *,
    split: str | None = None,
    missing: str | None = None,
    seed: int = 0,
    cache: bool = True,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Metrics with 95% intervals, beside the best constant predictor's.

    Without `split`, that is the split `test` if the input has one, and otherwise every labelled sample.
    Rows that the model learned from are left out, unless `split` is `train` or `valid`.
    """
    scorer, losses = _as_model(model).scorer, Missing.parse(missing)
    read = Input.read(source, reading).for_evaluation(scorer, split)
    note_folding(read.store, scorer.network.shape.task)
    extraction = replace(extraction_for(scorer, steps=losses.step_rate > 0), cached=cache)
    store = report_unreadable(features_for(scorer, read, extraction))
    return scorer.evaluate(lose(store, losses, seed, scorer.device, scorer.text_updates))
