"""The central job, on CMU-MOSI, CH-SIMS and CMU-MOSEI."""

import json

import numpy as np
import polars as pl
import pytest

import tenor

# A fifth of the default encoder's time, which is most of this file's. The bundled model's test has the larger one.
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FILES = {"audio": "audio_prosody4.csv", "vision": "visual_au_rank16.csv"}


@pytest.fixture(scope="module")
def stores(data, tmp_path_factory):
    """All of CH-SIMS; of MOSI, the test split and half of the rest."""
    folder = tmp_path_factory.mktemp("corpora")
    for name, stride in (("mosi", 2), ("sims", 1)):
        rows = pl.read_csv(data / name / "label.csv", infer_schema=False)
        rows = rows.filter((pl.col("mode") == "test") | (pl.int_range(pl.len()) % stride == 0))
        tenor.extract(rows, text_encoder=ENCODER, feature={m: data / name / f for m, f in FILES.items()}).save(
            folder / name
        )
    return folder


@pytest.fixture(scope="module")
def late_fusion(stores):
    tenor.train(stores / "mosi", method="late-fusion").save(stores / "source")
    return stores / "source"


def test_late_fusion_on_mosi(stores, late_fusion):
    metrics = tenor.evaluate(late_fusion, stores / "mosi").metrics
    assert metrics["non0_acc"] >= 0.79  # a constant gets 0.58, and an MAE of 1.38
    assert metrics["mae"] <= 1.0


def test_casp_from_mosi_to_sims(cli, stores, late_fusion):
    assert (
        cli("adapt", stores / "sims", "--model", late_fusion, "--method", "casp", "--split", "valid", "--out", "new")[0]
        == 0
    )
    source, adapted = (
        json.loads(cli("evaluate", stores / "sims", "--model", m, "--json")[1]) for m in (late_fusion, "new")
    )
    assert source["metrics"]["corr"] >= 0.33
    assert adapted["metrics"]["corr"] >= 0.25
    assert (adapted["samples"], adapted["constant"]["acc"]) == (457, pytest.approx(317 / 457))


def test_mosei_without_audio_as_source_and_target(data, stores, late_fusion):
    rows = pl.read_csv(data / "mosei/label.csv", infer_schema=False).gather_every(80)
    mosei = tenor.extract(rows, text_encoder=ENCODER, feature={"vision": data / "mosei" / FILES["vision"]})
    adapted, _ = tenor.adapt(late_fusion, mosei, method="casp", split="train", settings={"epochs": 3})
    assert tenor.evaluate(adapted, mosei, split="all").metrics["corr"] > 0.4
    assert tenor.evaluate(tenor.train(mosei, method="early-fusion"), stores / "mosi").metrics["corr"] > 0.4


def test_experts_and_auto_from_mosi_to_sims(stores):
    model = tenor.train(stores / "mosi")
    assert tenor.evaluate(model, stores / "mosi").metrics["mae"] < 0.9
    adapted, report = tenor.adapt(model, stores / "sims", split="train")
    before, after = (tenor.evaluate(m, stores / "sims").metrics for m in (model, adapted))
    assert after["corr"] > before["corr"] + 0.05
    assert after["mae"] < before["mae"]
    assert {m.name: m.trust_after > m.trust_before + 0.1 for m in report.modalities}["vision"]
    assert tenor.adapt(model, stores / "mosi", split="test")[1].kept_source


@pytest.mark.parametrize(
    ("name", "stride", "metric", "floor"), [("mosi", 4, "non0_acc", 0.82), ("sims", 1, "acc", 0.72)]
)
def test_the_bundled_model_on_text(data, name, stride, metric, floor):
    rows = pl.read_csv(data / name / "label.csv", infer_schema=False).filter(mode="test").gather_every(stride)
    assert tenor.evaluate(None, rows).metrics[metric] >= floor


@pytest.mark.parametrize("method", ["mult", "pamd", "tfr-net"])
def test_real_word_aligned_sequences(data, method):
    clips = np.load(data / "mosi/valid_only_word_aligned.npz")
    steps = {
        m: np.split(clips[key], np.cumsum(clips["lengths"])[:-1])
        for m, key in (("audio", "covarep74"), ("vision", "facet47"))
    }
    store = tenor.extract({"id": clips["id"], "label": clips["label"]}, feature=steps)
    model = tenor.train(store, method=method, settings={"epochs": 1}, missing="any=0.2")
    assert np.isfinite(tenor.evaluate(model, store, missing="steps=0.3").metrics["corr"])
