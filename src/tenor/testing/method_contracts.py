"""What every method must do."""

import copy
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

from tenor.api.functions import evaluate, load
from tenor.api.model import Model
from tenor.api.training import train
from tenor.data.batch import Batch
from tenor.data.store import Store
from tenor.methods.base import Method
from tenor.nn.network import Example, Network, Task
from tenor.testing.synthetic import WIDTHS, make_store, relabelled

_TASKS: tuple[Task, ...] = ("regression", "classification")


@dataclass
class MethodTrial:
    """A method under test, with the small models that several contracts share."""

    method: type[Method[Any]]
    settings: Mapping[str, Any]
    _models: dict[Task, Model] = field(default_factory=dict)

    def train(self, store: Store, schedule: Mapping[str, Any] | None = None, **options: Any) -> Model:
        settings = {"epochs": 2, **self.settings, **(schedule or {})}
        return train(store, method=self.method, settings=settings, device="cpu", **options)

    def model(self, task: Task = "regression") -> Model:
        if task not in self._models:
            self._models[task] = self.train(make_store(absent=0.1), task=task)
        return self._models[task]

    def network_and_batch(self, store: Store | None = None, task: Task = "regression") -> tuple[Network, Batch]:
        scorer, store = self.model(task).scorer, store or make_store(9, seed=1, absent=0.25)
        return copy.deepcopy(scorer.network).eval(), scorer.feed(store)[np.arange(len(store))]


def assert_same_scores(first: Model, second: Model, store: Store) -> None:
    ours, theirs = first.predict(store), second.predict(store)
    assert ours.equals(theirs), f"scores such as {ours['score'][:3].to_list()} became {theirs['score'][:3].to_list()}"


def assert_saves_whole(model: Model, store: Store) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        assert_same_scores(model, load(Path(folder, "model"), "cpu", method=type(model.scorer.network)), store)


def padding_on_either_side_changes_nothing(trial: MethodTrial) -> None:
    network, batch = trial.network_and_batch()
    for padding in ((0, 4), (3, 0)):
        padded = Batch(
            {name: F.pad(values, (0, 0, *padding)) for name, values in batch.values.items()},
            {name: F.pad(mask, padding) for name, mask in batch.masks.items()},
        )
        torch.testing.assert_close(network(padded).prediction, network(batch).prediction)


def values_under_the_mask_change_nothing(trial: MethodTrial) -> None:
    network, batch = trial.network_and_batch()
    for junk in (1e6, torch.nan):
        dirty = {name: values.masked_fill(~batch.masks[name][..., None], junk) for name, values in batch.values.items()}
        torch.testing.assert_close(network(Batch(dirty, batch.masks)).prediction, network(batch).prediction)


def batch_companions_change_nothing(trial: MethodTrial) -> None:
    scorer = trial.model().scorer
    # Lengths this unequal fall into several buckets, on both sides of the switch between attention kernels.
    store = make_store(10, seed=2, longest=160, absent=0.25)
    alone = [scorer.score(store.select(np.array([row]))).score[0] for row in range(len(store))]
    np.testing.assert_allclose(scorer.score(store).score, alone, atol=1e-4)


def every_subset_of_modalities_gives_finite_output_and_gradients(trial: MethodTrial) -> None:
    for task in _TASKS:
        network, full = trial.network_and_batch(make_store(6, seed=3), task)
        for kept in list(product([True, False], repeat=3))[:-1]:
            batch, case = full.keeping(torch.tensor(kept).expand(6, 3)), f"{task} on {np.compress(kept, list(WIDTHS))}"
            prediction = network.eval()(batch).prediction
            assert prediction.shape == (6, network.shape.outputs), f"{case} predicts the shape {prediction.shape}"
            assert prediction.isfinite().all(), f"{case} predicts {prediction}"
            network.train().zero_grad()
            network.loss(Example(batch, full, torch.linspace(0, 3, 6))).backward()
            gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
            assert gradients.isfinite().all(), f"{case} has gradients that are not finite"
            # A method that reads none of these modalities has nothing to learn from them.
            assert gradients.any() or (prediction == prediction[0]).all(), f"{case} has no gradients"


def save_and_load_agree(trial: MethodTrial) -> None:
    for task in _TASKS:
        assert_saves_whole(trial.model(task), make_store(20, seed=4, absent=0.3))


def the_seed_decides_the_result(trial: MethodTrial) -> None:
    same, other = (trial.train(make_store(absent=0.1), seed=seed) for seed in (0, 1))
    store = make_store(20, seed=5)
    assert_same_scores(trial.model(), same, store)
    assert not other.predict(store)["score"].equals(same.predict(store)["score"]), "two seeds gave the same scores"


def labels_of_the_test_split_are_never_read(trial: MethodTrial) -> None:
    store = make_store(absent=0.1)
    flipped = relabelled(store, np.where(store.in_split("test"), -store.labels, store.labels))
    assert_same_scores(trial.model(), trial.train(flipped), store)


def it_takes_any_number_of_modalities_with_any_names(trial: MethodTrial) -> None:
    for widths in ({"keys": 4}, {"a.b": 4, "eeg": 2}, WIDTHS | {"image": 4}):
        store = make_store(30, widths=widths)
        scores = trial.train(store, {"epochs": 1}).predict(store)["score"]
        assert scores.is_finite().all(), f"on {list(widths)}, it gives {scores.to_list()}"


def it_learns_when_nine_tenths_of_the_training_data_lack_a_modality(trial: MethodTrial) -> None:
    store = make_store(250, noise=0.5)
    result = evaluate(trial.train(store, {"epochs": 8, "learning_rate": 0.01}, missing="audio=0.9"), store)
    ours, constant = result.metrics["mae"], result.constant["mae"]
    assert ours < 0.6 * constant, f"on easy data, its MAE is {ours:.2f} and a constant's is {constant:.2f}"


def every_setting_is_read(trial: MethodTrial) -> None:
    """Of those that its own package declares."""
    settings_type, package, read = trial.method.settings_type, trial.method.__module__.partition(".")[0], set()

    def spy(settings: object, name: str) -> Any:
        read.add(name)
        return object.__getattribute__(settings, name)

    with mock.patch.object(settings_type, "__getattribute__", spy):
        for task in _TASKS:
            trial.train(make_store(40, absent=0.1), {"epochs": 1}, task=task)
    owners = [owner for owner in settings_type.__mro__ if owner.__module__.partition(".")[0] == package]
    declared = {name for owner in owners for name in owner.__annotations__} & set(settings_type.model_fields)
    assert declared <= read, f"nothing reads {', '.join(sorted(declared - read))}"


METHOD_CONTRACTS = (
    padding_on_either_side_changes_nothing,
    values_under_the_mask_change_nothing,
    batch_companions_change_nothing,
    every_subset_of_modalities_gives_finite_output_and_gradients,
    save_and_load_agree,
    the_seed_decides_the_result,
    labels_of_the_test_split_are_never_read,
    it_takes_any_number_of_modalities_with_any_names,
    it_learns_when_nine_tenths_of_the_training_data_lack_a_modality,
    every_setting_is_read,
)
