"""What a training sample says besides its label. Training on several corpora sets these columns of the store."""

import numpy as np
import polars as pl
import torch

from tenor.data.store import Store
from tenor.nn.hurdle import Targets

CORPUS = "tenor_corpus"
GRADED = "tenor_graded"  # false where the label only stands for a class
WEIGHT = "tenor_weight"
VISITS = "tenor_visits"  # how often an epoch of tuning meets the text


def _column(store: Store, name: str, default: object) -> np.ndarray:
    return store.samples[name].to_numpy() if name in store.samples.columns else np.full(len(store), default)


def corpora_of(store: Store) -> np.ndarray:
    """A number per sample, equal within a corpus."""
    return pl.Series(_column(store, CORPUS, 0)).rank("dense").to_numpy().astype(np.int64) - 1


def graded_of(store: Store) -> np.ndarray:
    return _column(store, GRADED, not store.labels_are_classes)


def weights_of(store: Store) -> np.ndarray:
    return _column(store, WEIGHT, 1.0)


def visits_of(store: Store) -> np.ndarray:
    return _column(store, VISITS, 1) * store.has_any(["text"])


def targets_of(store: Store, balance: float, device: torch.device) -> Targets:
    labels = torch.tensor(store.common_labels(), dtype=torch.float32, device=device)
    targets = Targets.of(labels, torch.tensor(graded_of(store), device=device))
    return targets.with_priors(torch.tensor(corpora_of(store), device=device), balance)
