"""A test split under a plan's condition."""

import cachetools

from tenor.data.fingerprint import digest
from tenor.data.missing import Missing
from tenor.data.store import Store
from tenor.extractors.text.erasure import lose
from tenor.scoring.scorer import Scorer

_KEPT_BYTES = 2 << 30


def _key(test: Store, missing: Missing, seed: int, scorer: Scorer) -> str:
    return digest(test.checksum(), test.ids, [each.key for each in test.fingerprints.values()], missing.rates, seed)


def _bytes(store: Store) -> int:
    return sum(int(sequences.lengths.sum()) * sequences.width * 4 for sequences in store.features.values())


@cachetools.cached(cachetools.LRUCache(_KEPT_BYTES, _bytes), _key)
def _with_erased_steps(test: Store, missing: Missing, seed: int, scorer: Scorer) -> Store:
    return lose(test, missing, seed, scorer.device, scorer.text_updates)


def under_condition(test: Store, condition: str, seed: int, scorer: Scorer) -> Store:
    """Erased words must be encoded again, which takes longer than any method does, so the plan's rows share them."""
    missing = Missing.parse(condition)
    return _with_erased_steps(test, missing, seed, scorer) if missing.step_rate else missing.apply(test, seed)
