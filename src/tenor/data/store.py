"""The store: ragged features per modality, beside a table of samples."""

import io
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tenor.data import container
from tenor.data.fingerprint import Fingerprint
from tenor.data.labels import LabelRange, check_range, convert, infer_range
from tenor.data.mmsa_export import write_mmsa
from tenor.data.sequences import Sequences, SequenceWriter
from tenor.data.splits import draw_splits, split_name
from tenor.system.errors import TenorError, some_of
from tenor.system.files import PathLike
from tenor.system.wording import option

# The column that says why a row's raw input could not be read.
ERROR_COLUMN = "tenor_error"
# A struct of the input's own columns, as they were typed.
TYPED_COLUMN = "tenor_typed"


@dataclass(frozen=True)
class Store:
    """Samples and their features. Every method that narrows a store returns a view and copies no features."""

    samples: pl.DataFrame  # `id`, and any of `label`, `split`, `group`, `text` and the user's own columns
    features: dict[str, Sequences]
    fingerprints: dict[str, Fingerprint]
    label_range: LabelRange | None = None
    labels_are_classes: bool = False

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def ids(self) -> list[str]:
        return self.samples["id"].to_list()

    @property
    def texts(self) -> list[str | None]:
        return self.column("text").to_list()

    def column(self, name: str) -> pl.Series:
        """A text column, all null if the samples don't have it."""
        found = self.samples.get_column(name, default=None)
        return pl.Series(name, [None], pl.String).new_from_index(0, len(self)) if found is None else found

    @property
    def widths(self) -> dict[str, int]:
        return {name: sequences.width for name, sequences in self.features.items()}

    @property
    def labels(self) -> np.ndarray:
        """Labels as the user gave them, NaN where there is none."""
        if "label" not in self.samples.columns:
            return np.full(len(self), np.nan)
        return self.samples["label"].cast(pl.Float64).to_numpy()

    @property
    def groups(self) -> np.ndarray:
        """A number per sample, equal within a group. A sample without a group is a group of its own."""
        if "group" not in self.samples.columns:
            return np.arange(len(self))
        ranks = self.samples["group"].rank("dense").cast(pl.Int64)
        return np.where(ranks.is_null().to_numpy(), -1 - np.arange(len(self)), ranks.fill_null(0).to_numpy())

    def presence(self, modalities: Iterable[str] | None = None) -> np.ndarray:
        """(samples, modalities) booleans."""
        names = list(self.features if modalities is None else modalities)
        present = np.zeros((len(self), len(names)), bool)
        for column, name in enumerate(names):
            if name in self.features:
                present[:, column] = self.features[name].present
        return present

    def has_all(self, modalities: Iterable[str]) -> np.ndarray:
        return np.asarray(self.presence(modalities).all(1))

    def has_any(self, modalities: Iterable[str] | None = None) -> np.ndarray:
        return np.asarray(self.presence(modalities).any(1))

    def known_range(self) -> LabelRange:
        if self.label_range is not None:
            return self.label_range
        if np.isnan(self.labels).all():
            raise TenorError("This needs labels, and the input has none. Add a `label` column.")
        raise TenorError(
            f"The labels run from {np.nanmin(self.labels):g} to {np.nanmax(self.labels):g}, which doesn't look "
            "like ±1, ±2 or ±3. Name the scale's most negative and most positive values, such as "
            f"{option('label_range', (1, 5))} for stars or {option('label_range', (0, 2))} for classes."
        )

    def common_labels(self) -> np.ndarray:
        """Labels on the common scale of -3 to 3."""
        return convert(self.labels, self.known_range())

    def with_range(self, stated: LabelRange | None = None) -> Store:
        if stated is None:
            return replace(self, label_range=self.label_range or infer_range(self.labels))
        if self.labels_are_classes:
            return self
        return replace(self, label_range=check_range(self.labels, stated))

    def select(self, rows: np.ndarray) -> Store:
        """The samples at these indices, or under this boolean mask."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        features = {name: sequences.select(rows) for name, sequences in self.features.items()}
        return replace(self, samples=self.samples[rows], features=features)

    def with_splits(self) -> Store:
        """Drawn splits become a column, since a part of the store would draw other ones."""
        if "split" in self.samples.columns:
            return self
        splits = pl.Series(draw_splits(self.groups), dtype=pl.String)
        return replace(self, samples=self.samples.with_columns(split=splits))

    def in_split(self, name: str) -> np.ndarray:
        return (self.with_splits().samples["split"] == split_name(name)).fill_null(False).to_numpy()

    def split(self, name: str) -> Store:
        """One split. Without a split column, splits are drawn by group with a fixed seed."""
        store = self.with_splits()
        if not (chosen := store.in_split(name)).any():
            found = store.samples["split"].unique().sort()
            raise TenorError(f"No sample is in the split '{name}'. Found: {some_of(found)}.")
        return store.select(chosen)

    def labelled(self) -> Store:
        return self.select(~np.isnan(self.labels))

    def unlabelled(self) -> Store:
        """What an adapter may see. Any column of the user's could hold a label, so all but ids and groups go."""
        kept = [name for name in ("id", "group") if name in self.samples.columns]
        return Store(self.samples.select(kept), self.features, self.fingerprints)

    def with_modality(self, name: str, sequences: Sequences, fingerprint: Fingerprint) -> Store:
        return replace(
            self, features={**self.features, name: sequences}, fingerprints={**self.fingerprints, name: fingerprint}
        )

    def only(self, modalities: Iterable[str]) -> Store:
        kept = [name for name in modalities if name in self.features]
        return replace(
            self,
            features={name: self.features[name] for name in kept},
            fingerprints={name: self.fingerprints[name] for name in kept},
        )

    def without(self, *modalities: str) -> Store:
        return self.only(name for name in self.features if name not in modalities)

    def pooled(self) -> Store:
        return replace(self, features={name: sequences.pooled() for name, sequences in self.features.items()})

    def checksum(self) -> int:
        """Changes with any feature or label."""
        crc = zlib.crc32(self.labels.tobytes())
        for name, sequences in self.features.items():
            crc = zlib.crc32(name.encode() + sequences.lengths.tobytes(), crc)
            for steps in sequences:
                crc = zlib.crc32(steps.tobytes(), crc)
        return crc

    def save(self, path: PathLike) -> None:
        """Write the store, or an MMSA pickle of it if the name ends in .pkl."""
        if Path(path).suffix.lower() in (".pkl", ".pickle"):
            write_mmsa(path, self.with_splits().samples, self.features, self.label_range)
            return
        table = io.BytesIO()
        self.samples.write_parquet(table)
        arrays = {"samples": np.frombuffer(table.getbuffer(), np.uint8)}
        for name, sequences in self.features.items():
            compact = sequences.compact()
            arrays[f"{name}.values"], arrays[f"{name}.offsets"] = compact.values, compact.offsets
        container.write(path, "store", self.describe(), arrays)

    def describe(self) -> dict[str, Any]:
        splits = self.column("split").drop_nulls()
        return {
            "samples": len(self),
            "labelled": int((~np.isnan(self.labels)).sum()),
            "unreadable": self.column(ERROR_COLUMN).count(),
            "splits": dict(splits.value_counts().sort("split").iter_rows()),
            "label_range": self.label_range,
            "labels_are_classes": self.labels_are_classes,
            "modalities": {
                name: {
                    "width": sequences.width,
                    "present": int(sequences.present.sum()),
                    "steps": int(sequences.lengths.sum()),
                    "fingerprint": self.fingerprints[name].to_json(),
                }
                for name, sequences in self.features.items()
            },
        }

    @classmethod
    def open(cls, path: PathLike) -> Store:
        """Map a saved store into memory."""
        contents = container.read(path, "store")
        header, arrays = contents.header, contents.arrays
        return cls(
            pl.read_parquet(arrays["samples"].tobytes()),
            {
                name: Sequences.from_offsets(arrays[f"{name}.values"], arrays[f"{name}.offsets"])
                for name in header["modalities"]
            },
            {name: Fingerprint(**entry["fingerprint"]) for name, entry in header["modalities"].items()},
            tuple(header["label_range"]) if header["label_range"] else None,
            header["labels_are_classes"],
        )


def concatenate(stores: Iterable[Store]) -> Store:
    """The samples of several stores, which must agree on what made each modality, in the first one's label range.

    Each store's features are needed only until the next one is taken.
    """
    fingerprints: dict[str, Fingerprint] = {}
    writers: dict[str, SequenceWriter] = {}
    tables: list[Store] = []
    for store in stores:
        for name, fingerprint in store.fingerprints.items():
            if fingerprints.setdefault(name, fingerprint) != fingerprint:
                raise TenorError(f"These inputs' {name} features differ: {fingerprints[name]} and {fingerprint}.")
            if name not in writers:
                writers[name] = SequenceWriter(name)
                writers[name].extend([None] * sum(map(len, tables)))
        for name, writer in writers.items():
            writer.extend(store.features.get(name, [None] * len(store)))
        tables.append(store.only([]))
    samples = pl.concat([table.samples for table in tables], how="diagonal_relaxed")
    features = {name: writer.finish() for name, writer in writers.items()}
    return replace(tables[0], samples=samples, features=features, fingerprints=fingerprints)
