"""A plan's runs. Each model and each set of predictions is a file named by what made it, so a rerun skips it."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from tenor.adapters import adapt_scorer, adapter_code, find_adapter
from tenor.adapters.collapse import collapse
from tenor.adapters.suggestion import rows_to_label
from tenor.api.features import encoded_anew, extraction_for, features_by_recipe, features_for, report_unreadable
from tenor.api.inputs import Input
from tenor.benchmarking.alterations import alter, part_of
from tenor.benchmarking.conditions import under_condition
from tenor.benchmarking.oracle import AdaptationRun, accuracy_on
from tenor.benchmarking.outside import prediction_files, read_runs
from tenor.benchmarking.plan import PSEUDO_LABEL_GAIN, Data, Entry, Plan
from tenor.benchmarking.provenance import file_digest, versions
from tenor.data.fingerprint import digest
from tenor.data.missing import Missing
from tenor.data.store import Store
from tenor.extractors.pipeline import Extraction
from tenor.extractors.text.erasure import lose
from tenor.methods import code_of, find_method
from tenor.nn.optimisation import Run
from tenor.scoring import model_file
from tenor.scoring.scorer import Scorer
from tenor.system.cluster import Cluster
from tenor.system.files import atomic_write, write_text
from tenor.training.fit_scorer import fit_scorer
from tenor.training.tuning import Tuning

_TIMED_SAMPLES = 256
_EXTRACTION_FIELDS = {"input", "feature", "features", "text_encoder", "label_range", "without", "where", "at_most"}


@lru_cache(maxsize=4)
def _altered(path: Path, data: str) -> Store:
    return alter(Store.open(path).with_splits(), Data.model_validate_json(data))


def planned_store(plan: Plan, paths: Mapping[str, Path], name: str) -> Store:
    return _altered(paths[name], plan.data[name].model_dump_json())


def _note_path(made: Path) -> Path:
    return made.parents[1] / "notes" / f"{made.stem}.json"


def _note(made: Path) -> dict[str, Any]:
    """What was written down when a model or its predictions were made."""
    return json.loads(_note_path(made).read_bytes())


def _stamp(path: Path) -> list[tuple[int, int]]:
    """Changes when an input does, so that old results are not taken for new ones."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(status.st_size, status.st_mtime_ns) for status in (file.stat() for file in files if file.is_file())]


def row_key(source: str, target: str, entry: Entry) -> dict[str, Any]:
    return {"source": source, "target": target, "method": entry.name}


