"""Names of splits, and how they are drawn when the data has none."""

import unicodedata

import numpy as np

_SPELLINGS = {"dev": "valid", "val": "valid", "validation": "valid", "training": "train", "testing": "test"}


def split_name(typed: str) -> str:
    name = unicodedata.normalize("NFKC", typed).strip(" \t.").casefold()
    return _SPELLINGS.get(name, name)


def shuffled_positions(groups: np.ndarray, seed: int = 0) -> np.ndarray:
    """A position in [0, 1) per sample: where its group's middle falls when groups are shuffled and laid end to end."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    # Few groups can't fill three splits, so their samples are shuffled one by one.
    if len(sizes) < 10 or sizes.max() > len(groups) / 2:
        members, sizes = np.arange(len(groups)), np.ones(len(groups), np.int64)
    order = np.random.default_rng(seed).permutation(len(sizes))
    middles = np.empty(len(sizes))
    middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / max(len(groups), 1)
    return middles[members]


def draw_splits(groups: np.ndarray) -> np.ndarray:
    """About 70% train, 15% valid and 15% test, by group. The seed is fixed so that all commands agree."""
    return np.array(["train", "valid", "test"])[np.digitize(shuffled_positions(groups), [0.7, 0.85])]


def held_for_validation(groups: np.ndarray) -> np.ndarray:
    """About 15% of the samples, by group, and at least one group: for data that has no validation split."""
    positions = shuffled_positions(groups)
    return positions >= min(0.85, positions.max())
