"""Real processes, really killed."""

import os
import resource
import sqlite3
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from PIL import Image
from synthetic import make_store, small_model
from word_model import word_model

import tenor
from tenor.data.readers.table import BATCH_ROWS
from tenor.data.store import Store
from tenor.system.files import atomic_write, write_text

SMALL = ["--set", "layers=1", "--set", "width=8", "--set", "epochs=40"]


def start(*arguments, **options):
    command = [sys.executable, "-m", "tenor", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def kill_when(condition, *arguments):
    with start(*arguments) as process:
        deadline = time.monotonic() + 120
        while not condition():
            assert process.poll() is None, f"it ended before it could be killed: {process.stderr.read()}"
            assert time.monotonic() < deadline
            time.sleep(0.02)
        process.kill()


def checkpoints(cache):
    return list(cache.glob("checkpoints/[0-9a-f]*"))


@pytest.mark.parametrize("command", ["train", "adapt"])
def test_a_killed_run_leaves_the_old_output_and_resumes_to_the_same_model(cli, tmp_path, fresh_cache, command):
    make_store(200).save(tmp_path / "store")
    small_model("late-fusion").save(tmp_path / "source")
    (tmp_path / "out").write_text("precious")
    arguments = {
        "train": ["train", "store", "--method", "late-fusion", *SMALL, "--set", "patience=40"],
        "adapt": ["adapt", "store", "--model", "source", "--method", "casp", "--set", "epochs=21"],
    }[command]
    kill_when(lambda: checkpoints(fresh_cache), *arguments, "--out", "out", "--force")
    assert (tmp_path / "out").read_text() == "precious"
    status, _, notices = cli(*arguments, "--out", "out", "--force")
    assert (status, checkpoints(fresh_cache)) == (0, [])
    assert "resuming after epoch" in notices
    assert "resuming" not in cli(*arguments, "--out", "unbroken")[2]
    assert (tmp_path / "out").read_bytes() == (tmp_path / "unbroken").read_bytes()


def cached_entries(cache):
    try:
        with sqlite3.connect(f"file:{cache / 'features.sqlite'}?mode=rw", uri=True) as connection:
            return connection.execute("SELECT count(*) FROM entries").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def many_texts(folder, count):
    pl.DataFrame({"text": [f"good {n} bad " * 4 for n in range(count)]}).write_csv(folder / "m.csv")


def test_a_killed_extraction_picks_up_where_it_stopped(cli, tmp_path, fresh_cache, tiny_encoder, monkeypatch):
    from tenor.extractors.text.encoder import TextEncoder

    many_texts(tmp_path, 12_000)
    arguments = ["extract", "m.csv", "--text-encoder", tiny_encoder, "--out", "store"]
    kill_when(lambda: cached_entries(fresh_cache), *arguments)
    done, encoded, encode = cached_entries(fresh_cache), [], TextEncoder.encode
    assert 0 < done < 12_000
    assert not (tmp_path / "store").exists()
    monkeypatch.setattr(TextEncoder, "encode", lambda self, texts: encoded.append(len(texts)) or encode(self, texts))
    assert cli(*arguments)[0] == 0
    assert sum(encoded) == 12_000 - done
    assert Store.open(tmp_path / "store").presence().all()


def test_a_killed_prediction_leaves_no_output_and_resumes(cli, tmp_path, fresh_cache, tiny_encoder, monkeypatch):
    from tenor.extractors.text.encoder import TextEncoder

    word_model(tiny_encoder).save(tmp_path / "model")
    many_texts(tmp_path, 7000)
    arguments, before = ["predict", "m.csv", "--model", "model", "--out", "out.csv"], cached_entries(fresh_cache)
    kill_when(lambda: cached_entries(fresh_cache) > before + BATCH_ROWS, *arguments)
    done, encoded, encode = cached_entries(fresh_cache) - before, [], TextEncoder.encode
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "m.csv", "model"]
    monkeypatch.setattr(TextEncoder, "encode", lambda self, texts: encoded.append(len(texts)) or encode(self, texts))
    assert cli(*arguments)[0] == 0
    assert sum(encoded) == 7000 - done
    assert pl.read_csv(tmp_path / "out.csv")["score"].count() == 7000


def test_two_processes_share_the_cache(tmp_path, fresh_cache, tiny_encoder):
    many_texts(tmp_path, 3000)
    arguments = ["extract", tmp_path / "m.csv", "--text-encoder", tiny_encoder, "--out"]
    for process in [start(*arguments, tmp_path / name, env=os.environ | {"OMP_NUM_THREADS": "1"}) for name in "ab"]:
        notices = process.communicate()[1]
        assert process.returncode == 0, notices
    np.testing.assert_array_equal(*(Store.open(tmp_path / name).features["text"].values for name in "ab"))


