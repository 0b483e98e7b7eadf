"""Small data sets whose truth is known."""

from functools import cache

import numpy as np
import polars as pl
import torch

import tenor
from tenor.data.fingerprint import Fingerprint
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.methods import find_method

CPU = torch.device("cpu")
WIDTHS = {"text": 12, "audio": 3, "vision": 5}


def make_store(samples=120, seed=0, widths=WIDTHS, longest=6, noise=1.0, absent=0.0, labels=None):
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
    return Store(pl.DataFrame(table), features, fingerprints, (-3.0, 3.0))


def changed(store, modality, change):
    return store.with_modality(
        modality, Sequences.of(map(change, store.features[modality])), store.fingerprints[modality]
    )


def small_settings(method, **more):
    wanted = {
        "epochs": 2,
        "width": 8,
        "heads": 2,
        "layers": 2,
        "teacher_layers": 2,
        "autoencoders": 2,
        "batch_size": 24,
    }
    known = find_method(method).settings_type.model_fields
    return {key: value for key, value in wanted.items() if key in known} | more


@cache
def small_model(method, task="regression"):
    return tenor.train(make_store(absent=0.1), method=method, task=task, settings=small_settings(method), device="cpu")
