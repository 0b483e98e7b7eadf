"""The plan's source models and targets. Each is made once, and kept in a folder."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import tenor
from tenor.api.features import features_by_recipe, features_for
from tenor.api.inputs import Input
from tenor.benchmarking.alterations import part_of
from tenor.benchmarking.plan import Data
from tenor.data.store import Store
from tenor.extractors.pipeline import Extraction
from tenor.scoring.scorer import Scorer
from tenor.system.device import choose_device

PLAN = tomllib.loads(Path(__file__).with_name("plan.toml").read_text())
_RECIPE = (Path(__file__).parents[2] / "recipes/general.toml").read_text().splitlines()
# A few texts and a tiny rate: the tuned encoder stays what it was, and gets a head beside the voice's expert.
_WITH_WORDS = """
tune_text = "{model}"
[settings]
"tune.learning_rate" = 1e-4
"tune.epochs" = 1
{penalty}
[corpora]
dynasent = {{ input = "text/dynasent.parquet", samples = 600 }}
goemotions = {{ input = "text/goemotions.parquet", samples = 600 }}
"""


class Target(Data):
    transcribed: bool = False  # its words are taken away, so that Whisper supplies them


@dataclass(frozen=True)
class Shift:
    kind: str
    name: str
    source: Scorer
    target: Store


@dataclass(frozen=True)
class Bench:
    data: Path
    out: Path

    def _read(self, name: str) -> Input:
        data = Target(**PLAN["data"][name])
        feature = {modality: self.data / path for modality, path in data.feature.items()}
        reading = {"feature": feature, "label_range": data.label_range, "without": data.without}
        read = Input.read(self.data / data.input, reading)
        store = part_of(read.store, data).with_splits().labelled()
        return replace(read, store=replace(store, samples=store.samples.drop(["text"] * data.transcribed)))

    def _voice_recipe(self, voices: list[str], model: str | None) -> Path:
        """The default model's recipe, cut down to these voices."""
        corpora = [line for line in _RECIPE if line.partition(" ")[0] in voices]
        corpora = [line.replace("tuned_share = 0.7", 'without = ["text"]') for line in corpora]
        penalty = "\n".join(line for line in _RECIPE if line.startswith(("least_penalty", "linear")))
        head = _WITH_WORDS.format(model=model, penalty=penalty) if model else f"[settings]\n{penalty}\n[corpora]"
        (path := self.out / "recipe.toml").write_text("\n".join(["validation_samples = 400", head, *corpora]))
        return path

    def _train(self, spec: dict) -> tenor.Model:
        if "voices" in spec:
            return tenor.train(self._voice_recipe(spec["voices"], spec.get("model")), task="regression", data=self.data)
        if "data" in spec:
            read, how = self._read(spec["data"]).for_training(), Extraction(choose_device(None), pooled=True)
            return tenor.train(features_by_recipe(read, "default", None, how))
        return tenor.load(spec["model"])

    def source(self, name: str) -> Scorer:
        if not (path := self.out / f"{name}.tenor").exists():
            self._train(PLAN["sources"][name]).save(path)
        return tenor.load(path).scorer

    def target(self, name: str, source: str, half: str) -> Store:
        if not (path := self.out / f"{source} to {name}.store").exists():
            read, random = self._read(name), np.random.default_rng(0)
            splits = ("train", "valid") if half == "development" else ("test", "valid", "train")
            rows = np.concatenate([random.permutation(np.flatnonzero(read.store.in_split(s))) for s in splits])
            part = replace(read, store=read.store.select(np.sort(rows[: PLAN["samples"]])))
            features_for(self.source(source), part).save(path)
        return Store.open(path)

    def shifts(self, half: str) -> Iterator[Shift]:
        self.out.mkdir(parents=True, exist_ok=True)
        for kind, pairs in PLAN[half].items():
            for source, target in pairs:
                yield Shift(kind, f"{source} → {target}", self.source(source), self.target(target, source, half))
