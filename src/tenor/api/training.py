"""Training a model on any input."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from tenor.api.corpora import choose_rows, is_recipe, on_common_scale, read_recipe
from tenor.api.features import features_by_recipe, report_unreadable
from tenor.api.inputs import Input, Reading
from tenor.api.model import Model
from tenor.data.missing import Missing
from tenor.data.row_digests import row_digests
from tenor.data.store import ERROR_COLUMN, Store, concatenate
from tenor.extractors.pipeline import Extraction
from tenor.extractors.text.erasure import lose
from tenor.methods import MethodLike, find_method, name_of
from tenor.methods.base import Method
from tenor.nn.network import Task
from tenor.nn.optimisation import resumable_run
from tenor.scoring import model_file
from tenor.scoring.scorer import Scorer
from tenor.system.device import choose_device
from tenor.system.errors import TenorError, some_of
from tenor.system.files import PathLike, model_path
from tenor.system.wording import option
from tenor.training.distillation import Teacher
from tenor.training.fit_scorer import fit_scorer, note_folding
from tenor.training.history import Callback, History
from tenor.training.tuning import Tuning, split_settings, without_tuning


@dataclass(frozen=True)
class _Job:
    """The keywords of `train`."""

    device: torch.device
    seed: int
    data: PathLike | None
    cache: bool
    method: MethodLike | None = None
    task: Task | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    missing: str | None = None
    features: str = "default"
    text_encoder: str | None = None
    tune_text: str | None = None
    callback: Callback | None = None

    @property
    def network_type(self) -> type[Method[Any]]:
        return find_method(self.method or "experts")

    def tuning(self, start: str | Scorer | None) -> Tuning | None:
        """Checks all the settings too, before any long work."""
        network_type = self.network_type
        name = "a first pass" if isinstance(start, Scorer) else start
        own, settings = split_settings(self.settings, name, self.text_encoder)
        network_type.settings_type.parse(own, name_of(network_type))
        return Tuning.of(start, settings, network_type.pooled) if start and settings else None

    def extracted(self, read: Input, tuning: Tuning | None) -> Store:
        pooled = self.network_type.pooled and not Missing.parse(self.missing).step_rate
        encoder = tuning.encoder if tuning else self.text_encoder
        how = Extraction(self.device, pooled, cached=self.cache)
        return report_unreadable(features_by_recipe(read, self.features, encoder, how))

    def fit(
        self, store: Store, reads: list[Input], tuning: Tuning | None, notes: dict[str, Any], runs: ExitStack
    ) -> Scorer:
        run, settings = runs.enter_context(resumable_run(self.seed)), without_tuning(self.settings)
        left, history = lose(store, Missing.parse(self.missing), self.seed, self.device), History(self.callback)
        scorer = fit_scorer(left, self.network_type, self.task, settings, run, self.device, tuning, history)
        notes = notes | {"missing": self.missing, "unreadable": store.column(ERROR_COLUMN).count()}
        notes |= {"stages": history.to_json()}
        seen_now = np.concatenate([row_digests(read.store) for read in reads])
        seen_rows = np.append(seen_now, np.setdiff1d(scorer.seen_rows, seen_now))
        return replace(scorer, history=(scorer.history[0] | notes,), seen_rows=seen_rows)


def train(
    source: Any,
    *,
    method: MethodLike | None = None,
    task: Task | None = None,
    settings: Mapping[str, Any] | None = None,
    missing: str | None = None,
    seed: int = 0,
    features: str = "default",
    text_encoder: str | None = None,
    tune_text: str | None = None,
    data: PathLike | None = None,
    callback: Callback | None = None,
    cache: bool = True,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> Model:
    """Train on the split `train` and choose on `valid`. Nothing is fitted to or chosen on `test`.

    `method` is a name, `experts` by default, or one of your own: its class, or `module:Class`. `tune_text` names a text
    encoder to fine-tune, or a tuned model to go on from. Its settings are those whose keys start with `tune.`. A
    `source` that ends in .toml is a recipe for several corpora, whose paths start from its own folder or from `data`;
    keywords take the place of what it says. After each epoch, `callback` gets a dict of `stage`, `epoch`, `loss` and
    the validation metrics.
    """
    job = _Job(choose_device(device), seed, data, cache, method, task, dict(settings or {}), missing, features)
    job = replace(job, text_encoder=text_encoder, tune_text=tune_text, callback=callback)
    # The checkpoints of a first pass stay until the second is done.
    with ExitStack() as runs:
        if not is_recipe(source):
            return Model(_train_on_input(source, reading, job, runs))
        if given := [option(name) for name, value in reading.items() if value]:
            raise TenorError(f"A recipe says how to read each corpus, so leave out {some_of(given)}.")
        return Model(_train_by_recipe(Path(source), job, runs))


def _train_on_input(source: Any, reading: Reading, job: _Job, runs: ExitStack) -> Scorer:
    if job.data:
        raise TenorError(f"{option('data')} is the folder of a recipe's corpora, and {source} is not a recipe.")
    tuning, read = job.tuning(job.tune_text), Input.read(source, reading)
    used = read.for_training()
    note_folding(used.store, job.task or "regression")
    return job.fit(job.extracted(used, tuning), [used], tuning, {"input": read.identity()}, runs)


def _train_by_recipe(path: Path, job: _Job, runs: ExitStack) -> Scorer:
    recipe, locate = read_recipe(path), partial(_locate, path.parent, job.data)
    job = replace(job, method=job.method or recipe.method, settings=recipe.settings | job.settings)
    reads = choose_rows(recipe, locate)
    start: str | Scorer | None = job.tune_text or (recipe.tune_text and str(locate(recipe.tune_text)))
    if isinstance(start, str) and is_recipe(start):
        if is_recipe(read_recipe(Path(start)).tune_text):
            raise TenorError(f"{start} is a first pass, so its own tune_text can't be a recipe.")
        start = _train_by_recipe(
            Path(start), _Job(job.device, job.seed, job.data, job.cache, callback=job.callback), runs
        )
    tuning = job.tuning(start)
    if tuning and recipe.teacher:
        teacher = model_file.load(model_path(locate(recipe.teacher)), job.device)
        tuning = replace(tuning, teacher=Teacher(teacher, job.cache))
    store = concatenate(on_common_scale(n, recipe.corpora[n], job.extracted(read, tuning)) for n, read in reads.items())
    notes = {"corpora": {name: len(read.store) for name, read in reads.items()}}
    return job.fit(store, list(reads.values()), tuning, notes, runs)


def _locate(folder: Path, data: PathLike | None, name: str) -> Path:
    """Beside the recipe, or else in the data's folder. A name that is in neither may be a bundled model's."""
    return next((path for path in (folder / name, Path(data or folder, name)) if path.exists()), Path(name))
