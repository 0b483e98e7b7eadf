"""Readers.

Each kind of input is written, and then read into a store with all its checks.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
from corpora import sentences
from measure import Cost, best, call, command, report_growth

from tenor.data.readers.inputs import read_input

_TABLES: dict[str, Callable[[pl.DataFrame, Path], Any]] = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
}


def _ids(count: int) -> dict[str, list[str]]:
    return {"id": [f"c{row}" for row in range(count)]}


def _steps(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _reading(*arguments: Any) -> Cost:
    return best(2, lambda: call(lambda: len(read_input(*arguments))))


def feature_table(folder: Path, count: int) -> Cost:
    pl.DataFrame(_steps(count, 32)).with_columns(pl.DataFrame(_ids(count))).write_csv(folder / "features.csv")
    return _reading(_ids(count), {"audio": folder / "features.csv"})


def arrays(folder: Path, count: int) -> Cost:
    for id_ in _ids(count)["id"]:
        np.save(folder / f"{id_}.npy", _steps(50, 74))
    return _reading(_ids(count), {"audio": folder})


def openface(folder: Path, count: int, example: Path) -> Cost:
    for id_ in _ids(count)["id"]:
        (folder / f"{id_}.csv").write_bytes(example.read_bytes())
    return _reading(_ids(count), {"vision": folder})


def sdk_files(folder: Path, count: int) -> Cost:
    for name, steps, width in (("Labels", 20, 1), ("COVAREP", 2000, 74)):
        with h5py.File(folder / f"{name}.csd", "w") as file:
            times = np.linspace(0, 100, steps + 1)
            for video in range(count):
                file[f"{name}/data/v{video}/features"] = _steps(steps, width).clip(-3, 3)
                file[f"{name}/data/v{video}/intervals"] = np.column_stack([times[:-1], times[1:]])
    return _reading(folder)


def mmsa_pickle(folder: Path, megabytes: int) -> Cost:
    """Full-length float32 sequences are the worst case: the store is then as large as the file."""
    with (folder / "features.pkl").open("wb") as file:
        samples = megabytes * 10**6 // (3 * 50 * 768 * 4)
        splits = {name: {"text": np.ones((samples, 50, 768), np.float32)} for name in ("train", "valid", "test")}
        pickle.dump(splits, file, 4)
    return command("extract", folder / "features.pkl", "--out", folder / "store")


def run(data: Path, scratch: Path) -> None:
    def grow(job: str, size: int, measured: Callable[..., Cost], *more: Any, through: str = "Python") -> None:
        def in_new_folder(count: int) -> Cost:
            (folder := scratch / job.format(count)).mkdir()
            return measured(folder, count, *more)

        report_growth(job, through, size, in_new_folder)

    def manifest(folder: Path, count: int, suffix: str) -> Cost:
        rows = pl.DataFrame({**_ids(count), "text": sentences(data, count), "label": _steps(count).clip(-3, 3)})
        _TABLES[suffix](rows, folder / f"rows.{suffix}")
        return _reading(folder / f"rows.{suffix}")

    for suffix in _TABLES:
        grow(f"a .{suffix} manifest of {{}} rows", 100_000, manifest, suffix)
    grow("a feature table of {} rows", 100_000, feature_table)
    grow("{} .npy files", 10_000, arrays)
    grow("{} OpenFace files", 200, openface, data / "formats/openface2_action_units.csv")
    grow(".csd files of {} videos", 500, sdk_files)
    grow("extract a pickle of {} MB", 2000, mmsa_pickle, through="command")
