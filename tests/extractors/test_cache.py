import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from tenor.extractors import cache as cache_module
from tenor.extractors.cache import open_cache

ENTRY = np.arange(12_500, dtype=np.float64)  # 0.1 MB


def fill(*keys):
    with open_cache() as cache:
        for key in keys:
            cache.put({key: ENTRY})
        assert all(np.array_equal(cache.get(key), ENTRY) for key in keys)


def kept(*keys):
    with open_cache() as cache:
        return [key for key in keys if key in cache]


@pytest.mark.parametrize("array", [np.zeros((0, 0), np.float32), np.zeros(0, np.uint8), np.arange(6.0).reshape(2, 3).T])
def test_an_entry_comes_back_as_it_went_in(array):
    with open_cache(lasting=False) as cache:
        cache.put({"key": array})
        np.testing.assert_array_equal(cache.get("key"), array, strict=True)


def test_a_run_larger_than_the_cache_works_and_keeps_its_start_for_a_rerun(fresh_cache, monkeypatch):
    monkeypatch.setenv("TENOR_CACHE_GB", "0.005")
    keys = [f"new{n}" for n in range(100)]
    fill("earlier")
    monkeypatch.setattr(cache_module, "_STARTED", time.time())
    fill(*keys)
    assert (fresh_cache / "features.sqlite").stat().st_size <= 5e6
    left = kept("earlier", *keys)
    assert len(left) > 25
    assert left == keys[: len(left)]


def test_nothing_is_pruned_from_under_another_user(fresh_cache, monkeypatch):
    monkeypatch.setenv("TENOR_CACHE_GB", "0")
    with open_cache() as cache:
        cache.put({"mine": ENTRY})
        fill("theirs")
        assert cache.get("mine") is not None
    assert kept("mine", "theirs") == []


def test_what_goes_unused_for_a_month_is_erased(fresh_cache, monkeypatch):
    with open_cache() as cache:
        cache.put({"idle": np.frombuffer(b"a private transcript", np.uint8), "used": ENTRY})
    now = time.time()
    for days in (20, 40):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        monkeypatch.setattr(cache_module, "_STARTED", time.time())
        with open_cache() as cache:
            cache.get("used")
    assert kept("idle", "used") == ["used"]
    assert b"private transcript" not in (fresh_cache / "features.sqlite").read_bytes()


def test_a_cache_that_was_made_without_bounds_gets_them(fresh_cache, monkeypatch):
    fresh_cache.mkdir()
    with closing(sqlite3.connect(fresh_cache / "features.sqlite")) as old, old:
        old.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
        old.executemany("INSERT INTO entries VALUES (?, ?)", [(str(n), bytes(100_000)) for n in range(50)])
    monkeypatch.setenv("TENOR_CACHE_GB", "0.002")
    fill("new")
    assert kept("new") == ["new"]
    assert (fresh_cache / "features.sqlite").stat().st_size <= 2e6
