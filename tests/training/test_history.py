"""What training says as it goes, and what the model keeps of it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from synthetic import CPU, make_store, small_settings

import tenor
from tenor.nn.optimisation import Run
from tenor.training.fit_scorer import fit_scorer


@pytest.mark.parametrize("method", ["experts", "late-fusion", "pamd"])
def test_the_kept_epochs_metrics_are_the_models_and_watching_changes_nothing(method, tmp_path):
    store, settings, told = make_store(), small_settings(method, epochs=4), []
    model = tenor.train(store, method=method, settings=settings, callback=lambda e: told.append((e, torch.rand(1))))
    model.save(tmp_path / "model")
    history = tenor.load(tmp_path / "model").history
    assert history["epoch"].to_list() == [epoch["epoch"] for epoch, _ in told]
    np.testing.assert_allclose(history["valid_mae"], [epoch["valid_mae"] for epoch, _ in told], atol=1e-5)
    kept, measured = history.filter("kept").row(-1, named=True), tenor.evaluate(model, store, split="valid").metrics
    assert (kept["valid_mae"], kept["valid_corr"]) == pytest.approx((measured["mae"], measured["corr"]), abs=1e-4)
    unwatched = fit_scorer(store, method, None, settings, Run(0), CPU)
    np.testing.assert_array_equal(unwatched.score(store).score, model.scorer.score(store).score)


def test_a_resumed_run_has_the_history_of_an_unbroken_one(fresh_cache):
    def train(callback=None):
        settings = small_settings("late-fusion", epochs=3)
        return tenor.train(make_store(), method="late-fusion", settings=settings, callback=callback)

    def interrupt(epoch):
        if epoch["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(interrupt)
    assert len(list(fresh_cache.glob("checkpoints/*"))) == 1
    assert train().history.equals(train().history)


def test_tuning_is_validated_too(tiny_encoder):
    rows = {"text": ["good a", "bad a", "good b", "bad c"] * 15, "label": [2, -2] * 30}
    history = tenor.train(rows, tune_text=tiny_encoder, settings={"tune.epochs": 2, "epochs": 1}).history
    assert history.select("stage", "epoch").rows()[1:] == [("Tuning the text encoder", 2), ("Fusion", 1)]
    assert history["valid_non0_acc"][1] == 1, history


def test_an_undefined_metric_is_null_in_the_file():
    model = tenor.train(make_store(labels=np.ones(40)), settings={"epochs": 1})
    assert json.loads(json.dumps(model.describe()["history"], allow_nan=False))[0]["stages"][0]["valid_corr"] == [None]


@pytest.mark.parametrize(("task", "metric"), [("regression", "valid_mae"), ("classification", "valid_macro_f1")])
def test_the_command_shows_the_metrics_and_says_how_stars_are_folded(cli, tmp_path, task, metric):
    store = make_store(labels=np.resize([-2.0, -1, 0, 1, 2, 2], 120))
    replace(store, samples=store.samples.with_columns(pl.col("label") + 3), label_range=(1, 5)).save(tmp_path / "stars")
    status, printed, notices = cli("train", "stars", "--task", task, "--epochs", 2, "--out", "model")
    assert (status, printed, notices.count(metric)) == (0, "", 2), notices
    assert "negative is 1, 2; neutral is 3; positive is 4, 5" in notices
