"""The feature pickles of MMSA, MMSA-FET, MulT and MultiBench."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tenor.data.fingerprint import Fingerprint
from tenor.data.readers import safe_pickle
from tenor.data.readers.manifest import MMSA_JOIN
from tenor.data.sequences import Sequences
from tenor.data.splits import split_name
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log

PICKLES = (".pkl", ".pickle")
_MODALITIES = ("text", "audio", "vision", "image")
# MulT's IEMOCAP file has a yes/no pair for each of neutral, happy, sad and angry.
_IEMOCAP_SCORES = np.array([0.0, 1.0, -1.0, -1.0])

Split = dict[str, Any]


def read_pickle(path: Path) -> Store:
    content = safe_pickle.load(path)
    try:
        splits = _splits(content, path)
        if any(np.shape(split.get("labels", ()))[1:] == (4, 2) for split in splits.values()):
            log.info("IEMOCAP's emotions are folded: happy is positive, and sad and angry are negative.")
        tables, classes = zip(*(_samples(name, split) for name, split in splits.items()), strict=True)
        features = {
            modality: Sequences.of(
                (steps for split in splits.values() for steps in _unpadded(split, modality)), f"{path}, {modality}"
            )
            for modality in _MODALITIES
            if any(modality in split for split in splits.values())
        }
        samples = pl.concat(tables, how="diagonal_relaxed")
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, pl.exceptions.PolarsError) as error:
        raise TenorError(f"{path} doesn't have the layout of an MMSA or MulT pickle: {error}") from error
    features = {name: sequences for name, sequences in features.items() if sequences.present.any()}
    fingerprints = {name: _fingerprint(path, sequences) for name, sequences in features.items()}
    return Store(samples, features, fingerprints, (-1.0, 1.0) if any(classes) else None, any(classes))


def _fingerprint(path: Path, sequences: Sequences) -> Fingerprint:
    """These files don't say what made them, so their features are known to match only their own."""
    return Fingerprint("pickle", path.name, f"{zlib.crc32(sequences.values[:256].tobytes()):08x}")


def _splits(content: Any, path: Path) -> dict[str, Split]:
    if not isinstance(content, dict):
        raise TypeError(f"it holds a {type(content).__name__}, not a dict")

    def unpacked(split: Split) -> Split:
        return {key: safe_pickle.plain(value) for key, value in split.items()}

    if any(name in content for name in _MODALITIES):
        # MMSA-FET's output for a single video has no splits and no batch axis.
        return {"test": {"id": [path.stem]} | {key: [value] for key, value in unpacked(content).items() if key != "id"}}
    splits = {
        split_name(str(name)): unpacked(split)
        for name, split in content.items()
        if name != "config" and isinstance(split, dict) and any(modality in split for modality in _MODALITIES)
    }
    if not splits:
        raise ValueError(f"none of its keys ({some_of(content)}) is a split with text, audio or vision")
    return splits


def _size(split: Split) -> int:
    sizes = {name: len(split[name]) for name in _MODALITIES if name in split}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"the modalities of one split differ in their number of samples: {sizes}")
    return next(iter(sizes.values()))


def _text(cell: Any) -> str:
    return cell.decode("utf-8", "replace") if isinstance(cell, bytes) else str(cell)


def _samples(name: str, split: Split) -> tuple[pl.DataFrame, bool]:
    """The split's table, and whether its labels are classes."""
    size = _size(split)
    ids = [f"{name}_{row}" for row in range(size)]
    if "id" in split:
        # MulT's ids have three parts: the video, the start and the end.
        ids = [MMSA_JOIN.join(map(_text, np.atleast_1d(cell))) for cell in split["id"]]
    columns: dict[str, Any] = {"id": ids, "split": [name] * size, "group": [id_.split(MMSA_JOIN)[0] for id_ in ids]}
    if "raw_text" in split:
        columns["text"] = [_text(cell) for cell in split["raw_text"]]
    key = next((key for key in ("regression_labels", "labels", "classification_labels") if key in split), None)
    classes = False
    if key and size:
        labels = np.asarray(split[key], np.float64)
        classes = key == "classification_labels" or labels.shape[1:] == (4, 2)
        if labels.shape[1:] == (4, 2):
            labels = np.where(labels[:, :, 1].any(1), _IEMOCAP_SCORES[labels[:, :, 1].argmax(1)], np.nan)
        # Rounding undoes float32 storage, which would move labels such as 0.1 across a bin's edge.
        scores = labels.reshape(len(labels), -1)[:, 0].round(6) - (key == "classification_labels")
        columns["label"] = pl.Series(np.where(np.isfinite(scores), scores, np.nan)).fill_nan(None)
    return pl.DataFrame(columns, schema_overrides=dict.fromkeys(("id", "split", "group"), pl.String)), classes


def _unpadded(split: Split, modality: str) -> Iterator[np.ndarray | None]:
    """Each sample's real steps, whichever side the zeros are on. A sample of zeros lacks the modality."""
    size = _size(split)
    if modality not in split:
        yield from [None] * size
        return
    padded = split[modality]
    filled: list[Any] = [np.atleast_2d(np.asarray(steps, np.float64)).any(1) for steps in padded]
    masks = [np.asarray(tokens)[1] > 0 for tokens in split.get("text_bert", [])]
    aligned = len(masks) == size and all(len(mask) == len(steps) for mask, steps in zip(masks, filled, strict=True))
    lengths = split.get(f"{modality}_lengths")
    if lengths is None and aligned:
        lengths = [mask.sum() for mask in masks]
    if lengths is None:
        spans = [
            slice(steps.argmax(), len(steps) - steps[::-1].argmax()) if steps.any() else slice(0) for steps in filled
        ]
    else:
        lengths = np.asarray(lengths).astype(np.int64).reshape(size).clip(min=0)
        # BERT's states are not zero on padding, so for text the mask tells the side.
        marks = masks if aligned and modality == "text" else filled
        heads = [slice(length) for length in lengths]
        tails = [slice(max(len(steps) - length, 0), None) for steps, length in zip(filled, lengths, strict=True)]
        spans = max(
            heads, tails, key=lambda side: sum(mark[span].sum() for mark, span in zip(marks, side, strict=True))
        )
    for steps, span, mark in zip(padded, spans, filled, strict=True):
        yield np.atleast_2d(np.asarray(steps, np.float64))[span] if mark[span].any() else None
