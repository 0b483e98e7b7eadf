"""A store as an MMSA pickle, so that other toolkits can train on Tenor's features."""

import pickle
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from tenor.data.labels import CLASSES, LabelRange, classes_of, convert
from tenor.data.sequences import Sequences
from tenor.system.errors import TenorError
from tenor.system.files import PathLike, atomic_write

_MAX_PADDED_BYTES = 16 << 30


def _split(samples: pl.DataFrame, label_range: LabelRange | None) -> dict[str, Any]:
    texts = samples["text"].fill_null("") if "text" in samples.columns else [""] * len(samples)
    split: dict[str, Any] = {"id": samples["id"].to_list(), "raw_text": np.array(texts, object)}
    if label_range is not None and "label" in samples.columns:
        labels = samples["label"].cast(pl.Float64).to_numpy()
        known, classes = ~np.isnan(labels), classes_of(convert(labels, label_range))
        split["regression_labels"] = labels
        split["classification_labels"] = np.where(known, classes, np.nan)
        split["annotations"] = [CLASSES[c].capitalize() if has else "" for c, has in zip(classes, known, strict=True)]
    return split


def _padded(name: str, sequences: Sequences, longest: int) -> dict[str, Any]:
    padded = np.zeros((len(sequences), longest, sequences.width), np.float32)
    for row, steps in enumerate(sequences):
        padded[row, : len(steps)] = np.nan_to_num(steps)
    return {name: padded, f"{name}_lengths": sequences.lengths.tolist()}


def write_mmsa(path: PathLike, samples: pl.DataFrame, features: dict[str, Sequences], scale: LabelRange | None) -> None:
    """Right-padded with zeros to each modality's longest sample, so nothing is cut."""
    longest = {name: int(sequences.lengths.max(initial=1)) for name, sequences in features.items()}
    size = 4 * len(samples) * sum(longest[name] * sequences.width for name, sequences in features.items())
    if size > _MAX_PADDED_BYTES:
        raise TenorError(f"Padded for MMSA, this store would take {size >> 30} GB; the limit is 16. Cut long samples.")
    members = {name: (samples["split"] == name).arg_true().to_numpy() for name in ("train", "valid", "test")}
    if stray := len(samples) - sum(map(len, members.values())):
        raise TenorError(f"MMSA knows the splits train, valid and test, and {stray:,} samples are in none of them.")
    splits = {split: _split(samples[rows], scale) for split, rows in members.items()}
    for (split, rows), (name, sequences) in product(members.items(), features.items()):
        splits[split] |= _padded(name, sequences.select(rows), longest[name])
    with atomic_write(path) as draft, draft.open("wb") as file:
        pickle.dump(splits, file, protocol=4)
