"""What a text's tokens say by themselves, in any order. It knows slang and languages that the encoder hardly does."""

import numpy as np

from tenor.extractors.text.backbone import Updates

# Among a tuned encoder's updates: token ids in rising order, and (tokens, 2) of evidence: side, and polar.
TOKENS, EVIDENCE = "lexicon.tokens", "lexicon.evidence"


def lexical_evidence(tokens: list[int], lexicon: Updates) -> np.ndarray:
    """The sum over a text's distinct tokens, divided by the root of their number. Empty if there is no lexicon."""
    if TOKENS not in lexicon:
        return np.zeros(0, np.float32)
    distinct = np.unique(tokens)
    rows = np.searchsorted(lexicon[TOKENS], distinct).clip(max=len(lexicon[TOKENS]) - 1)
    known = rows[lexicon[TOKENS][rows] == distinct]
    return lexicon[EVIDENCE][known].sum(0, dtype=np.float32) / np.float32(len(distinct) ** 0.5)
