"""What every entry of ADAPTERS must do."""

import copy

import numpy as np
import pytest
import torch
from synthetic import changed, make_store, small_model

import tenor
from tenor.adapters import ADAPTERS

pytestmark = [
    pytest.mark.parametrize("adapter", ADAPTERS),
    pytest.mark.parametrize(
        ("method", "task"),
        [("late-fusion", "regression"), ("early-fusion", "classification"), ("experts", "regression")],
    ),
]


def target():
    return changed(make_store(80, seed=7, absent=0.15), "audio", lambda steps: 3 * steps + 5)


def adapt(adapter, method, task, store, seed=0):
    settings = {"epochs": 3} if "epochs" in ADAPTERS[adapter].settings_type.model_fields else {}
    return tenor.adapt(small_model(method, task), store, method=adapter, settings=settings, seed=seed)[0]


def test_the_targets_labels_change_nothing(adapter, method, task):
    store = target()
    labels = np.random.default_rng(0).permutation(store.labels)
    scrambled = tenor.Store(store.samples.with_columns(label=labels), store.features, store.fingerprints, (-3.0, 3.0))
    assert (
        adapt(adapter, method, task, store)
        .predict(store)
        .equals(adapt(adapter, method, task, scrambled).predict(store))
    )


def test_only_the_declared_parameters_move_and_the_source_is_untouched(adapter, method, task):
    source = small_model(method, task)
    before, scores = copy.deepcopy(source.scorer.network.state_dict()), source.predict(target())
    network = adapt(adapter, method, task, target()).scorer.network
    declared = set(network.parameters_with_role(ADAPTERS[adapter].moves)) if ADAPTERS[adapter].moves else set()
    moved = {p for name, p in network.named_parameters() if name not in before or not torch.equal(p, before[name])}
    assert moved <= declared
    # Experts have no dropout, so fitting their own predictions has nothing to learn.
    assert moved or not declared or (method == "experts" and adapter in ("st", "norm", "rf"))
    torch.testing.assert_close(source.scorer.network.state_dict(), before, rtol=0, atol=0)
    assert source.predict(target()).equals(scores)


def test_the_adapted_model_saves_whole(adapter, method, task, tmp_path):
    model = adapt(adapter, method, task, target())
    model.save(tmp_path / "model")
    assert tenor.load(tmp_path / "model").predict(target()).equals(model.predict(target()))


@pytest.mark.parametrize("samples", [1, 3, 60])
def test_one_modality_and_tiny_targets_give_finite_scores(adapter, method, task, samples):
    store = make_store(samples, seed=8).only(["text"])
    assert adapt(adapter, method, task, store).predict(store)["score"].is_finite().all()
