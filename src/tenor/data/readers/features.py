"""Ready-made features, joined to samples by id and never by position."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl

from tenor.data.fingerprint import Fingerprint
from tenor.data.readers import csd, openface
from tenor.data.readers.columns import Columns
from tenor.data.readers.folders import visible_files
from tenor.data.readers.manifest import FIELDS, MMSA_JOIN, ids_of
from tenor.data.readers.media_paths import shown_name
from tenor.data.readers.pickles import PICKLES, read_pickle
from tenor.data.readers.table import Table, first_true
from tenor.data.readers.tables import read_table
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option

# These never count as features: a label among them would leak into the model.
_COLUMNS = Columns(
    (*FIELDS, *openface.BOOKKEEPING, "video_id", "clip_id", "mode", "annotation", "label_t", "label_a", "label_v"), {}
)
# What NumPy and zipfile raise on a damaged file.
_BAD_ARRAY = (
    ValueError,
    TypeError,
    OSError,
    EOFError,
    SyntaxError,
    RuntimeError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Keyed:
    ids: list[str]
    sequences: Sequences
    fingerprint: Fingerprint

    def join(self, store: Store, modality: str, origin: str) -> Store:
        repeated = store.samples["id"].filter(store.samples["id"].is_duplicated()).unique(maintain_order=True)
        if len(repeated):
            raise TenorError(f"Features are joined by id, but the input repeats the ids {some_of(repeated)}.")
        positions = {id_: row for row, id_ in enumerate(self.ids)}
        lacking = [id_ for id_ in store.ids if id_ not in positions]
        if len(lacking) == len(store):
            raise TenorError(
                f"No id of {origin} ({some_of(self.ids, 3)}) is an id of the input ({some_of(lacking, 3)})."
            )
        rows = np.array([positions.pop(id_, -1) for id_ in store.ids])
        if lacking:
            log.warning(
                "%s lacks %d of the input's ids, which get no %s: %s.", origin, len(lacking), modality, some_of(lacking)
            )
        if positions:
            log.warning("%s has %d ids that are not in the input: %s.", origin, len(positions), some_of(positions))
        return store.with_modality(modality, self.sequences.select(rows), self.fingerprint)


def join_features(store: Store, modality: str, source: Any) -> Store:
    """Add a modality from a file, a folder, a dict of arrays by id, or arrays in the samples' order."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.exists():
            raise TenorError(f"{option('feature')} {modality}: there is no {path}.")
        if path.suffix.lower() == ".csd":
            return store.with_modality(modality, *csd.read_features(path, store.samples))
        return read_keyed(path, modality).join(store, modality, str(path))
    if isinstance(source, Mapping):
        return _from_arrays([str(id_) for id_ in source], source.values(), modality).join(store, modality, modality)
    if len(source) != len(store):
        raise TenorError(f"{modality}: {len(source):,} arrays for {len(store):,} samples. Pass a dict by id instead.")
    keyed = _from_arrays(store.ids, source, modality)
    return store.with_modality(modality, keyed.sequences, keyed.fingerprint)


def read_keyed(path: Path, modality: str) -> Keyed:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _from_folder(path)
    if suffix == ".npy":
        return _from_arrays([path.stem], [_load(path)], str(path))
    if suffix == ".npz":
        archive = _load(path)
        return _from_arrays(archive.files, (archive[name] for name in archive.files), str(path))
    if suffix in PICKLES:
        store = read_pickle(path)
        if modality not in store.features:
            raise TenorError(f"{path} has no {modality}; it has {some_of(store.features)}.")
        return Keyed(store.ids, store.features[modality], store.fingerprints[modality])
    if openface.is_openface(path):
        return _from_openface({path.stem: path})
    return _from_table(read_table(path, _COLUMNS))


def _load(path: Path) -> Any:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except _BAD_ARRAY as error:
        raise TenorError(f"{path} is not a plain NumPy array: {error}") from error


def _from_arrays(ids: list[str], arrays: Any, origin: str) -> Keyed:
    try:
        sequences = Sequences.of((a if a is None else np.atleast_2d(np.asarray(a, np.float64)) for a in arrays), origin)
    except _BAD_ARRAY as error:
        raise TenorError(f"{origin} must hold plain arrays of numbers: {error}") from error
    return Keyed(ids, sequences, Fingerprint("arrays", options={"width": sequences.width}))


def _from_folder(folder: Path) -> Keyed:
    """A file per sample: `<id>.npy`, or OpenFace's `<id>.csv`. `<video_id>/<clip_id>` stands for MMSA's id."""
    files = visible_files(folder)
    arrays = [path for path in files if path.suffix.lower() == ".npy"]
    chosen = arrays or [path for path in files if openface.is_openface(path)]
    if not chosen:
        raise TenorError(f"{folder} has no .npy files and no OpenFace CSV files.")
    by_id = {shown_name(MMSA_JOIN.join(path.relative_to(folder).with_suffix("").parts)): path for path in chosen}
    return _from_arrays(list(by_id), map(_load, by_id.values()), str(folder)) if arrays else _from_openface(by_id)


def _from_openface(files: dict[str, Path]) -> Keyed:
    columns: list[str] = []

    def frames() -> Iterator[np.ndarray]:
        for path in files.values():
            names, values = openface.tracked_frames(read_table(path, _COLUMNS))
            columns.extend([] if columns else names)
            if differing := set(names) ^ set(columns):
                raise TenorError(
                    f"{path} differs from the files before it in the columns {some_of(sorted(differing))}."
                )
            yield values[:, [names.index(name) for name in columns]]

    sequences = Sequences.of(frames(), "OpenFace")
    return Keyed(list(files), sequences, Fingerprint("table", "OpenFace", options={"columns": columns}))


def _from_table(table: Table) -> Keyed:
    """An id's rows are its steps, in the file's order. A row of zeros is the field's mark for "not found"."""
    ids = ids_of(table)
    if ids is None:
        raise TenorError(f"{table.origin} needs an `id` column; it has {some_of(table.frame.columns)}.")
    if (row := first_true(ids.is_null())) is not None:
        raise table.mistake(row, "the id is empty.")
    columns = table.numeric_columns(besides=[*_COLUMNS.known, *(f"input_{name}" for name in _COLUMNS.known)])
    if not columns or not len(ids):
        raise TenorError(f"{table.origin} has no features: it needs rows, and columns of numbers beside the id.")
    values = pl.DataFrame([table.numbers(name) for name in columns]).to_numpy(writable=True)
    if len(columns) > 1:
        values[~values.any(1)] = np.nan
    groups = ids.to_frame().with_row_index().group_by("id", maintain_order=True).agg("index")
    sequences = Sequences.of((values[rows] for rows in groups["index"].to_list()), table.origin, len(columns))
    fingerprint = Fingerprint("table", Path(table.origin).name, options={"columns": columns})
    return Keyed(groups["id"].to_list(), sequences, fingerprint)
