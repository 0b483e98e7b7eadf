"""Training a model on any input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from tenor.api.features import (
    features_by_recipe,
    report_unreadable,
)
from tenor.api.inputs import Input, Reading
from tenor.api.model import Model
from tenor.data.missing import Missing
from tenor.data.store import ERROR_COLUMN
from tenor.extractors.pipeline import Extraction
from tenor.extractors.text.erasure import lose
from tenor.methods import find_method
from tenor.nn.network import Task
from tenor.nn.optimisation import resumable_run
from tenor.system.device import choose_device
from tenor.training.fit_scorer import fit_scorer
from tenor.training.tune_encoder import frozen_part, split_settings


def train(
    source: Any,
    *,
    method: str = "experts",
    task: Task | None = None,
    settings: Mapping[str, Any] | None = None,
    missing: str | None = None,
    seed: int = 0,
    features: str = "default",
    text_encoder: str | None = None,
    tune_text: str | None = None,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> Model:
    """Train on the split `train` and choose on `valid`. Nothing is fitted to or chosen on `test`.

    `tune_text` names a text encoder to fine-tune. Its settings are those whose keys start with `tune.`.
    """
    chosen, losses, network_type = choose_device(device), Missing.parse(missing), find_method(method)
    settings, tuning = split_settings(settings, tune_text, text_encoder)
    network_type.settings_type.parse(settings, method)
    read = Input.read(source, reading)
    extraction = Extraction(chosen, network_type.pooled and not losses.step_rate)
    encoder = frozen_part(tune_text, tuning) if tune_text and tuning else text_encoder
    store = report_unreadable(features_by_recipe(read.for_training(), features, encoder, extraction))
    with resumable_run(seed) as run:
        scorer = fit_scorer(lose(store, losses, seed, chosen), method, task, settings, run, chosen, tuning)
    notes = {"input": read.identity(), "missing": missing, "unreadable": store.column(ERROR_COLUMN).count()}
    return Model(replace(scorer, history=(scorer.history[0] | notes,)))
