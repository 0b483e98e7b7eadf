"""What a plan gives a paper: other toolkits' rows, one LaTeX table, predictions and provenance."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
from synthetic import make_store

import tenor

STORE = make_store(300, noise=3)
TEST = STORE.split("test")
PLAN = """
seeds = [0, 1]
metrics = ["mae", "non0_acc", "sims_mae"]
data.toy.input = "store"
methods = [
    { name = "experts", settings = { epochs = 2 } },
    { name = "[exact] & 100%", predictions = "exact.csv" },
    { name = "noisy", predictions = "{target}_*.csv", columns = { score = "Pred" }, score_range = [0, 6] },
]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STORE.save("store")
    (tmp_path / "plan.toml").write_text(PLAN)
    # Every split, in another order, and with a column `label` that must not be read.
    pl.DataFrame({"id": STORE.ids, "score": STORE.labels, "label": "x"}).reverse().write_csv("exact.csv")
    for seed in range(3):
        scores = np.random.default_rng(seed).uniform(0, 6, len(TEST))
        pl.DataFrame({"ID": TEST.ids, "Pred": scores}).write_csv(f"toy_{seed}.csv")
    return tmp_path


def test_other_toolkits_are_compared_in_one_table_that_can_be_made_again_from_the_folder_alone(folder):
    markdown = tenor.benchmark("plan.toml", "out").read_text()
    rows = pl.read_csv("out/plan.csv").filter(metric="mae", condition="mean")
    _, experts, exact, noisy = rows.to_dicts()
    errors = [np.abs(pl.read_csv(f"toy_{seed}.csv")["Pred"].to_numpy() - 3 - TEST.labels).mean() for seed in range(3)]
    assert (exact["value"], noisy["value"], noisy["spread"]) == pytest.approx((0, np.mean(errors), np.std(errors)))
    assert exact["low"] < exact["difference"] == pytest.approx(-experts["value"])

    latex = (folder / "out/plan.tex").read_text()
    assert latex.count(r"\begin{tabular}{lll}") == 1, latex  # these labels have no SIMS MAE
    assert r"{[}exact] \& 100\% & \textbf{0.000}$^{*}$ & \textbf{100.0}" in latex
    assert re.search(r"\nnoisy & [\d.]+\$\^\{\\dagger\}\$", latex), latex
    assert (latex.count(r"\textbf"), "4 comparisons" in latex) == (2, True), latex

    saved = pl.read_parquet("out/plan.predictions.parquet").filter(method="experts", seed="1")
    direct = tenor.train(STORE, settings={"epochs": 2}, seed=1).predict(TEST)
    np.testing.assert_allclose(saved["score"], direct["score"], atol=1e-3)
    assert saved["class"].to_list() == direct["label"].to_list()
    record = json.loads((folder / "out/plan.json").read_text())
    assert record["runs"][0]["trained_with"]["tenor"].startswith(tenor.__version__)
    assert record["data"]["toy"]["features_digest"] == f"{STORE.checksum():08x}"
    assert record["data"]["toy"]["samples_digest"] in markdown

    shutil.move("out", "moved")
    for path in ("store", "exact.csv", *folder.glob("moved/models/*")):
        (folder / path).unlink()
    assert tenor.benchmark("plan.toml", "moved", tables_only=True).read_text() == markdown
    (folder / "plan.toml").write_text(PLAN.replace('"non0_acc"', '"corr"'))
    assert "Correlation" in tenor.benchmark("plan.toml", "moved", tables_only=True).read_text()
    (folder / "plan.toml").write_text(PLAN.replace("epochs = 2", "epochs = 3"))
    with pytest.raises(tenor.TenorError, match="has not run with the row experts"):
        tenor.benchmark("plan.toml", "moved", tables_only=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.filter(pl.col("id") != "s4"), "no score for 1 of the 60 samples to compare on: s4"),
        (lambda rows: rows.with_columns(score=None), "no score for 60 of the 60"),
        (lambda rows: pl.concat([rows, rows.with_columns(score=0.5)]), "several scores for"),
        (lambda rows: rows.rename({"score": "pred"}), 'columns = { score = "NAME" }'),
        (lambda rows: rows.with_columns(pl.col("score") * 10), "score_range"),
        (lambda rows: rows.with_columns(pl.lit("joy").alias("class")), "row 2: the class 'joy'"),
    ],
)
def test_predictions_that_cant_be_paired_are_refused_before_any_training(folder, change, message):
    change(pl.read_csv("exact.csv")).write_csv("exact.csv")
    with pytest.raises(tenor.TenorError, match=re.escape(message)):
        tenor.benchmark("plan.toml", "out")
    assert not (folder / "out/models").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"exact.csv"', '"exact.csv", method = "mult"', "with predictions can't have method"),
        ('"exact.csv"', '"gone.csv"', "no file gone.csv"),
        ("data.toy", 'data.more.input = "store"\ndata.toy', "would serve several data sets"),
        ("seeds", 'conditions = ["text=0.5"]\nseeds', "under the `condition` text=0.5"),
    ],
)
def test_a_row_of_predictions_must_fit_the_plan(folder, old, new, message):
    (folder / "plan.toml").write_text(PLAN.replace(old, new))
    with pytest.raises(tenor.TenorError, match=message):
        tenor.benchmark("plan.toml", "out")
