"""Predicting and adapting batch by batch, in bounded memory."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from tenor.adapters import adapt_scorer
from tenor.api.features import features_for
from tenor.api.inputs import Input, Reading
from tenor.api.model import Model
from tenor.api.predictions import prediction_table
from tenor.data.readers.manifest import Needs
from tenor.data.scaling import Scaling
from tenor.data.store import Store, concatenate
from tenor.nn.optimisation import Run
from tenor.scoring.source_profile import pooled_matrix
from tenor.system.errors import TenorError
from tenor.system.files import Scratch

# This many of the newest samples are compared with those before them, to notice a new domain.
_RECENT = 48
_CHANGE = 0.25  # standard deviations, beyond what sampling gives
_REFIT_SHARE = 0.2


class Stream:
    """Runs `auto` on a window of the latest samples. When the domain changes, the older samples are forgotten."""

    def __init__(self, model: Model, window: int = 1024) -> None:
        if window < 2 * _RECENT:
            raise TenorError(f"A stream's window must hold at least {2 * _RECENT} samples.")
        self.source, self.window = model, window
        self.reset()

    def reset(self) -> None:
        """Forget everything, and go back to the source model."""
        self.model = self.source  # as adapted so far; it can be saved like any other
        self.domain_changes = 0
        self._seen: Store | None = None
        self._since_refit = 0

    def __len__(self) -> int:
        """How many samples are held."""
        return 0 if self._seen is None else len(self._seen)

    def predict(self, batch: Any, *, update: bool = True, **reading: Unpack[Reading]) -> pl.DataFrame:
        """Score any input with the model as adapted so far, and then, with `update`, learn from it."""
        store = self._features(batch, reading)
        table = prediction_table(self.model.scorer, store)
        if update:
            self._learn(store)
        return table

    def update(self, batch: Any, **reading: Unpack[Reading]) -> None:
        """Learn from any input without scoring it."""
        self._learn(self._features(batch, reading))

    def _features(self, batch: Any, reading: Reading) -> Store:
        with Scratch() as scratch:
            read = Input.read(batch, reading, needs=Needs(("group",), typed=True, scratch=scratch))
            return features_for(self.model.scorer, read, also_new=True)

    def _learn(self, store: Store) -> None:
        store = store.unlabelled().select(store.has_any(self.source.modalities))
        if not len(store):
            return
        store = store.pooled() if self.source.scorer.network.pooled else store
        seen = _latest(concatenate([store] if self._seen is None else [self._seen, store]), self.window)
        recent = min(max(len(store), _RECENT), self.window // 2)
        changed = len(seen) >= recent + _RECENT and _differ(seen, recent)
        if changed:
            seen, self.domain_changes = _latest(seen, max(len(store), _RECENT // 2)), self.domain_changes + 1
        self._seen, self._since_refit = seen, self._since_refit + len(store)
        # Refitting only after the window has turned over by a share keeps the cost per sample constant.
        if changed or self._since_refit >= _REFIT_SHARE * len(seen):
            self.model = Model(adapt_scorer(self.source.scorer, seen, "auto", None, Run(0)).scorer)
            self._since_refit = 0


def _latest(store: Store, count: int) -> Store:
    return store.select(np.arange(len(store))[-count:])


def _differ(store: Store, recent: int) -> bool:
    """Whether the newest samples lie apart from the others, on average over every feature of every modality."""
    is_new, gaps = np.arange(len(store)) >= len(store) - recent, []
    for sequences in store.pooled().features.values():
        new, old = sequences.present & is_new, sequences.present & ~is_new
        if min(new.sum(), old.sum()) >= _RECENT // 2:
            features = pooled_matrix(sequences, Scaling.fit(sequences))
            # Twice the expected sampling noise, since features are correlated and it varies.
            gaps.append(np.square(features[new].mean(0) - features[old].mean(0)) - 2 / new.sum() - 2 / old.sum())
    return bool(gaps) and float(np.concatenate(gaps).mean()) > _CHANGE**2
