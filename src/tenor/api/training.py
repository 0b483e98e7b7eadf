"""Training a model on any input."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from tenor.api.corpora import choose_rows, is_recipe, on_common_scale, read_recipe
from tenor.api.features import (
    features_by_recipe,
    report_unreadable,
)
from tenor.api.inputs import Input, Reading
from tenor.api.model import Model
from tenor.data.missing import Missing
from tenor.data.row_digests import row_digests
from tenor.data.store import ERROR_COLUMN, Store, concatenate
from tenor.extractors.pipeline import Extraction
from tenor.extractors.text.erasure import lose
from tenor.methods import find_method
from tenor.nn.network import Task
from tenor.nn.optimisation import resumable_run
from tenor.scoring import model_file
from tenor.system.device import choose_device
from tenor.system.errors import TenorError, some_of
from tenor.system.files import PathLike, model_path
from tenor.system.wording import option
from tenor.training.fit_scorer import fit_scorer
from tenor.training.tune_encoder import encoder_to_tune, split_settings


def train(
    source: Any,
    *,
    method: str | None = None,
    task: Task | None = None,
    settings: Mapping[str, Any] | None = None,
    missing: str | None = None,
    seed: int = 0,
    features: str = "default",
    text_encoder: str | None = None,
    tune_text: str | None = None,
    data: PathLike | None = None,
    cache: bool = True,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> Model:
    """Train on the split `train` and choose on `valid`. Nothing is fitted to or chosen on `test`.

    `method` is `experts` by default. `tune_text` names a text encoder to fine-tune. Its settings are those whose keys
    start with `tune.`. A `source` that ends in .toml is a recipe for several corpora, whose paths start from its own
    folder or from `data`; keywords take the place of what it says.
    """
    recipe = read_recipe(Path(source)) if is_recipe(source) else None
    if recipe:
        if given := [option(name) for name, value in reading.items() if value]:
            raise TenorError(f"A recipe says how to read each corpus, so leave out {some_of(given)}.")
        method, tune_text = method or recipe.method, tune_text or recipe.tune_text
        settings = recipe.settings | dict(settings or {})
    elif data:
        raise TenorError(f"{option('data')} is the folder of a recipe's corpora, and {source} is not a recipe.")
    chosen, losses, method = choose_device(device), Missing.parse(missing), method or "experts"
    network_type = find_method(method)
    settings, tuning = split_settings(settings, tune_text, text_encoder)
    network_type.settings_type.parse(settings, method)
    extraction = Extraction(chosen, network_type.pooled and not losses.step_rate, cached=cache)
    encoder = encoder_to_tune(tune_text, tuning, network_type.pooled) if tune_text and tuning else text_encoder

    def extracted(read: Input) -> Store:
        return report_unreadable(features_by_recipe(read, features, encoder, extraction))

    teacher = None
    notes: dict[str, Any]
    if recipe:
        locate = partial(_locate, Path(source).parent, data)
        if recipe.teacher:
            teacher = model_file.load(model_path(locate(recipe.teacher)), chosen)
        reads = choose_rows(recipe, locate)
        store = concatenate(on_common_scale(name, recipe.corpora[name], extracted(r)) for name, r in reads.items())
        notes = {"corpora": {name: len(read.store) for name, read in reads.items()}}
    else:
        read = Input.read(source, reading)
        reads, notes = {"": read.for_training()}, {"input": read.identity()}
        store = extracted(reads[""])
    with resumable_run(seed) as run:
        scorer = fit_scorer(lose(store, losses, seed, chosen), method, task, settings, run, chosen, tuning, teacher)
    notes |= {"missing": missing, "unreadable": store.column(ERROR_COLUMN).count()}
    seen_rows = np.concatenate([row_digests(read.store) for read in reads.values()])
    return Model(replace(scorer, history=(scorer.history[0] | notes,), seen_rows=seen_rows))


def _locate(folder: Path, data: PathLike | None, name: str) -> Path:
    """Beside the recipe, or else in the data's folder. A name that is in neither may be a bundled model's."""
    return next((path for path in (folder / name, Path(data or folder, name)) if path.exists()), Path(name))
