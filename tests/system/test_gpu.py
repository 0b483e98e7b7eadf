"""A GPU gives what the CPU gives. These need no pretrained model and no real data."""

from functools import cache

import numpy as np
import pytest
import torch
from synthetic import CPU, changed, make_store, small_settings

import tenor
from tenor.adapters import ADAPTERS
from tenor.methods import METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

TEXTS = {"text": [f"{word} {'abc'[: row % 4]} {row}" for row in range(60) for word in ("good", "bad")]}


@cache
def trained(method, task):
    return tenor.train(make_store(400, absent=0.1), method=method, task=task, settings=small_settings(method))


def assert_same_on_the_cpu(model, source, tmp_path, tolerance=0.01):
    assert model.scorer.device.type == "cuda"
    model.save(tmp_path / "model")
    scores = [tenor.load(tmp_path / "model", on).predict(source, cache=False)["score"] for on in ("cuda", CPU)]
    assert scores[0].std() > 0
    np.testing.assert_allclose(*scores, atol=tolerance)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("method", METHODS)
def test_a_method(method, task, tmp_path):
    assert_same_on_the_cpu(trained(method, task), make_store(seed=1, absent=0.2), tmp_path)


@pytest.mark.parametrize("method", ["experts", "late-fusion", "mmim"])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapter(adapter, method, tmp_path):
    target = changed(make_store(300, seed=1), "audio", lambda steps: 3 * steps + 2)
    assert_same_on_the_cpu(tenor.adapt(trained(method, "regression"), target, method=adapter)[0], target, tmp_path)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_labels_a_stream_and_an_evaluation(task, tmp_path):
    target = make_store(400, seed=1)
    labels = target.samples.select("id", label=target.samples["label"].clip(-3, 1))[:100]
    adapted, _ = tenor.adapt(trained("hurdle", task), target, labels=labels)
    assert_same_on_the_cpu(adapted, target, tmp_path)
    assert len(tenor.Stream(adapted).predict(target)) == 400
    assert tenor.evaluate(adapted, target, split="all", missing="text=0.3").metrics["corr"] > 0.5


def test_a_model_on_the_gpu_is_exported(tmp_path):
    trained("experts", "regression").export(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size


@pytest.mark.parametrize("method", ["experts", "hurdle", "lnln"])
@pytest.mark.parametrize(("use", "tolerance"), [("text_encoder", 0.01), ("tune_text", 0.15)])
def test_a_text_encoder(tiny_encoder, method, use, tolerance, tmp_path):
    settings = {"tune.epochs": 2, "tune.layers": 1, "tune.rank": 4} if use == "tune_text" else {}
    rows = TEXTS | {"label": [1, -1] * 60}
    model = tenor.train(rows, method=method, settings=small_settings(method) | settings, **{use: tiny_encoder})
    assert_same_on_the_cpu(model, TEXTS, tmp_path, tolerance)
