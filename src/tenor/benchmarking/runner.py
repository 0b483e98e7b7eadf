"""Running a plan. Each model and each set of predictions is a file named by what made it, so a rerun skips it."""

import json
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from filelock import FileLock, Timeout

from tenor.adapters import adapt_scorer, find_adapter
from tenor.adapters.collapse import collapse
from tenor.adapters.suggestion import most_informative
from tenor.api.features import encoded_anew, extraction_for, features_by_recipe, features_for, report_unreadable
from tenor.api.inputs import Input
from tenor.benchmarking.alterations import alter, part_of
from tenor.benchmarking.conditions import under_condition
from tenor.benchmarking.oracle import AdaptationRun, accuracy_on
from tenor.benchmarking.plan import PSEUDO_LABEL_GAIN, Data, Entry, Plan, read_plan
from tenor.benchmarking.summary import Outcome, summarise
from tenor.benchmarking.tables import write_tables
from tenor.data.fingerprint import digest
from tenor.data.missing import Missing
from tenor.data.store import Store
from tenor.extractors.pipeline import Extraction
from tenor.extractors.text.erasure import lose
from tenor.methods import find_method
from tenor.nn.optimisation import Run
from tenor.scoring import model_file
from tenor.scoring.scorer import Scorer
from tenor.system.cluster import Cluster
from tenor.system.device import choose_device
from tenor.system.errors import TenorError
from tenor.system.files import PathLike, atomic_write, write_text
from tenor.system.processes import leave_with_parent
from tenor.system.progress import progress
from tenor.training.fit_scorer import fit_scorer
from tenor.training.tuning import Tuning

_TIMED_SAMPLES = 256
_EXTRACTION_FIELDS = {"input", "feature", "features", "text_encoder", "label_range", "without", "where", "at_most"}


@lru_cache(maxsize=4)
def _altered(path: Path, data: str) -> Store:
    return alter(Store.open(path).with_splits(), Data.model_validate_json(data))


