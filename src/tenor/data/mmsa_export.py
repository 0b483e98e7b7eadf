"""A store as an MMSA pickle, so that other toolkits can train on Tenor's features."""

import pickle
from typing import Any

import numpy as np

from tenor.data.labels import CLASSES, classes_of
from tenor.data.store import Store
from tenor.errors import TenorError
from tenor.files import PathLike, atomic_write

_MAX_PADDED_BYTES = 16 << 30


def _split(store: Store, longest: dict[str, int]) -> dict[str, Any]:
    split: dict[str, Any] = {"id": store.ids, "raw_text": np.array([text or "" for text in store.texts], object)}
    for name, sequences in store.features.items():
        padded = np.zeros((len(store), longest[name], sequences.width), np.float32)
        for row, steps in enumerate(sequences):
            padded[row, : len(steps)] = np.nan_to_num(steps)
        split[name], split[f"{name}_lengths"] = padded, sequences.lengths.tolist()
    if store.label_range is not None:
        known, classes = ~np.isnan(store.labels), classes_of(store.common_labels())
        split["regression_labels"] = store.labels
        split["classification_labels"] = np.where(known, classes, np.nan)
        split["annotations"] = [CLASSES[c].capitalize() if has else "" for c, has in zip(classes, known, strict=True)]
    return split


def write_mmsa(store: Store, path: PathLike) -> None:
    """Right-padded with zeros to each modality's longest sample, so nothing is cut."""
    longest = {name: int(sequences.lengths.max(initial=1)) for name, sequences in store.features.items()}
    size = 4 * len(store) * sum(longest[name] * width for name, width in store.widths.items())
    if size > _MAX_PADDED_BYTES:
        raise TenorError(
            f"Padded for MMSA, this store would take {size >> 30} GB; the limit is 16. Cut its longest samples."
        )
    splits = {name: store.in_split(name) for name in ("train", "valid", "test")}
    if stray := len(store) - sum(rows.sum() for rows in splits.values()):
        raise TenorError(f"MMSA knows the splits train, valid and test, and {stray:,} samples are in none of them.")
    with atomic_write(path) as draft, draft.open("wb") as file:
        pickle.dump({name: _split(store.select(rows), longest) for name, rows in splits.items()}, file, protocol=4)
