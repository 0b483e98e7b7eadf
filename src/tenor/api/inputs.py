"""Any INPUT, read, and narrowed to the rows that a task uses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import polars as pl

from tenor.data.fingerprint import digest
from tenor.data.labels import LabelRange
from tenor.data.readers.inputs import is_store, read_input
from tenor.data.readers.manifest import CONTENT, no_content
from tenor.data.store import Store
from tenor.extractors.recipes import DEFAULT
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option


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
            log.info("Evaluating the split 'test'. Choose another with %s.", option("split"))
        return replace(self, store=(store if split in (None, "all") else store.split(str(split))).labelled())

    def ignored(self, modalities: Iterable[str]) -> list[str]:
        """The modalities to go without, which must be among these or the input's own."""
        without = self.reading.get("without") or []
        without = [without] if isinstance(without, str) else list(without)
        known = list(dict.fromkeys([*modalities, *self.store.features, *DEFAULT]))
        if unknown := [name for name in without if name not in known]:
            raise TenorError(f"{option('without')} names '{unknown[0]}', but the modalities are {some_of(known, 10)}.")
        return without

    def identity(self) -> str:
        return digest(self.store.ids, self.store.labels.tolist())

    def without_labels(self) -> "Input":
        """The scale that the labels were on stays, since labels given later are most likely on it too."""
        store = self.store
        scale = None if store.labels_are_classes else store.label_range
        return replace(
            self, store=Store(store.samples.drop("label", strict=False), store.features, store.fingerprints, scale)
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
