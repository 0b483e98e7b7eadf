"""From any INPUT to the features that a model needs, extracted with the model's own recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
import polars as pl
import torch

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.labels import LabelRange
from tenor.data.missing import Missing, sample_random
from tenor.data.readers.inputs import is_store, read_input
from tenor.data.readers.manifest import CONTENT, no_content
from tenor.data.sequences import Sequences
from tenor.data.store import ERROR, Store
from tenor.errors import TenorError, some_of
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import DEFAULT, can_extract, named_recipe
from tenor.extractors.text import gathered, normalise, text_encoder
from tenor.progress import log
from tenor.scorer import Scorer


class Reading(TypedDict, total=False):
    """How to read an input. Every function that takes one takes these keywords too."""

    feature: Mapping[str, Any] | None  # ready-made features by modality: a path, arrays by id, or arrays in order
    columns: Mapping[str, str] | None  # a manifest field to the user's name for that column
    label_range: LabelRange | None
    without: Sequence[str] | None  # modalities to ignore
    assume_same_features: bool  # accept features of the right width from another extractor


@dataclass(frozen=True)
class Input:
    store: Store
    extracted: bool  # a store is final: its text and paths are not read again
    reading: Reading

    @classmethod
    def read(cls, source: Any, reading: Reading, split: str | None = None) -> "Input":
        if unknown := set(reading) - set(Reading.__annotations__):
            raise TypeError(f"unexpected keyword arguments: {some_of(sorted(unknown))}")
        store = read_input(source, reading.get("feature"), reading.get("columns"))
        store = store.with_range(reading.get("label_range"))
        if not store.features and not is_store(source) and not set(CONTENT) & set(store.samples.columns):
            raise no_content(str(source)[:200], store.samples)
        return cls(store if split in (None, "all") else store.split(str(split)), is_store(source), reading)

    def for_training(self) -> "Input":
        """Only the labelled training and validation samples, so that no other is extracted."""
        store = self.store
        store.known_range()
        if "split" not in store.samples.columns:
            log.info("There is no split column, so 70% of the groups train, 15% validate and 15% are kept as 'test'.")
            store = store.with_splits()
        splits = store.labelled().column("split").fill_null("(empty)")
        if len(strays := splits.filter(~splits.is_in(["train", "valid", "test"]))):
            log.warning(
                "%d labelled rows are in no known split, and go unused: %s.", len(strays), some_of(strays.unique())
            )
        return replace(self, store=store.select(store.in_split("train") | store.in_split("valid")).labelled())

    def for_evaluation(self, scorer: Scorer, split: str | None) -> "Input":
        store = self.store
        store.known_range()
        # Scoring a model on the very file that it was trained on must not count its training samples.
        trained_on = any(record.get("input") == self.identity() for record in scorer.history)
        if split is None and (trained_on or (store.column("split") == "test").any()):
            split = "test"
            log.info("Evaluating the split 'test'. Choose another with --split.")
        return replace(self, store=(store if split in (None, "all") else store.split(str(split))).labelled())

    def identity(self) -> str:
        return digest(self.store.ids, self.store.labels.tolist())

    def without_labels(self) -> "Input":
        """The scale that the labels were on stays, since labels given later are most likely on it too."""
        store = self.store
        scale = None if store.labels_are_classes else store.label_range
        return replace(
            self, store=Store(store.samples.drop("label", strict=False), store.features, store.fingerprints, scale)
        )

    def _wanted(self, known: Sequence[str]) -> tuple[Store, list[str]]:
        without = self.reading.get("without") or ()
        without = [without] if isinstance(without, str) else without
        names = list(dict.fromkeys([*known, *self.store.features, *DEFAULT]))
        if unknown := [name for name in without if name not in names]:
            raise TenorError(f"--without names '{unknown[0]}', but the modalities are {some_of(names, 10)}.")
        return self.store.without(*without), [name for name in known if name not in without]

    def with_recipe(self, name: str, encoder: str | Fingerprint | None, extraction: Extraction) -> Store:
        """Features for a new store or model. Ready-made features take the place of extracted ones."""
        recipe = named_recipe(name, encoder, self.store.texts)
        store, wanted = self._wanted(list(recipe))
        if encoder and any(store.texts) and store.fingerprints.get("text") != recipe["text"]:
            store = store.without("text")
        todo = [m for m in wanted if m not in store.features and (not self.extracted or (encoder and m == "text"))]
        if name == "casp" and "vision" not in store.features:
            log.warning("CASP's vision features come from OpenFace. Add its CSV files with --feature vision=FOLDER.")
        store = extraction.run(store, {modality: recipe[modality] for modality in todo})
        return store.only(
            sorted(store.features, key=lambda m: list(DEFAULT).index(m) if m in DEFAULT else len(DEFAULT))
        )

    def for_model(self, scorer: Scorer, extraction: Extraction, also_new: bool = False) -> Store:
        """The model's modalities, and with `also_new` any others that the input has."""
        recipe = {**DEFAULT, **scorer.fingerprints} if also_new else scorer.fingerprints
        store, wanted = self._wanted(list(recipe))
        for modality, fingerprint in scorer.fingerprints.items():
            if fingerprint.tuning and store.fingerprints.get(modality, fingerprint) != fingerprint and any(store.texts):
                store = encoded_anew(store, fingerprint, extraction)  # no file has a model's own features
            if modality in store.features:
                store = self._matched(store, modality, fingerprint, scorer.widths[modality])
        todo = {m: recipe[m] for m in wanted if m not in store.features and not self.extracted}
        if todo and not store.features and not any(can_extract(todo[m]) for m in todo if m in scorer.fingerprints):
            made_by = some_of(scorer.fingerprints.values())
            raise TenorError(f"This model can't read raw input. It needs --feature with features from {made_by}.")
        for modality in (m for m in todo if not can_extract(todo[m])):
            log.warning("No %s: the model takes it ready-made, with --feature %s=FILE.", modality, modality)
        store = extraction.run(store, {m: fingerprint for m, fingerprint in todo.items() if can_extract(fingerprint)})
        if self.store.features and not store.only(scorer.fingerprints).features and not self.reading.get("without"):
            raise TenorError(
                f"The model reads {some_of(scorer.fingerprints)}, but the input has {some_of(store.features)}."
            )
        return store if also_new else store.only(scorer.fingerprints)

    def _matched(self, store: Store, modality: str, expected: Fingerprint, width: int) -> Store:
        found, sequences = store.fingerprints[modality], store.features[modality]
        if not sequences.present.any():
            return store.without(modality)
        if found == expected and sequences.width == width:
            return store
        ours, theirs = expected.options.get("columns", []), found.options.get("columns", [])
        if ours and set(ours) <= set(theirs):
            order = [theirs.index(column) for column in ours]
            return store.with_modality(modality, Sequences.of(steps[:, order] for steps in sequences), expected)
        if self.reading.get("assume_same_features") and sequences.width == width:
            return store.with_modality(modality, sequences, expected)
        if expected.extractor == "text" and not self.extracted and any(store.texts):
            return store.without(modality)  # another toolkit's file has the words too, and they can be encoded anew
        remedy = " If they do mean the same, pass --assume-same-features." if sequences.width == width else ""
        raise TenorError(
            f"The model's {modality} features came from {expected}, {width} wide, but the input's came from {found}, "
            f"{sequences.width} wide. Pass the raw input, or ignore them with --without {modality}.{remedy}"
        )


