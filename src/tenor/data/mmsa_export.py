"""A store as an MMSA pickle, so that other toolkits can train on Tenor's features."""

import pickle
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from tenor.data.labels import CLASSES, LabelRange, classes_of, convert
from tenor.data.sequences import Sequences
from tenor.system.errors import PretrainedUnavailable, TenorError, some_of
from tenor.system.files import PathLike, atomic_write
from tenor.system.progress import log

_MAX_PADDED_BYTES = 16 << 30
_MODALITIES = ("text", "audio", "vision")  # MMSA's loader reads all three


def _texts(samples: pl.DataFrame) -> list[str]:
    return samples["text"].fill_null("").to_list() if "text" in samples.columns else [""] * len(samples)


def _split(samples: pl.DataFrame, label_range: LabelRange | None) -> dict[str, Any]:
    split: dict[str, Any] = {"id": samples["id"].to_list(), "raw_text": np.array(_texts(samples), object)}
    if label_range is not None and "label" in samples.columns:
        labels = samples["label"].cast(pl.Float64).to_numpy()
        known, classes = ~np.isnan(labels), classes_of(convert(labels, label_range))
        split["regression_labels"] = labels
        split["classification_labels"] = np.where(known, classes, np.nan)
        split["annotations"] = [CLASSES[c].capitalize() if has else "" for c, has in zip(classes, known, strict=True)]
    # CH-SIMS labels each modality too, and MMSA's loader for it needs those.
    for name in (f"label_{modality}" for modality in "TAV"):
        if name in samples.columns:
            split[f"regression_labels_{name[-1]}"] = samples[name].cast(pl.Float64, strict=False).to_numpy()
    return split


def _padded(name: str, sequences: Sequences, longest: int) -> dict[str, Any]:
    padded = np.zeros((len(sequences), longest, sequences.width), np.float32)
    for row, steps in enumerate(sequences):
        padded[row, : len(steps)] = np.nan_to_num(steps)
    # A missing modality is one step of zeros, since MMSA's recurrent networks refuse a length of 0.
    return {name: padded, f"{name}_lengths": sequences.lengths.clip(min=1).tolist()}


def _bert_inputs(samples: pl.DataFrame, features: dict[str, Sequences]) -> np.ndarray | None:
    """MMSA runs its own BERT on these, so they don't depend on the encoder of the store's text features."""
    from tenor.extractors.text.bert_tokens import bert_inputs

    texts = [text if has else "" for text, has in zip(_texts(samples), features["text"].present, strict=True)]
    if not any(texts):
        log.warning("The samples have no words, so the pickle has no text_bert. Run MMSA with use_bert off.")
        return None
    try:
        return bert_inputs(texts)
    except PretrainedUnavailable as error:
        log.warning("The pickle has no text_bert, which needs BERT's vocabulary. %s", error)
        return None


def write_mmsa(path: PathLike, samples: pl.DataFrame, features: dict[str, Sequences], scale: LabelRange | None) -> None:
    """Right-padded with zeros to each modality's longest sample, so no feature is cut."""
    if lacking := [name for name in _MODALITIES if name not in features]:
        log.info("MMSA needs text, audio and vision, so the pickle has zeros for %s.", some_of(lacking))
        features = features | dict.fromkeys(lacking, Sequences.of([None] * len(samples), width=1))
    tokens = _bert_inputs(samples, features)
    # MMSA's MISA reads as many steps of audio and vision as the text has tokens.
    least = dict.fromkeys(("audio", "vision"), 1 if tokens is None else int(tokens.shape[2]))
    longest = {name: int(sequences.lengths.max(initial=least.get(name, 1))) for name, sequences in features.items()}
    size = 4 * len(samples) * sum(longest[name] * sequences.width for name, sequences in features.items())
    if size > _MAX_PADDED_BYTES:
        raise TenorError(f"Padded for MMSA, this store would take {size >> 30} GB; the limit is 16. Cut long samples.")
    members = {name: (samples["split"] == name).arg_true().to_numpy() for name in ("train", "valid", "test")}
    if stray := len(samples) - sum(map(len, members.values())):
        raise TenorError(f"MMSA knows the splits train, valid and test, and {stray:,} samples are in none of them.")
    splits = {
        split: _split(samples[rows], scale) | ({} if tokens is None else {"text_bert": tokens[rows]})
        for split, rows in members.items()
    }
    for (split, rows), (name, sequences) in product(members.items(), features.items()):
        splits[split] |= _padded(name, sequences.select(rows), longest[name])
    with atomic_write(path) as draft, draft.open("wb") as file:
        pickle.dump(splits, file, protocol=4)
