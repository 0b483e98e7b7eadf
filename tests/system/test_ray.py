"""On a Ray cluster of two workers, bound to loopback."""

import ipaddress
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import psutil
import pytest
import torch
from conftest import ROOT
from media_files import dialogue, write_sound
from polars.testing import assert_frame_equal
from servers import wait_until
from synthetic import CPU, make_store

import tenor
from tenor.cli.options import with_ray_address
from tenor.extractors import pipeline
from tenor.extractors.cache import open_cache
from tenor.system.cluster import Cluster


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
        patch.delenv("RAY_ADDRESS", raising=False)
        yield Cluster.connect(True, CPU)
    import ray

    ray.shutdown()


def ray_processes(prefix=""):
    return [
        p
        for p in psutil.Process().children(True)
        if p.status() != "zombie" and " ".join(p.cmdline()).startswith(prefix)
    ]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a --ray", "a --ray=local"),
        ("--ray a.csv", "--ray=local a.csv"),
        ("--ray --force", "--ray=local --force"),
        ("--ray auto a.csv", "--ray auto a.csv"),
        ("--ray head:6379", "--ray head:6379"),
    ],
)
def test_the_address_is_optional(typed, meant, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert with_ray_address(typed.split()) == meant.split()


def test_it_listens_only_on_loopback_with_no_dashboard_and_no_usage_reports(cluster):
    import ray

    assert cluster.workers == 2 and not ray._private.worker.get_dashboard_url()
    assert list(cluster.map(os.getenv, ["RAY_USAGE_STATS_ENABLED"], "")) == ["0"]
    listening = [c.laddr.ip for p in ray_processes() for c in p.net_connections() if c.status == "LISTEN"]
    assert listening and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)


def test_predictions_equal_one_processs_in_order(cluster, cli, tmp_path, monkeypatch):
    spoken = ROOT / "examples/spoken.mp3"
    rows = ["id,text,audio", *(f"{n},This is take {n} and it is {'fine' if n % 2 else 'awful'}.," for n in range(9))]
    (tmp_path / "rows.csv").write_text("\n".join([*rows, f"heard,,{spoken}", "lost,,nowhere.wav", "empty,,"]))
    assert cli("predict", "--ray", "rows.csv", "--out", "ray.parquet")[0] == 1
    alone = tenor.load().predict("rows.csv", cache=False)
    assert_frame_equal(pl.read_parquet("ray.parquet"), alone, abs_tol=2e-4)
    assert alone["modalities"].to_list()[-4:] == ["text", "text+audio", "", ""]


def test_workers_cut_a_call_on_their_own_device(cluster, tmp_path):
    path = write_sound(tmp_path / "call.wav", dialogue("wonderful", "awful")[0], layout="stereo")
    rows = tenor.Store(pl.DataFrame({"id": ["call"], "audio": [str(path)]}), {}, {})
    elsewhere = pipeline.Extraction(torch.device("meta"), cached=False, cluster=cluster)
    cut = elsewhere.cut(rows).samples
    assert cut["speaker"].to_list() == ["channel 1", "channel 2"]
    assert "wonderful" in cut["text"][0]


def test_killing_a_worker_midway_loses_and_repeats_no_row(cluster, tiny_encoder, monkeypatch):
    monkeypatch.setattr(pipeline, "_TEXTS_PER_PIECE", 100)
    salt = os.getpid()  # so that a kept cache has none of them
    rows = {"text": [f"{salt} good {row}" for row in range(6000)]}

    def entries():
        with open_cache() as cache:
            return cache._connection.execute("SELECT max(rowid) FROM entries").fetchone()[0] or 0

    before = entries()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(tenor.extract, rows, text_encoder=tiny_encoder, ray=True)
        wait_until(lambda: entries() > before + 500)
        wait_until(lambda: ray_processes("ray::_call"))[0].kill()
        assert not running.done()
        shared = running.result()
    alone = tenor.extract(rows, text_encoder=tiny_encoder)
    assert shared.ids == [str(row + 1) for row in range(6000)] and shared.checksum() == alone.checksum()


def test_a_worker_loads_a_model_once(cluster):
    def loads(_):
        from tenor.extractors.text.encoder import text_encoder

        tenor.load().predict(text="Fine.", cache=False)
        return os.getpid(), len(text_encoder.cache)

    seen = list(cluster.map(loads, range(12), ""))
    assert len(set(seen)) == len({process for process, _ in seen}) <= 2


def test_a_workers_error_keeps_its_own_message(cluster):
    with pytest.raises(tenor.TenorError, match=r"^There is no model file at nowhere\.$"):
        list(cluster.map(tenor.load, ["nowhere"], ""))


def test_a_benchmark_gives_the_same_results(cluster, cli, tmp_path):
    make_store().save(tmp_path / "store")
    (tmp_path / "plan.toml").write_text('methods = [{name = "E"}]\nseeds = [0, 1]\ndata.D.input = "store"')
    assert [cli("benchmark", "plan.toml", "--out", *more)[0] for more in (["one"], ["two", "--ray"])] == [0, 0]
    one, two = (pl.read_parquet(f"{folder}/predictions/*").sort("seed", "id")["score"] for folder in ("one", "two"))
    np.testing.assert_allclose(one, two, atol=1e-4)