@dataclass(frozen=True)
class Workspace:
    plan: Plan
    out: Path
    device: torch.device
    stores: dict[str, Path]
    # By row, the user's own code as it was when the plan began, so that an edit is run anew.
    method_code: dict[str, list[str]]
    adapter_code: dict[str, list[str]]

    @classmethod
    def prepare(cls, plan: Plan, root: Path, out: Path, device: torch.device, cluster: Cluster | None) -> Workspace:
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
        methods = {entry.name: code_of(find_method(entry.method)) for entry in plan.methods}
        adapters = {entry.name: adapter_code(entry.adapter or "auto") for entry in plan.methods}
        return cls(plan, out, device, stores, methods, adapters)

    def store(self, name: str) -> Store:
        return planned_store(self.plan, self.stores, name)

    def _data_key(self, name: str) -> str:
        return digest(self.stores[name].name, self.plan.data[name].model_dump())

    def model_path(self, source: str, entry: Entry, seed: int) -> Path:
        settings, tuning = entry.parsed_settings()
        parts = [self._data_key(source), entry.method, settings.model_dump(), entry.missing, self.plan.task, seed]
        parts += [entry.tune_text, tuning.model_dump()] if tuning else []
        return self.out / "models" / digest(*parts, *self.method_code[entry.name])

    def result_path(self, source: str, target: str, entry: Entry, seed: int) -> Path:
        adapter = (
            entry.adapter
            and find_adapter(entry.adapter).settings_type.parse(entry.adapter_settings, entry.adapter).model_dump()
        )
        scoring = [self._data_key(target), self.plan.split, self.plan.conditions, entry.oracle]
        scoring += self.adapter_code[entry.name]
        key = digest(self.model_path(source, entry, seed).name, entry.adapter, adapter, entry.labels, scoring)
        return self.out / "predictions" / f"{key}.parquet"

    @property
    def checkpoints(self) -> Path:
        """Kept until the plan ends, so that rows with a teacher or a first stage in common train it once."""
        return self.out / "checkpoints"

    def trained(self, source: str, entry: Entry, seed: int) -> Scorer:
        path = self.model_path(source, entry, seed)
        if not path.exists():
            started, (settings, tuning_settings) = time.process_time(), entry.parsed_settings()
            store = Input(self.store(source), True, {}).for_training().store
            tuning = None
            if entry.tune_text and tuning_settings:
                tuning = Tuning.of(entry.tune_text, tuning_settings, find_method(entry.method).pooled)
                store = encoded_anew(store, tuning.encoder, Extraction(self.device))
            store, run = lose(store, Missing.parse(entry.missing), seed, self.device), Run(seed, self.checkpoints)
            scorer = fit_scorer(store, entry.method, self.plan.task, settings.model_dump(), run, self.device, tuning)
            note = {"cpu_seconds": time.process_time() - started, "versions": versions()}
            write_text(_note_path(path), json.dumps(note))
            model_file.save(scorer, path)
        return model_file.load(path, self.device, entry.method)

    def _adapted(self, scorer: Scorer, target: Store, entry: Entry, seed: int) -> tuple[Scorer, dict[str, Any]]:
        adapter, settings = entry.adapter or "auto", entry.adapter_settings
        train = target.split("train")
        train = train.select(train.has_any(scorer.fingerprints))
        oracle = accuracy_on(target.split("valid").labelled(), scorer) if entry.oracle else None
        run = AdaptationRun(seed, self.checkpoints, oracle=oracle)
        adapted = adapt_scorer(scorer, train, adapter, settings, run)
        before = scorer.score(train).score
        notes: dict[str, Any] = {"kept_source": adapted.kept_source is not None}
        notes["collapsed"] = not find_adapter(adapter).repairs and bool(
            collapse(before, adapted.scorer.score(train).score)
        )
        if "selected" in adapted.details:
            labels, chosen = train.common_labels(), adapted.details["selected"]
            error = np.nanmean(np.abs(adapted.details["pseudo_label"] - labels)[chosen])
            notes[PSEUDO_LABEL_GAIN] = float(1 - error / np.nanmean(np.abs(before - labels)))
        if entry.labels:
            known = train.labelled()
            known = known.select(rows_to_label(adapted.scorer, known, entry.labels, seed))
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
        path = self.result_path(source, target, entry, seed)
        write_text(_note_path(path), json.dumps({"versions": versions()}))
        with atomic_write(path) as draft:
            pl.concat(tables).write_parquet(draft)

    def own_run(self, source: str, target: str, entry: Entry, seed: int) -> dict[str, Any]:
        """A finished run, for the record."""
        model, result = self.model_path(source, entry, seed), self.result_path(source, target, entry, seed)
        return row_key(source, target, entry) | {
            "seed": seed,
            "predictions": result.relative_to(self.out).as_posix(),
            "model": model.relative_to(self.out).as_posix(),
            "settings": entry.parsed_settings()[0].model_dump(mode="json"),
            "own_code": [code for code in (self.method_code[entry.name], self.adapter_code[entry.name]) if code],
            "trained_with": _note(model)["versions"],
            "scored_with": _note(result)["versions"],
        }

    def outside_runs(self, source: str, target: str, entry: Entry, folders: list[Path]) -> Iterator[dict[str, Any]]:
        """Another toolkit's runs, checked and copied beside Tenor's."""
        files = prediction_files(entry, source, target, folders)
        about = row_key(source, target, entry) | {"files": {str(file): file_digest([file]) for file in files}}
        for table in read_runs(files, entry, self.plan, self.store(target)):
            name = f"outside/{digest(table.rows())}.parquet"
            with atomic_write(self.out / name) as draft:
                table.write_parquet(draft)
            yield about | {"run": table["run"][0], "predictions": name}

    def cost(self, source: str, entry: Entry) -> dict[str, Any]:
        """In CPU time, which other work on the machine hardly changes."""
        seeds = self.plan.seeds
        scorer, test = self.trained(source, entry, seeds[0]), self.store(source).split(self.plan.split)
        test, seconds = self._for_model(scorer, test.select(np.arange(len(test))[:_TIMED_SAMPLES])), []
        for _ in range(3):
            started = time.process_time()
            scorer.score(test)
            seconds.append(time.process_time() - started)
        training = [_note(self.model_path(source, entry, seed))["cpu_seconds"] for seed in seeds]
        return {
            "parameters": model_file.describe(scorer)["parameters"],
            "latency_ms": 1000 * min(seconds) / len(test),
            "training_seconds": pl.Series(training).mean(),
        }
