"""A trained network with all that turns a store's features into calibrated scores."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenor.calibration import Calibration
from tenor.data.batch import Batch, Feed
from tenor.data.fingerprint import Fingerprint
from tenor.data.labels import LIMIT, LabelRange, classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import ERROR, Store
from tenor.errors import TenorError
from tenor.evaluation.metrics import Truth
from tenor.evaluation.result import Evaluation, assess
from tenor.methods.base import Method


@dataclass(frozen=True)
class Scores:
    """Per sample, on the common scale."""

    score: np.ndarray
    classes: np.ndarray  # indices into CLASSES
    bounds: np.ndarray  # (2, samples): a 90% interval
    spread: np.ndarray
    by_modality: dict[str, np.ndarray]  # NaN where the modality is missing


@dataclass(frozen=True)
class Scorer:
    method: str
    network: Method[Any]
    scalings: dict[str, Scaling]
    fingerprints: dict[str, Fingerprint]
    label_range: LabelRange
    calibration: Calibration = field(default_factory=Calibration)
    history: tuple[dict[str, Any], ...] = ()  # how the model came to be: counts and settings, never samples

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def widths(self) -> dict[str, int]:
        return dict(self.network.shape.widths)

    def clone(self) -> "Scorer":
        """A copy whose network may be trained."""
        return replace(self, network=copy.deepcopy(self.network))

    def feed(self, store: Store) -> Feed:
        store = store.only(self.scalings)
        return Feed(store.pooled() if self.network.pooled else store, self.scalings, self.device)

    def outputs(self, store: Store) -> dict[str, np.ndarray]:
        """The network's own `prediction`, `score`, `spread` and `score.<modality>`."""

        def run(batch: Batch) -> dict[str, Tensor]:
            output = self.network(batch)
            spread = torch.ones_like(output.score) if output.spread is None else output.spread
            own = {f"score.{name}": score for name, score in output.modality_scores.items()}
            return {"prediction": output.prediction, "score": output.score, "spread": spread, **own}

        self.network.eval()
        return self.feed(store).map(run)

    def score(self, store: Store) -> Scores:
        outputs = self.outputs(store)
        names = list(self.scalings)
        presence = store.presence(names)
        score = outputs["score"].astype(np.float64).clip(-LIMIT, LIMIT)
        if self.network.shape.task == "classification":
            classes = outputs["prediction"].argmax(1)
        else:
            classes = classes_of(score, self.calibration.neutral)
        reach = self.calibration.half_widths(names, presence, outputs["spread"])
        by_modality = {
            name: np.where(presence[:, column], outputs[f"score.{name}"].clip(-LIMIT, LIMIT), np.nan)
            for column, name in enumerate(names)
            if f"score.{name}" in outputs
        }
        bounds = np.stack([score - reach, score + reach]).clip(-LIMIT, LIMIT)
        return Scores(score, classes, bounds, outputs["spread"], by_modality)

    def evaluate(self, store: Store) -> Evaluation:
        """On the labelled samples. One that lacks every modality still counts, with the model's blind guess."""
        label_range, store = store.known_range(), store.labelled()
        if not len(store):
            raise TenorError("None of these samples has a label.")
        scores = self.score(store)
        truth = Truth(store.labels, label_range, store.labels_are_classes)
        return assess(truth, store.groups, scores.score, scores.classes, scores.bounds, store.column(ERROR).count())
