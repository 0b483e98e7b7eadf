"""What a few labels add to a model: a stage after any correction, which stays when the model is adapted again.

Numbers move the polarity p, and classes the evidence e on the side and on being polar. With x each modality's
standardised mean step:

    p' = p + g · (slope · (p + Σ readout_m · x_m) + offset - p)
    e' = e + (gain · e + bias + Σ readout_m · x_m)

g is the chance that the sample holds an opinion at all, for a network that gives that beside its score, and
otherwise 1. So stars on opinions don't move plain facts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenor.data.container import section
from tenor.data.labels import CLASSES
from tenor.data.scaling import Scaling
from tenor.scoring.correction import Reader, Readout, polarity_of
from tenor.scoring.evidence import Answer


def opinion_chance(answer: Answer) -> Tensor:
    if answer.chances is None or answer.prediction.shape[1] > 1:
        return torch.ones_like(answer.prediction[:, 0])
    return 1 - answer.chances[:, CLASSES.index("neutral")]


def with_more_weights(
    readouts: Mapping[str, Readout], weights: np.ndarray, scalings: Mapping[str, Scaling]
) -> dict[str, Readout]:
    """`weights` has each modality's in turn, in the order of `scalings`. They are added to any that it has."""
    summed, ends = dict(readouts), np.cumsum([scaling.width for scaling in scalings.values()])
    for (name, scaling), more in zip(scalings.items(), np.split(weights, ends[:-1]), strict=True):
        before = readouts[name].weights if name in readouts else 0
        summed[name] = Readout(scaling, (before + more).astype(np.float32))
    return summed


def _readouts_from(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, Readout]:
    return {name: Readout.from_rows(rows) for name, rows in section(arrays, prefix).items()}


@dataclass(frozen=True)
class Lesson:
    """What classes taught about one kind of evidence."""

    gain: float
    bias: float
    readouts: dict[str, Readout]

    def more_evidence(self, read: Reader, evidence: Tensor) -> Tensor:
        return self.gain * evidence + self.bias + sum(read(readout, m) for m, readout in self.readouts.items())


@dataclass(frozen=True)
class Refinement:
    readouts: dict[str, Readout] = field(default_factory=dict)
    slope: float = 1.0
    offset: float = 0.0
    neutral_offset: float = 0.0  # of the neutral logit
    lessons: tuple[Lesson, ...] = ()  # none, or those on SIDE and POLAR

    @property
    def all_readouts(self) -> dict[str, Readout]:
        """By modality, one of its readouts."""
        return self.readouts | (self.lessons[0].readouts if self.lessons else {})

    def apply(self, read: Reader, answer: Answer) -> Answer:
        polarity = polarity_of(answer.prediction)
        refined = self.slope * (polarity + sum(read(readout, m) for m, readout in self.readouts.items())) + self.offset
        answer = answer.moved(opinion_chance(answer) * (refined - polarity), self.neutral_offset)
        if not self.lessons:
            return answer
        kinds = zip(self.lessons, answer.evidence.unbind(1), strict=True)
        return answer.given(torch.stack([lesson.more_evidence(read, evidence) for lesson, evidence in kinds], 1))

    def to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header: dict[str, Any] = {"slope": self.slope, "offset": self.offset, "neutral_offset": self.neutral_offset}
        arrays = {f"readout/{name}": readout.to_rows() for name, readout in self.readouts.items()}
        for kind, lesson in enumerate(self.lessons):
            arrays |= {f"lesson/{kind}/{name}": readout.to_rows() for name, readout in lesson.readouts.items()}
        return header | {"lessons": [(lesson.gain, lesson.bias) for lesson in self.lessons]}, arrays

    @classmethod
    def from_file(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Refinement:
        lessons = tuple(
            Lesson(gain, bias, _readouts_from(arrays, f"lesson/{kind}"))
            for kind, (gain, bias) in enumerate(header["lessons"])
        )
        return cls(_readouts_from(arrays, "readout"), **{**header, "lessons": lessons})