def _stamp(path: Path) -> list[tuple[int, int]]:
    """Changes when an input does, so that old results are not taken for new ones."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(status.st_size, status.st_mtime_ns) for status in (file.stat() for file in files if file.is_file())]


@dataclass(frozen=True)
class Workspace:
    plan: Plan
    out: Path
    device: torch.device
    stores: dict[str, Path]

    @classmethod
    def prepare(cls, plan: Plan, root: Path, out: Path, device: torch.device, cluster: Cluster | None) -> "Workspace":
        stores, pooled = {}, plan.needs_only_means
        for name, data in plan.data.items():
            source, feature = root / data.input, {modality: root / path for modality, path in data.feature.items()}
            stamps = [_stamp(path) for path in (source, *feature.values())]
            stores[name] = out / "stores" / digest(data.model_dump(include=_EXTRACTION_FIELDS), stamps, pooled)
            if not stores[name].exists():
                read = Input.read(
                    source, {"feature": feature, "label_range": data.label_range, "without": data.without}
                )
                read, how = replace(read, store=part_of(read.store, data)), Extraction(device, pooled, cluster=cluster)
                report_unreadable(features_by_recipe(read, data.features, data.text_encoder, how)).save(stores[name])
        return cls(plan, out, device, stores)

    def store(self, name: str) -> Store:
        return _altered(self.stores[name], self.plan.data[name].model_dump_json())

    def _data_key(self, name: str) -> str:
        return digest(self.stores[name].name, self.plan.data[name].model_dump())

    def model_path(self, source: str, entry: Entry, seed: int) -> Path:
        settings, tuning = entry.parsed_settings()
        parts = [self._data_key(source), entry.method, settings.model_dump(), entry.missing, self.plan.task, seed]
        return self.out / "models" / digest(*parts, *([entry.tune_text, tuning.model_dump()] if tuning else []))

    def result_path(self, source: str, target: str, entry: Entry, seed: int) -> Path:
        adapter = (
            entry.adapter
            and find_adapter(entry.adapter).settings_type.parse(entry.adapter_settings, entry.adapter).model_dump()
        )
        scoring = (self._data_key(target), self.plan.split, self.plan.conditions, entry.oracle)
        key = digest(self.model_path(source, entry, seed).name, entry.adapter, adapter, entry.labels, scoring)
        return self.out / "predictions" / f"{key}.parquet"

    @property
    def checkpoints(self) -> Path:
        """Kept until the plan ends, so that rows with a teacher or a first stage in common train it once."""
        return self.out / "checkpoints"

    def trained(self, source: str, entry: Entry, seed: int) -> Scorer:
        path = self.model_path(source, entry, seed)
        if not path.exists():
            started, (settings, tuning_settings) = time.perf_counter(), entry.parsed_settings()
            store = Input(self.store(source), True, {}).for_training().store
            tuning = None
            if entry.tune_text and tuning_settings:
                tuning = Tuning.of(entry.tune_text, tuning_settings, find_method(entry.method).pooled)
                store = encoded_anew(store, tuning.encoder, Extraction(self.device))
            store, run = lose(store, Missing.parse(entry.missing), seed, self.device), Run(seed, self.checkpoints)
            scorer = fit_scorer(store, entry.method, self.plan.task, settings.model_dump(), run, self.device, tuning)
            write_text(path.with_suffix(".json"), json.dumps({"training_seconds": time.perf_counter() - started}))
            model_file.save(scorer, path)
        return model_file.load(path, self.device)

    def _adapted(self, scorer: Scorer, target: Store, entry: Entry, seed: int) -> tuple[Scorer, dict[str, Any]]:
        adapter, settings = entry.adapter or "auto", entry.adapter_settings
        train = target.split("train")
        train = train.select(train.has_any(scorer.fingerprints))
        oracle = accuracy_on(target.split("valid").labelled(), scorer) if entry.oracle else None
        run = AdaptationRun(seed, self.checkpoints, oracle=oracle)
        adapted = adapt_scorer(scorer, train, adapter, settings, run)
        before = scorer.score(train).score
        notes: dict[str, Any] = {"kept_source": adapted.kept_source is not None}
        notes["collapsed"] = not find_adapter(adapter).discards_collapse and bool(
            collapse(before, adapted.scorer.score(train).score)
        )
        if "selected" in adapted.details:
            labels, chosen = train.common_labels(), adapted.details["selected"]
            error = np.nanmean(np.abs(adapted.details["pseudo_label"] - labels)[chosen])
            notes[PSEUDO_LABEL_GAIN] = float(1 - error / np.nanmean(np.abs(before - labels)))
        if entry.labels:
            known = train.labelled()
            known = known.select(most_informative(adapted.scorer, known, entry.labels))
            adapted = adapt_scorer(scorer, train, adapter, settings, run, known)
            notes["kept_source"] = False
        return adapted.scorer, notes

    def _for_model(self, scorer: Scorer, store: Store) -> Store:
        read = Input(store, True, {"assume_same_features": self.plan.assume_same_features})
        return features_for(scorer, read, extraction_for(scorer, steps=not self.plan.needs_only_means), also_new=True)

    def predict(self, source: str, target: str, entry: Entry, seed: int) -> None:
        scorer, notes = self.trained(source, entry, seed), dict[str, Any]()
        adapts = bool(entry.adapter or entry.labels)
        store = self._for_model(scorer, self.store(target) if adapts else self.store(target).split(self.plan.split))
        if adapts:
            scorer, notes = self._adapted(scorer, store, entry, seed)
        test, tables = store.split(self.plan.split).labelled(), []
        for condition in self.plan.conditions:
            scores = scorer.score(under_condition(test, condition, seed, scorer))
            named = {"source": source, "target": target, "method": entry.title, "seed": seed, "condition": condition}
            columns = {"id": test.ids, "label": test.labels, "score": scores.score, "class": scores.classes}
            tables.append(pl.DataFrame(named | columns | notes))
        with atomic_write(self.result_path(source, target, entry, seed)) as draft:
            pl.concat(tables).write_parquet(draft)

    def cost(self, source: str, entry: Entry) -> dict[str, float]:
        """Timed once all runs are over, so that none competes with it."""
        seeds = self.plan.seeds
        scorer, test = self.trained(source, entry, seeds[0]), self.store(source).split(self.plan.split)
        test, seconds = self._for_model(scorer, test.select(np.arange(len(test))[:_TIMED_SAMPLES])), []
        for _ in range(3):
            started = time.perf_counter()
            scorer.score(test)
            seconds.append(time.perf_counter() - started)
        notes = [json.loads(self.model_path(source, entry, seed).with_suffix(".json").read_bytes()) for seed in seeds]
        return {
            "parameters": model_file.describe(scorer)["parameters"],
            "latency_ms": 1000 * min(seconds) / len(test),
            "training_seconds": float(np.mean([note["training_seconds"] for note in notes])),
        }


Cell = tuple[str, str, Entry, int]


def _predict_all(workspace: Workspace, cells: list[Cell]) -> int:
    for cell in cells:
        workspace.predict(*cell)
    return len(cells)


def _predict_on_worker(workspace: Workspace, cluster: Cluster, cells: list[Cell]) -> int:
    return _predict_all(replace(workspace, device=cluster.own_device()), cells)


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    leave_with_parent()


def _run_cells(workspace: Workspace, cells: list[Cell], jobs: int, cluster: Cluster | None) -> None:
    by_model: dict[Path, list[Cell]] = {}
    for source, target, entry, seed in cells:
        if not workspace.result_path(source, target, entry, seed).exists():
            by_model.setdefault(workspace.model_path(source, entry, seed), []).append((source, target, entry, seed))
    if cluster:
        list(cluster.map(partial(_predict_on_worker, workspace, cluster), by_model.values(), "Benchmark"))
        return
    with progress(None, "Benchmark", sum(map(len, by_model.values()))) as bar:
        if jobs == 1 or len(by_model) < 2:
            for group in by_model.values():
                bar.update(_predict_all(workspace, group))
            return
        threads = max(torch.get_num_threads() // jobs, 1)
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker, (threads,))
        try:
            for future in as_completed([pool.submit(_predict_all, workspace, group) for group in by_model.values()]):
                bar.update(future.result())
        finally:
            pool.shutdown(cancel_futures=True)


def _claim(folder: Path) -> None:
    """Results go only into a new or empty folder, or one that holds earlier results."""
    marker = folder / ".tenor-benchmark"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TenorError(f"{folder} holds files that are not a benchmark's. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()


def benchmark(
    plan: PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    jobs: int = 1,
    device: str | None = None,
    ray: str | bool | None = None,
) -> Path:
    """Run what is not yet done of a plan, write its tables and plots into `out`, and return the Markdown file.

    The plan's paths start from `data`, or from its own folder.
    """
    path, folder = Path(plan), Path(out).absolute()
    parsed = read_plan(path)
    _claim(folder)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise TenorError(f"Another benchmark is running in {folder}.") from None
    with lock:
        chosen = choose_device(device)
        cluster = Cluster.connect(ray, chosen)
        workspace = Workspace.prepare(parsed, Path(data or path.parent), folder, chosen, cluster)
        cells = [(*pair, entry, seed) for pair, entry, seed in product(parsed.pairs, parsed.methods, parsed.seeds)]
        _run_cells(workspace, cells, jobs, cluster)
        shutil.rmtree(workspace.checkpoints, ignore_errors=True)
        outcomes = [
            Outcome(
                source,
                target,
                entry,
                workspace.store(target).split(parsed.split).labelled(),
                [pl.read_parquet(workspace.result_path(source, target, entry, seed)) for seed in parsed.seeds],
                {} if entry.adapter or entry.labels else workspace.cost(source, entry),
            )
            for (source, target), entry in product(parsed.pairs, parsed.methods)
        ]
        return write_tables(parsed, summarise(parsed, outcomes), folder / path.stem)
