"""The CMU Multimodal SDK's computational sequences (.csd, which is HDF5)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tenor.data.fingerprint import Fingerprint
from tenor.data.readers.manifest import MMSA_JOIN
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option

_MODALITY_OF = {
    "text": re.compile("glove|wordvec|bert"),
    "audio": re.compile("covarep|smile"),
    "vision": re.compile("facet|openface"),
}
_MAX_VALUES = 1 << 29


@contextmanager
def _videos(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield _child(_child(file, next(iter(file))), "data")
    except (OSError, KeyError, StopIteration, ValueError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        raise TenorError(f"{path} can't be read as a CMU SDK .csd file: {error}") from error


def _child(group: Any, name: str) -> Any:
    """HDF5 can point into other files, which a data file has no business reading."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise KeyError(f"'{name}' is missing or is a link")
    child = group[name]
    if isinstance(child, h5py.Dataset) and (child.external or child.is_virtual or child.size > _MAX_VALUES):
        raise ValueError(f"'{name}' is stored outside the file or has over {_MAX_VALUES:,} values")
    return child


def _entry(videos: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    entry = _child(videos, name)
    features, intervals = _child(entry, "features")[()], _child(entry, "intervals")[()].reshape(-1, 2)
    return features.reshape(len(intervals), -1) if len(intervals) else features, intervals


def read_labels(path: Path) -> Store:
    """A sample per labelled interval, numbered from 1 in the file's order, as MMSA does; it need not be time's."""
    rows = []
    with _videos(path) as videos:
        for name in videos:
            values, intervals = _entry(videos, name)
            video, aligned = name.partition("[")[0], "[" in name
            for row in range(len(intervals)):
                id_ = name if aligned else f"{video}{MMSA_JOIN}{row + 1}"
                rows.append((id_, video, *map(float, intervals[row]), round(float(values[row, 0]), 6)))
    return Store(pl.DataFrame(rows, ["id", "group", "start", "end", "label"], orient="row"), {}, {})


def _cut(path: Path, samples: pl.DataFrame) -> Iterator[np.ndarray | None]:
    """For each sample, the steps whose middles lie in its interval."""
    if not {"group", "start", "end"} <= set(samples.columns):
        raise TenorError(f"To cut {path} into samples, the input needs the columns group (the video), start and end.")
    absent, loaded, videos_by_width = [], None, dict[int, str]()
    with _videos(path) as videos:
        for id_, video, start, end in samples.select("id", "group", "start", "end").iter_rows():
            name = id_ if id_ in videos else video
            if name is None or name not in videos:
                absent.append(id_)
                yield None
                continue
            if loaded != name:
                (features, intervals), loaded = _entry(videos, name), name
                if len(intervals):
                    videos_by_width.setdefault(features.shape[1], name)
                if len(videos_by_width) > 1:
                    widths = " and ".join(f"{width} in {video}" for width, video in videos_by_width.items())
                    raise TenorError(f"{path} has steps of two widths: {widths}.")
            middles = intervals.mean(1)
            yield features if name == id_ else features[(middles >= start) & (middles < end)]
    if absent:
        log.warning("%s lacks %d of %d samples: %s.", path, len(absent), len(samples), some_of(absent))


def read_features(path: Path, samples: pl.DataFrame) -> tuple[Sequences, Fingerprint]:
    # The corpus's name is left out, so that COVAREP of MOSI and of MOSEI count as the same features.
    tool = re.sub(r"^cmu_[a-z]+_|[^a-z0-9]", "", path.stem.casefold())
    return Sequences.of(_cut(path, samples), str(path)), Fingerprint("csd", path.name, options={"tool": tool})


def _transcripts(path: Path, samples: pl.DataFrame) -> pl.Series:
    spoken = (
        [] if words is None else [bytes(word).decode("utf-8", "replace") for word in words.flat]
        for words in _cut(path, samples)
    )
    return pl.Series("text", [" ".join(word for word in words if word != "sp") or None for words in spoken], pl.String)


def read_folder(files: list[Path]) -> Store:
    """A labels file, and beside it any of words, word vectors, sound and face features, told apart by name."""
    labels = [path for path in files if "label" in path.stem.casefold()]
    if len(labels) != 1:
        raise TenorError(f"Expected one .csd file with 'label' in its name among {some_of(files)}.")
    store = read_labels(labels[0])
    words = next((path for path in files if path.stem.casefold().endswith("words")), None)
    if words:
        store = Store(store.samples.with_columns(_transcripts(words, store.samples)), {}, {})
    for modality, pattern in _MODALITY_OF.items():
        matches = [path for path in files if pattern.search(path.stem.casefold())]
        if matches and not (modality == "text" and words):
            if len(matches) > 1:
                another = option("feature", {modality: "FILE"})
                log.warning("Using %s for %s. To choose another, pass %s.", matches[0], modality, another)
            store = store.with_modality(modality, *read_features(matches[0], store.samples))
    return store
