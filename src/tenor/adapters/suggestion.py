"""Drawing the samples to label."""

import numpy as np

from tenor.data.store import Store
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError


def rows_to_label(scorer: Scorer, target: Store, count: int, seed: int = 0) -> np.ndarray:
    """At random. Typical or unsure samples teach no more, and would bias the held-out figures and the intervals."""
    if count < 1:
        raise TenorError("Ask for at least one sample.")
    rows = np.flatnonzero(target.has_any(scorer.scalings))
    if not len(rows):
        raise TenorError("No sample has a modality that the model reads.")
    return np.sort(np.random.default_rng(seed).permutation(rows)[:count])
