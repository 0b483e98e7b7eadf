"""What every entry of METHODS must do."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from synthetic import WIDTHS, make_store, small_model, small_settings

import tenor
from tenor.data.batch import Batch
from tenor.methods import METHODS, find_method
from tenor.nn.network import Example

pytestmark = pytest.mark.parametrize("method", METHODS)


def network_and_batch(method, task="regression"):
    scorer = small_model(method, task).scorer
    feed = scorer.feed(make_store(9, seed=1, absent=0.25))
    return copy.deepcopy(scorer.network).eval(), feed[np.arange(9)]


@pytest.mark.parametrize("padding", [(0, 4), (3, 0)], ids=["right", "left"])
def test_padding_changes_nothing(method, padding):
    network, batch = network_and_batch(method)
    padded = Batch(
        {name: F.pad(values, (0, 0, *padding)) for name, values in batch.values.items()},
        {name: F.pad(mask, padding) for name, mask in batch.masks.items()},
    )
    torch.testing.assert_close(network(padded).prediction, network(batch).prediction)


@pytest.mark.parametrize("junk", [1e6, float("nan")])
def test_values_under_the_mask_change_nothing(method, junk):
    network, batch = network_and_batch(method)
    dirty = {name: values.masked_fill(~batch.masks[name][..., None], junk) for name, values in batch.values.items()}
    torch.testing.assert_close(network(Batch(dirty, batch.masks)).prediction, network(batch).prediction)


def test_batch_companions_change_nothing(method):
    scorer = small_model(method).scorer
    # Lengths this unequal fall into several buckets, on both sides of the switch between attention kernels.
    store = make_store(10, seed=2, longest=160, absent=0.25)
    alone = [scorer.score(store.select(np.array([row]))).score[0] for row in range(len(store))]
    np.testing.assert_allclose(scorer.score(store).score, alone, atol=1e-4)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_every_subset_of_modalities_gives_finite_output_and_gradients(method, task):
    network, _ = network_and_batch(method, task)
    full = small_model(method, task).scorer.feed(make_store(6, seed=3))[np.arange(6)]
    for kept in list(product([True, False], repeat=3))[:-1]:
        batch = full.keeping(torch.tensor(kept).expand(6, 3))
        assert network.eval()(batch).prediction.isfinite().all()
        network.train().zero_grad()
        network.loss(Example(batch, full, torch.linspace(0, 3, 6))).backward()
        gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
        assert gradients.isfinite().all()
        assert gradients.any() or (method == "mctn" and not kept[0]), "MCTN reads text alone"


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_save_and_load_agree(method, task, tmp_path):
    model, store = small_model(method, task), make_store(20, seed=4, absent=0.3)
    model.save(tmp_path / "model")
    assert tenor.load(tmp_path / "model", "cpu").predict(store).equals(model.predict(store))


def test_the_seed_decides_the_result(method):
    def scores(seed):
        model = tenor.train(
            make_store(absent=0.1), method=method, settings=small_settings(method), seed=seed, device="cpu"
        )
        return model.predict(make_store(20, seed=5))["score"].to_list()

    first = small_model(method).predict(make_store(20, seed=5))["score"].to_list()
    assert scores(0) == first
    assert scores(1) != first


def test_test_labels_are_never_read(method):
    store = make_store(absent=0.1)
    flipped = np.where(store.in_split("test"), -store.labels, store.labels)
    other = tenor.Store(store.samples.with_columns(label=flipped), store.features, store.fingerprints, (-3.0, 3.0))
    model = tenor.train(other, method=method, settings=small_settings(method), device="cpu")
    assert model.predict(store).equals(small_model(method).predict(store))


@pytest.mark.parametrize("widths", [{"keys": 4}, {"a.b": 4, "eeg": 2}, WIDTHS | {"image": 4}], ids=["1", "2", "4"])
def test_any_number_of_modalities_with_any_names(method, widths):
    store = make_store(30, widths=widths)
    model = tenor.train(store, method=method, settings=small_settings(method, epochs=1))
    assert model.predict(store)["score"].is_finite().all()


def test_it_learns_even_when_nine_tenths_of_the_training_data_lack_a_modality(method):
    store = make_store(250, noise=0.5)
    settings = small_settings(method, epochs=8, learning_rate=0.01)
    result = tenor.evaluate(tenor.train(store, method=method, settings=settings, missing="audio=0.9"), store)
    assert result.metrics["mae"] < 0.6 * result.constant["mae"]


def test_every_setting_is_read(method, monkeypatch):
    settings_type, read = find_method(method).settings_type, set()

    def spy(settings, name):
        read.add(name)
        return object.__getattribute__(settings, name)

    monkeypatch.setattr(settings_type, "__getattribute__", spy)
    for task in ("regression", "classification"):
        tenor.train(make_store(40, absent=0.1), method=method, task=task, settings=small_settings(method, epochs=1))
    assert set(settings_type.model_fields) - read == set()