def encoded_anew(store: Store, encoder: Fingerprint, extraction: Extraction) -> Store:
    """The store with another encoder's text features, made from its words. No media is read."""
    words = [text if has else None for text, has in zip(store.texts, store.has_any(["text"]), strict=True)]
    alone = Store(pl.DataFrame({"id": store.ids, "text": pl.Series(words, dtype=pl.String)}), {}, {})
    encoded = extraction.run(alone, {"text": encoder}).features.get("text")
    return store.without("text") if encoded is None else store.with_modality("text", encoded, encoder)


def report_unreadable(store: Store) -> None:
    errors = store.samples.select("id", store.column(ERROR)).drop_nulls()
    for id_, error in errors.head(10).iter_rows():
        log.warning("%s: %s", id_, error)
    if len(errors):
        log.warning("%d of %d rows could not be read.", len(errors), len(store))


def lose(store: Store, missing: Missing, seed: int, device: torch.device) -> Store:
    """Apply a protocol. Where the words are at hand they are erased before the encoder, since every state of
    an encoded sentence still carries the other words."""
    fingerprint = store.fingerprints.get("text")
    if not missing.step_rate or fingerprint is None or fingerprint.extractor != "text" or not any(store.texts):
        return missing.apply(store, seed)
    encoder = text_encoder(fingerprint, device)
    tokens = encoder.tokenize([normalise(text or "") for text in store.texts])
    for row, (id_, kept) in enumerate(zip(store.ids, store.features["text"].present, strict=True)):
        erased = sample_random(seed, "text", id_).random(len(tokens[row])) < missing.step_rate
        tokens[row] = np.where(erased, encoder.unknown_token(), tokens[row]).tolist() if kept else []
    others = Missing({"steps": missing.step_rate}).apply(store, seed)
    store = others.with_modality("text", gathered(encoder.encode(tokens), len(tokens)), fingerprint)
    return replace(missing, rates={name: rate for name, rate in missing.rates.items() if name != "steps"}).apply(
        store, seed
    )


def keyword_input(fields: Mapping[str, Any]) -> pl.DataFrame:
    """Keywords such as `text=` as a manifest. Each is one value or a list."""
    columns = {
        name: [value] if isinstance(value, str) or not hasattr(value, "__len__") else list(value)
        for name, value in fields.items()
    }
    if len({len(values) for values in columns.values()}) > 1:
        raise TenorError(f"{some_of(columns)} must have the same number of items.")
    return pl.DataFrame(
        {
            name: pl.Series([v if v is None else str(v) for v in values], dtype=pl.String)
            for name, values in columns.items()
        }
    )
