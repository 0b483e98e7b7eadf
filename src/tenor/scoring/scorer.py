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
    by_modality: dict[str, Answer]  # the network's own from each alone, before any correction


def _fields(answer: Answer, prefix: str = "") -> dict[str, Tensor]:
    return {prefix + name: values for name, values in vars(answer).items() if values is not None}


def answer_of(outputs: dict[str, np.ndarray], prefix: str = "") -> Answer:
    chances = torch.from_numpy(outputs[f"{prefix}chances"]).double() if f"{prefix}chances" in outputs else None
    return Answer(torch.from_numpy(outputs[f"{prefix}prediction"]).double(), chances)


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

    def corrected(self, correction: Correction | None, target: Store) -> Scorer:
        """With this correction in place of any other. It may read modalities of the target that the network can't."""
        return replace(self, correction=correction)._reading(target.fingerprints | self.fingerprints)

    def refined(self, refinement: Refinement | None, fingerprints: dict[str, Fingerprint]) -> Scorer:
        return replace(self, refinement=refinement)._reading(fingerprints | self.fingerprints)

    def _reading(self, known: dict[str, Fingerprint]) -> Scorer:
        return replace(self, fingerprints={name: known[name] for name in self.widths})

    def clone(self) -> Scorer:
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
        """Per sample: `prediction`, `score`, `expected_error`, any `chances`, and any answer of a modality alone."""
        outputs = self._network_outputs(store)
        if not (self.correction or self.refinement):
            return outputs
        answer = of_lead = answer_of(outputs)
        if self.correction and self.correction.lead and list(store.features) != [self.correction.lead]:
            of_lead = self._alone(store, self.correction.lead, self._own_answers(outputs))
        answer = self._adapted(store, answer, of_lead)
        adapted = _fields(answer) | {"score": score_of(answer.prediction)}
        return outputs | {name: values.numpy() for name, values in adapted.items()}

    def _adapted(self, store: Store, answer: Answer, of_lead: Answer) -> Answer:
        if self.correction:
            has_lead = torch.from_numpy(store.has_any([self.correction.lead] if self.correction.lead else []))
            answer = self.correction.apply(reader_of(store), has_lead, answer, of_lead.prediction)
        return self.refinement.apply(reader_of(store), answer) if self.refinement else answer

    def _network_outputs(self, store: Store) -> dict[str, np.ndarray]:
        def run(batch: Batch) -> dict[str, Tensor]:
            output = self.network(batch)
            error = torch.ones_like(output.score) if output.expected_error is None else output.expected_error
            fields = _fields(Answer.of(output)) | {"score": output.score, "expected_error": error}
            for name, alone in output.alone.items():
                fields |= _fields(Answer.of(alone), f"{name}.")
            return fields

        self.network.eval()
        return self.feed(store).map(run)

    def _own_answers(self, outputs: dict[str, np.ndarray]) -> dict[str, Answer]:
        return {name: answer_of(outputs, f"{name}.") for name in self.scalings if f"{name}.prediction" in outputs}

    def _alone(self, store: Store, modality: str, own: dict[str, Answer]) -> Answer:
        """The network's answer from one modality. It runs again only if it didn't give that the first time."""
        return own.get(modality) or answer_of(self._network_outputs(store.only([modality])))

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
        own = self._own_answers(outputs)
        bounds = np.stack([score - reach, score + reach]).clip(-LIMIT, LIMIT)
        cues = self.calibration.cues(score, classes, outputs["expected_error"], outputs.get("chances"))
        return Scores(score, classes, bounds, outputs["expected_error"], cues, self.calibration.chance_right(cues), own)

    def scores_by_modality(self, store: Store, scores: Scores) -> dict[str, np.ndarray]:
        """What each modality says alone, for networks that have such a thing; NaN where it is missing."""

        def alone(name: str) -> np.ndarray:
            if not (present := store.has_any([name])).any():
                return np.full(len(store), np.nan)
            answer = self._alone(store, name, scores.by_modality)
            score = score_of(self._adapted(store.only([name]), answer, answer).prediction).numpy()
            return np.where(present, score.clip(-LIMIT, LIMIT), np.nan)

        return {name: alone(name) for name in self.fingerprints if scores.by_modality}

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
