"""Parts of a data set, and controlled changes to it for testing that an adapter does no harm."""

import numpy as np
import polars as pl

from tenor.benchmarking.plan import Data
from tenor.data.missing import sample_random
from tenor.data.scaling import Scaling
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of

_RESCALE, _OFFSET = 3.0, 2.0


def part_of(store: Store, data: Data) -> Store:
    """The rows that `where` and `at_most` leave."""
    if not (data.where or data.at_most):
        return store
    store, kept = store.with_splits(), np.ones(len(store), bool)
    for column, values in data.where.items():
        cells = store.column(column).cast(pl.String)
        if absent := set(values) - set(cells):
            raise TenorError(f"No row of {data.input} has {some_of(sorted(absent))} in a column '{column}'.")
        kept &= cells.is_in(values).fill_null(False).to_numpy()
    for split, count in data.at_most.items():
        rows = np.flatnonzero(kept & store.in_split(split))
        kept[sample_random(0, split).permutation(rows)[count:]] = False
    return store.select(kept)


def _resampled(rows: np.ndarray, favoured: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """As many distinct rows as possible, with that share of them favoured."""
    inside, outside = random.permutation(rows[favoured[rows]]), random.permutation(rows[~favoured[rows]])
    total = min(len(inside) / max(share, 1e-9), len(outside) / (1 - share))
    return np.concatenate([inside[: round(total * share)], outside[: round(total * (1 - share))]])


def alter(store: Store, data: Data) -> Store:
    random, kept = sample_random(0, "alterations"), []
    for split in ("train", "valid", "test"):
        rows = np.flatnonzero(store.in_split(split))
        if data.negative_share is not None:
            rows = _resampled(rows, store.common_labels() < 0, data.negative_share, random)
        if data.positive_share is not None:
            rows = _resampled(rows, store.common_labels() > 0, data.positive_share, random)
        kept.append(random.permutation(rows)[: data.train_samples if split == "train" else None])
    store = store.select(np.sort(np.concatenate(kept)))
    for kind, name in (("noise", data.noise), ("rescale", data.rescale), ("offset", data.offset)):
        if name is None:
            continue
        if name not in store.features:
            raise TenorError(f"{data.input} has no modality '{name}' for {kind}.")
        scaling = Scaling.fit(store.features[name].pooled())
        changed = Sequences.of(_changed(steps, kind, scaling, random) for steps in store.features[name])
        store = store.with_modality(name, changed, store.fingerprints[name])
    return store


def _changed(steps: np.ndarray, kind: str, scaling: Scaling, random: np.random.Generator) -> np.ndarray:
    std = np.where(np.isfinite(scaling.std), scaling.std, 0)
    if kind == "noise":
        return np.broadcast_to(scaling.mean + std * random.standard_normal(len(std)), steps.shape)
    return steps * _RESCALE if kind == "rescale" else steps + _OFFSET * std
