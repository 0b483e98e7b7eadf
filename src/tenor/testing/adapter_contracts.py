"""What every adapter must do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from tenor.adapters import AdapterLike, find_adapter
from tenor.api.functions import adapt
from tenor.api.model import Model
from tenor.api.training import train
from tenor.data.store import Store
from tenor.testing.method_contracts import assert_same_scores, assert_saves_whole
from tenor.testing.synthetic import changed, make_store, relabelled

_SMALL = {"epochs": 2, "width": 8, "heads": 2, "layers": 2}
# How each source model is trained, by its method.
SOURCES: dict[str, dict[str, Any]] = {
    "late-fusion": {"settings": _SMALL},
    "early-fusion": {"settings": _SMALL, "task": "classification"},
    "experts": {"settings": {"epochs": 2}},
}


@cache
def _source(method: str) -> Model:
    return train(make_store(absent=0.1), method=method, device="cpu", **SOURCES[method])


def _target() -> Store:
    return changed(make_store(80, seed=7, absent=0.15), "audio", lambda steps: 3 * steps + 5)


@dataclass(frozen=True)
class AdapterTrial:
    adapter: AdapterLike
    settings: Mapping[str, Any]
    method: str  # of the source model

    def source(self) -> Model:
        return Model(_source(self.method).scorer.clone())

    def adapt(self, store: Store, source: Model | None = None) -> Model:
        short = {"epochs": 3} if "epochs" in find_adapter(self.adapter).settings_type.model_fields else {}
        return adapt(source or self.source(), store, method=self.adapter, settings={**short, **self.settings})[0]


def the_same_features_and_seed_give_the_same_model_whatever_the_labels(trial: AdapterTrial) -> None:
    store = _target()
    scrambled = relabelled(store, np.random.default_rng(0).permutation(store.labels))
    assert_same_scores(trial.adapt(store), trial.adapt(scrambled), store)


def only_the_declared_parameters_move_and_the_source_is_untouched(trial: AdapterTrial) -> None:
    source, role = trial.source(), find_adapter(trial.adapter).moves
    before = trial.source().scorer.network.state_dict()
    network = trial.adapt(_target(), source).scorer.network
    declared = set(network.parameters_with_role(role)) if role else set()
    moved = {p: name for name, p in network.named_parameters() if name not in before or not p.equal(before[name])}
    assert set(moved) <= declared, f"moves={role!r}, but it changed {[moved[p] for p in moved if p not in declared]}"
    # Experts have no dropout, so fitting their own predictions has nothing to learn.
    assert moved or not declared or trial.method == "experts", f"moves={role!r}, but nothing changed"
    torch.testing.assert_close(source.scorer.network.state_dict(), before, rtol=0, atol=0)
    assert_same_scores(trial.source(), source, _target())


def the_adapted_model_saves_whole(trial: AdapterTrial) -> None:
    assert_saves_whole(trial.adapt(_target()), _target())


def one_modality_and_tiny_targets_give_finite_scores(trial: AdapterTrial) -> None:
    for samples in (1, 3, 60):
        store = make_store(samples, seed=8).only(["text"])
        scores = trial.adapt(store).predict(store)["score"]
        assert scores.is_finite().all(), f"on {samples} samples, it gives {scores.to_list()}"


ADAPTER_CONTRACTS = (
    the_same_features_and_seed_give_the_same_model_whatever_the_labels,
    only_the_declared_parameters_move_and_the_source_is_untouched,
    the_adapted_model_saves_whole,
    one_modality_and_tiny_targets_give_finite_scores,
)
