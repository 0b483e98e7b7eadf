"""Choosing which samples to label."""

import numpy as np

from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import pooled_matrix, some_present
from tenor.system.errors import TenorError


def most_informative(scorer: Scorer, target: Store, count: int) -> np.ndarray:
    """Rows worth labelling: the most typical sample from each of `count` equal slices of the scores.

    Labels mostly set an offset and a slope, which even cover of the range pins down best. Choosing the most
    uncertain samples would bunch them around zero.
    """
    if count < 1:
        raise TenorError("Ask for at least one sample.")
    rows = np.flatnonzero(target.has_any(scorer.scalings))
    if not len(rows):
        raise TenorError("No sample has a modality that the model reads.")
    store = target.select(rows).pooled()
    steps = max(store.features.values(), key=lambda sequences: sequences.present.sum() * sequences.width)
    features = pooled_matrix(steps, Scaling.fit(steps.select(some_present(steps))))
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-9)
    slices = np.array_split(np.argsort(scorer.score(target.select(rows)).score, kind="stable"), min(count, len(rows)))
    return np.sort([rows[part[(features[part] @ features[part].mean(0)).argmax()]] for part in slices])