PLAN = """
seeds = [0, 1, 2]
conditions = ["", "text=0.5"]
metrics = ["mae", "non0_acc"]
methods = [
    { name = "experts" },
    { name = "late_fusion & 50%", method = "late-fusion", settings = { epochs = 2, layers = 1 } },
    { name = "casp", adapter = "casp", adapter_settings = { epochs = 3 } },
]
data.toy.input = "store"
"""


def test_a_killed_benchmark_keeps_its_results_and_finishes_the_rest(cli, tmp_path):
    store = make_store(150)
    store.save(tmp_path / "store")
    (tmp_path / "plan.toml").write_text(PLAN)

    def finished():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/predictions/[0-9a-f]*.parquet")}

    kill_when(finished, "benchmark", "plan.toml", "--out", "out")
    before = finished()
    status, tables, _ = cli("benchmark", "plan.toml", "--out", "out", "--jobs", 2)
    assert (status, len(finished())) == (0, 9)
    assert len(before) < 9
    assert before.items() <= finished().items()

    summary = pl.read_csv(tmp_path / "out/plan.csv").filter(metric="mae")
    direct = [tenor.evaluate(tenor.train(store, seed=seed), store, missing="text=0.5", seed=seed) for seed in range(3)]
    errors = [result.metrics["mae"] for result in direct]
    row = summary.filter(method="experts", condition="text=0.5").row(0, named=True)
    assert (row["value"], row["spread"]) == pytest.approx((np.mean(errors), np.std(errors)), abs=1e-4)
    constant, experts, late, _ = summary.filter(condition="mean").to_dicts()
    assert constant["value"] == pytest.approx(direct[0].constant["mae"])
    assert 0 < late["low"] < late["difference"] == pytest.approx(late["value"] - experts["value"])
    assert late["parameters"] > experts["parameters"] > 0 < late["latency_ms"]
    assert "| late_fusion & 50% |" in tables
    assert r"late\_fusion \& 50\% &" in (tmp_path / "out/plan.tex").read_text()
    assert (tmp_path / "out/plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "seed: Extra inputs"),
        ('"mae"', '"rmse"', "'rmse' is not one of"),
        ("epochs = 3", "depth = 3", "no setting 'depth'"),
    ],
)
def test_a_bad_plan_is_refused_before_any_run(cli, tmp_path, old, new, message):
    (tmp_path / "plan.toml").write_text(PLAN.replace(old, new))
    status, _, notices = cli("benchmark", "plan.toml", "--out", "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert message in notices


@pytest.mark.parametrize("command", ["extract", "train", "adapt", "benchmark"])
def test_a_write_that_fails_midway_leaves_what_existed(tmp_path, fresh_cache, command):
    """A limit on file size makes writes fail partway, as a full disk does."""
    make_store(200).save(tmp_path / "store")
    small_model("experts").save(tmp_path / "model")
    (tmp_path / "plan.toml").write_text(PLAN)
    (tmp_path / "out").write_text("precious")
    arguments = {"adapt": ["store", "--model", "model"], "benchmark": ["plan.toml", "--out", "results"]}.get(
        command, ["store"]
    )
    arguments += [] if command == "benchmark" else ["--out", "out", "--force"]
    process = start(
        command, *arguments, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    )
    notices = process.communicate()[1]
    assert process.returncode == 2, notices
    assert "Could not write" in notices
    assert "Traceback" not in notices
    assert (tmp_path / "out").read_text() == "precious"
    assert list(tmp_path.rglob("*.partial")) == []


def test_a_killed_writers_draft_is_cleared_and_a_live_ones_is_not(tmp_path):
    (tmp_path / ".out.dead.partial").mkdir()
    (tmp_path / ".out.dead.partial/draft").write_text("half")
    with atomic_write(tmp_path / "out") as draft:
        draft.write_text("slow")
        write_text(tmp_path / "out", "quick")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "slow"}


def test_input_past_the_limits_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    (tmp_path / "m.csv").write_text(f"text,image\n{'word ' * 2_000_000},\n,huge.png\n")
    (tmp_path / "text").mkdir()
    np.save(tmp_path / "text/1.npy", np.ones((150_000, 12), np.float32))
    small_model("late-fusion").save(tmp_path / "model")

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    for arguments in (["m.csv", "--out", "out.csv"], ["text", "--model", "model"]):
        process = start("predict", *arguments, cwd=tmp_path, preexec_fn=cap, env=os.environ | {"OMP_NUM_THREADS": "2"})
        assert ("the limit" in process.communicate()[1], process.returncode) == (True, 2)
    assert "over 120,000,000 pixels" in pl.read_csv(tmp_path / "out.csv")["error"][1]
