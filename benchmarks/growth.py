"""How time and memory grow with the input. Linux only: memory is read from /proc.

    python benchmarks/growth.py MOSI_STORE [--only training pickle manifest adaptation]

Private memory leaves out mapped files, which the system can drop at will; resident memory counts them.
"""

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import tenor
from tenor.data.sequences import Sequences
from tenor.data.store import Store


def command(name: str, *arguments: object) -> None:
    started, private, resident = time.perf_counter(), 0, 0
    with subprocess.Popen([sys.executable, "-m", "tenor", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()))
            private, resident = max(private, int(status.get("RssAnon", 0))), max(resident, int(status.get("VmHWM", 0)))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{name} failed")
    print(
        f"| {name} | {time.perf_counter() - started:.1f} | {private / 1000:,.0f} | {resident / 1000:,.0f} |", flush=True
    )


def training(mosi: Store, folder: Path) -> None:
    for times in (1, 10):
        mosi.select(np.tile(np.arange(len(mosi)), times)).save(folder / "store")
        for method, epochs in (("late-fusion", 1), ("experts", 30)):
            options = ("--method", method, "--epochs", epochs, "--out", folder / "model", "--force")
            command(f"train {method}, {times} × MOSI", "train", folder / "store", *options)


def large_pickle(_: Store, folder: Path) -> None:
    """Full-length float32 sequences are the worst case: the store is then as large as the file."""
    sizes = {"train": 9000, "valid": 1000, "test": 3000}
    with (folder / "big.pkl").open("wb") as file:
        pickle.dump({name: {"text": np.ones((size, 50, 768), np.float32)} for name, size in sizes.items()}, file, 4)
    size = (folder / "big.pkl").stat().st_size / 1e6
    command(f"extract a pickle of {size:,.0f} MB", "extract", folder / "big.pkl", "--out", folder / "store", "--force")


def manifest(mosi: Store, folder: Path) -> None:
    """The texts repeat and are cached beforehand, so that the encoder's own time doesn't hide the rest."""
    tenor.load().predict(text=mosi.texts[:200])
    for rows in (10_000, 100_000):
        pl.DataFrame({"id": np.arange(rows), "text": mosi.texts[:200] * (rows // 200)}).write_csv(folder / "m.csv")
        command(f"predict {rows:,} rows", "predict", folder / "m.csv", "--out", folder / "scores.csv", "--force")


def adaptation(mosi: Store, _: Path) -> None:
    """Through the Python API, report included. The text is offset, so that every step of `auto` has work."""
    shifted = Sequences.of(steps + 0.1 for steps in mosi.features["text"])
    target = mosi.with_modality("text", shifted, mosi.fingerprints["text"]).with_modality(
        "audio", Sequences.of(3 * steps for steps in mosi.features["audio"]), mosi.fingerprints["audio"]
    ).without("vision")  # fmt: skip
    experts, backbone = tenor.train(mosi), tenor.train(mosi, method="late-fusion", settings={"epochs": 2})
    runs = [(experts, "auto", 2000), (experts, "auto", 20_000), (backbone, "auto", 2000), (backbone, "casp", 2000)]
    for model, adapter, samples in runs:
        started = time.perf_counter()
        tenor.adapt(model, target.select(np.arange(samples) % len(target)), method=adapter)
        print(
            f"| {adapter} on {model.scorer.method}, {samples:,} samples | {time.perf_counter() - started:.1f} | | |",
            flush=True,
        )


def main() -> None:
    parts = {"training": training, "pickle": large_pickle, "manifest": manifest, "adaptation": adaptation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    arguments = parser.parse_args()
    print("| job | seconds | private memory, MB | resident memory, MB |\n| --- | --- | --- | --- |", flush=True)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TENOR_CACHE"] = folder
            parts[name](Store.open(arguments.store), Path(folder))


if __name__ == "__main__":
    main()
