"""Choosing which samples to label."""

import numpy as np
import torch

from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import pooled_matrix
from tenor.system.errors import TenorError

_CANDIDATES = 1500  # chosen among at a time, since the work grows with their square


def _medoids(features: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Greedily, the samples that most shorten the weighted distance from each sample to the nearest chosen."""
    distances = torch.cdist(*[torch.from_numpy(features)] * 2).numpy()
    nearest, chosen = np.full(len(features), distances.max()), list[int]()
    for _ in range(count):
        gains = weights @ (nearest[:, None] - distances).clip(min=0)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen


def _chosen_among(scorer: Scorer, store: Store, count: int) -> list[int]:
    weights = np.ones(len(store), np.float32)
    if (chances := scorer.outputs(store).get("chances")) is not None:
        _, second, first = np.sort(chances).T
        weights = (1 - (first - second)).astype(np.float32)
    blocks = [pooled_matrix(steps, Scaling.fit(steps)) / steps.width**0.5 for steps in store.pooled().features.values()]
    return _medoids(np.hstack(blocks), weights, count)


def most_informative(scorer: Scorer, target: Store, count: int) -> np.ndarray:
    """Rows worth labelling: those that are typical of many others, above all of those whose class is unsure."""
    if count < 1:
        raise TenorError("Ask for at least one sample.")
    rows = np.flatnonzero(target.has_any(scorer.scalings))
    if not len(rows):
        raise TenorError("No sample has a modality that the model reads.")
    if count >= len(rows):
        return rows
    # Many labels are chosen in lots, each from candidates of its own.
    lots = -(-count // (_CANDIDATES // 10))
    parts = np.array_split(np.random.default_rng(0).permutation(rows)[: lots * _CANDIDATES], lots)
    shares = np.array_split(np.arange(count), lots)
    chosen = [
        part[_chosen_among(scorer, target.select(part), len(share))] for part, share in zip(parts, shares, strict=True)
    ]
    return np.sort(np.concatenate(chosen))
