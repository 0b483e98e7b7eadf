"""Small data sets whose truth is known."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from tenor.data.fingerprint import Fingerprint
from tenor.data.labels import COMMON_RANGE
from tenor.data.sequences import Sequences
from tenor.data.store import Store

WIDTHS = {"text": 12, "audio": 3, "vision": 5}


def make_store(
    samples: int = 120,
    seed: int = 0,
    widths: Mapping[str, int] = WIDTHS,
    longest: int = 6,
    noise: float = 1.0,
    absent: float = 0.0,
    labels: np.ndarray | None = None,
) -> Store:
    """Every step of every modality is the label along a fixed direction, plus noise."""
    random = np.random.default_rng(seed)
    labels = random.integers(-3, 4, samples).astype(float) if labels is None else labels
    features = {}
    for name, width in widths.items():
        direction = np.random.default_rng(width).choice([-0.5, 0.5], width)
        lengths = random.integers(1, longest + 1, len(labels)) * (random.random(len(labels)) >= absent)
        steps = (
            y * direction + noise * random.standard_normal((n, width)) for y, n in zip(labels, lengths, strict=True)
        )
        features[name] = Sequences.of(steps, width=width)
    table = {
        "id": [f"s{row}" for row in range(len(labels))],
        "label": labels,
        "split": np.resize(["train", "train", "train", "valid", "test"], len(labels)),
    }
    fingerprints = {name: Fingerprint("arrays", options={"width": width}) for name, width in widths.items()}
    return Store(pl.DataFrame(table), features, fingerprints, COMMON_RANGE)


def changed(store: Store, modality: str, change: Callable[[np.ndarray], np.ndarray]) -> Store:
    return store.with_modality(
        modality, Sequences.of(map(change, store.features[modality])), store.fingerprints[modality]
    )


def relabelled(store: Store, labels: np.ndarray) -> Store:
    return replace(store, samples=store.samples.with_columns(label=labels))
