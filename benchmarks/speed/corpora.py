"""Real texts to time."""

from pathlib import Path

import numpy as np

from tenor.data.readers.inputs import read_input
from tenor.data.store import Store

MANIFESTS = {
    "MOSI": "mosi/label.csv",
    "MOSEI": "mosei/label.csv",
    "CH-SIMS": "sims/label.csv",
    "GitHub": "software/github.csv",
}


def test_split(data: Path, name: str) -> Store:
    return read_input(data / MANIFESTS[name]).with_range().split("test")


def sentences(data: Path, count: int) -> list[str]:
    """Distinct runs of 6 to 14 words of MOSEI, so that no cache or duplicate saves work."""
    words = " ".join(filter(None, read_input(data / MANIFESTS["MOSEI"]).texts)).split()
    random, found = np.random.default_rng(count), dict[str, None]()
    while len(found) < count:
        start = random.integers(len(words))
        found[" ".join(words[start : start + random.integers(6, 15)])] = None
    return list(found)
