"""A trained network with all that turns a store's features into calibrated scores."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenor.data.batch import Batch, Feed
from tenor.data.fingerprint import Fingerprint
from tenor.data.labels import LIMIT, LabelRange, classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import ERROR_COLUMN, Store
from tenor.evaluation.metrics import Truth
from tenor.evaluation.result import Evaluation, assess
from tenor.extractors.text.backbone import Updates
from tenor.methods.base import Method
from tenor.nn.losses import score_of
from tenor.scoring.calibration import Calibration
from tenor.scoring.correction import Correction, Readout, reader_of
from tenor.scoring.evidence import Answer
from tenor.scoring.refinement import Refinement
from tenor.scoring.source_profile import Profile
from tenor.system.errors import TenorError

# Attention's time grows with the square of a sequence's length.
MAX_ATTENDED_STEPS = 10_000


@dataclass(frozen=True)
class Scores:
    """Per sample, on the common scale."""

    score: np.ndarray
    classes: np.ndarray  # indices into CLASSES
    bounds: np.ndarray  # (2, samples): a 90% interval
    expected_error: np.ndarray
    cues: np.ndarray  # (samples, cues) from which `confidence` is calibrated
    confidence: np.ndarray  # the chance that the class is right; NaN for a model that was not calibrated for it
    by_modality: dict[str, np.ndarray]  # the network's own, before any correction


def answer_of(outputs: dict[str, np.ndarray]) -> Answer:
    chances = torch.from_numpy(outputs["chances"]).double() if "chances" in outputs else None
    return Answer(torch.from_numpy(outputs["prediction"]).double(), chances)


@dataclass(frozen=True)
class Scorer:
    method_name: str
    network: Method[Any]
    scalings: dict[str, Scaling]
    fingerprints: dict[str, Fingerprint]
    label_range: LabelRange
    calibration: Calibration = field(default_factory=Calibration)
    profiles: dict[str, Profile] = field(default_factory=dict)
    correction: Correction | None = None
    history: tuple[dict[str, Any], ...] = ()  # how the model came to be: counts and settings, never samples
    text_updates: Updates = field(default_factory=dict)  # to the text encoder, if it was tuned
    # Digests of the rows whose labels it learned from, so that evaluation can leave them out.
    seen_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    refinement: Refinement | None = None

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def readouts(self) -> dict[str, Readout]:
        """By modality, one of the readouts that adaptation has added."""
        return (self.correction or Correction()).readouts | (self.refinement or Refinement()).all_readouts

    @property
    def widths(self) -> dict[str, int]:
        """Of the network's modalities, and of any that adaptation has learned since."""
        return self.network.shape.widths | {name: readout.scaling.width for name, readout in self.readouts.items()}

    def corrected(self, correction: Correction | None, target: Store) -> "Scorer":
        """With this correction in place of any other. It may read modalities of the target that the network can't."""
        return replace(self, correction=correction)._reading(target.fingerprints | self.fingerprints)

    def refined(self, refinement: Refinement | None, fingerprints: dict[str, Fingerprint]) -> "Scorer":
        return replace(self, refinement=refinement)._reading(fingerprints | self.fingerprints)

    def _reading(self, known: dict[str, Fingerprint]) -> "Scorer":
        return replace(self, fingerprints={name: known[name] for name in self.widths})

    def clone(self) -> "Scorer":
        """A copy whose network may be trained."""
        return replace(self, network=copy.deepcopy(self.network))

    def feed(self, store: Store) -> Feed:
        correction = self.correction or Correction()
        store = store.only(self.scalings).without(*correction.muted)
        for name, sequences in store.features.items():
            if not self.network.pooled and (longest := sequences.lengths.max(initial=0)) > MAX_ATTENDED_STEPS:
                raise TenorError(
                    f"The {name} of {store.ids[sequences.lengths.argmax()]} has {longest:,} steps; the limit for "
                    f"{self.method_name} is {MAX_ATTENDED_STEPS:,}. Cut it with start and end, or use experts."
                )
        return Feed(store.pooled() if self.network.pooled else store, self.scalings | correction.repairs, self.device)

    def outputs(self, store: Store) -> dict[str, np.ndarray]:
        """Per sample: `prediction`, `score`, `expected_error`, and any `chances` and `score.<modality>`."""
        outputs = self._network_outputs(store)
        if not (self.correction or self.refinement):
            return outputs
        answer = answer_of(outputs)
        if self.correction:
            lead = [self.correction.lead] if self.correction.lead else []
            alone = outputs if lead in ([], list(store.features)) else self._network_outputs(store.only(lead))
            has_lead, of_lead = torch.from_numpy(store.has_any(lead)), torch.from_numpy(alone["prediction"]).double()
            answer = self.correction.apply(reader_of(store), has_lead, answer, of_lead)
        if self.refinement:
            answer = self.refinement.apply(reader_of(store), answer)
        adapted = {"prediction": answer.prediction, "score": score_of(answer.prediction), "chances": answer.chances}
        return outputs | {name: values.numpy() for name, values in adapted.items() if values is not None}

    def _network_outputs(self, store: Store) -> dict[str, np.ndarray]:
        def run(batch: Batch) -> dict[str, Tensor]:
            output = self.network(batch)
            error = torch.ones_like(output.score) if output.expected_error is None else output.expected_error
            own = {f"score.{name}": score for name, score in output.modality_scores.items()}
            chances = Answer.of(output).chances
            own |= {} if chances is None else {"chances": chances}
            return {"prediction": output.prediction, "score": output.score, "expected_error": error, **own}

        self.network.eval()
        return self.feed(store).map(run)

    def score(self, store: Store) -> Scores:
        outputs = self.outputs(store)
        names = list(self.scalings)
        presence = store.presence(names)
        score = outputs["score"].astype(np.float64).clip(-LIMIT, LIMIT)
        if self.network.shape.task == "classification":
            classes = (outputs["prediction"] - self.calibration.thresholds).argmax(1)
        else:
            classes = classes_of(score, self.calibration.neutral)
        reach = self.calibration.half_widths(names, presence, outputs["expected_error"])
        own = {name: outputs[f"score.{name}"] for name in names if f"score.{name}" in outputs}
        bounds = np.stack([score - reach, score + reach]).clip(-LIMIT, LIMIT)
        cues = self.calibration.cues(score, classes, outputs["expected_error"], outputs.get("chances"))
        return Scores(score, classes, bounds, outputs["expected_error"], cues, self.calibration.chance_right(cues), own)

    def scores_by_modality(self, store: Store, scores: Scores) -> dict[str, np.ndarray]:
        """What each modality says alone, for networks that have such a thing; NaN where it is missing."""
        own = scores.by_modality
        if own and (self.correction or self.refinement):
            own = {name: self.outputs(store.only([name]))["score"] for name in self.fingerprints}
        return {m: np.where(store.has_any([m]), score.clip(-LIMIT, LIMIT), np.nan) for m, score in own.items()}

    def evaluate(self, store: Store) -> Evaluation:
        """On the labelled samples. One that lacks every modality still counts, with the model's blind guess."""
        label_range, store = store.known_range(), store.labelled()
        if not len(store):
            raise TenorError("None of these samples has a label.")
        if not store.only(self.fingerprints).features:
            raise TenorError(f"The input has none of the model's modalities: {', '.join(self.fingerprints)}.")
        scores = self.score(store)
        truth = Truth(store.labels, label_range, store.labels_are_classes)
        return assess(
            truth, store.groups, scores.score, scores.classes, scores.bounds, store.column(ERROR_COLUMN).count()
        )
