"""What plans offer for comparing with CASP's released code, and for running on a part of a corpus."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from synthetic import make_store
from torch import nn

import tenor
from tenor.benchmarking.alterations import part_of
from tenor.benchmarking.oracle import AdaptationRun
from tenor.benchmarking.plan import Data
from tenor.benchmarking.summary import BenchmarkTruth
from tenor.settings import Optimisation

SMALL = 'method = "late-fusion", settings = { epochs = 2, width = 8, heads = 2, layers = 1 }'
ADAPTED = SMALL + ', adapter = "casp", adapter_settings = { epochs = 4, learning_rate = 0.3 }'
PLAN = f"""
seeds = [0]
split = "valid"
shifts = [["source", "target"]]
methods = [{{ name = "last", {ADAPTED} }}, {{ name = "best", oracle = true, {ADAPTED} }}]
data.source.input = "source"
data.target.input = "target"
"""


@pytest.mark.parametrize("oracle_first", [False, True])
def test_an_oracle_ends_on_its_best_epoch_and_shares_the_training_with_a_plain_run(tmp_path, oracle_first):
    steps = []

    def final_weight(oracle):
        """Adam moves a weight with a constant gradient by the learning rate: 1, 2, … 5."""
        network = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(network.weight)
        schedule = Optimisation(epochs=5, learning_rate=1, weight_decay=0)
        run = AdaptationRun(0, tmp_path, oracle=oracle)
        run.optimise(
            "Stage", network, [network.weight], lambda _: steps.append(1) or -network.weight.sum(), 1, schedule
        )
        return round(network.weight.item())

    oracles = {5: None, 2: lambda network: -abs(network.weight.item() - 2.2)}
    for expected in sorted(oracles, reverse=not oracle_first):
        assert final_weight(oracles[expected]) == expected
    assert len(steps) == 5


def test_only_an_oracle_depends_on_the_targets_labels_and_its_rows_say_so(tmp_path):
    make_store().save(tmp_path / "source")
    (tmp_path / "plan.toml").write_text(PLAN)
    target, scores = make_store(seed=1, noise=3), []
    for sign in (1, -1):
        replace(target, samples=target.samples.with_columns(pl.col("label") * sign)).save(tmp_path / "target")
        page = tenor.benchmark(tmp_path / "plan.toml", tmp_path / f"out{sign}")
        rows = pl.concat(map(pl.read_parquet, page.parent.glob("predictions/*.parquet")))
        scores.append({name: part["score"] for (name,), part in rows.group_by("method")})
    assert scores[0]["last"].equals(scores[1]["last"])
    assert not scores[0]["best (oracle)"].equals(scores[1]["best (oracle)"])
    for suffix in (".md", ".csv", ".tex"):
        assert "best (oracle)" in page.with_suffix(suffix).read_text()


def test_an_oracle_needs_epochs_to_choose_from(cli, tmp_path):
    (tmp_path / "plan.toml").write_text(
        'methods = [{ name = "a", adapter = "auto", oracle = true }]\ndata.a.input = "a"'
    )
    status, _, notices = cli("benchmark", "plan.toml", "--out", "out")
    assert status == 2
    assert "needs an adapter that trains" in notices


def test_swapped_f1_rewards_a_constant():
    truth = BenchmarkTruth(np.array([-1.0, -1, -1, 1]), (-3, 3))
    values = truth.metrics(np.full(4, -1.0), np.zeros(4, int))
    # The negative class's F1 is 6/7. It has three quarters of the labels, and all of the predictions.
    assert (values["f1"][0], values["swapped_f1"][0]) == pytest.approx((6 / 7 * 3 / 4, 6 / 7))


def test_a_part_of_a_corpus_is_chosen_by_column_and_cut_by_split():
    store = make_store(100)
    store = replace(store, samples=store.samples.with_columns(speaker=np.resize(["Ana", "Bo"], 100)))
    part = part_of(store, Data(input="x", where={"speaker": ["Bo"]}, at_most={"train": 7, "test": 500}))
    assert part.describe()["splits"] == {"train": 7, "valid": 10, "test": 10}
    assert set(part.samples["speaker"]) == {"Bo"}
    for where in ({"speaker": ["Bo", "Cy"]}, {"voice": ["Cy"]}):
        with pytest.raises(tenor.TenorError, match="No row of x has Cy"):
            part_of(store, Data(input="x", where=where))
