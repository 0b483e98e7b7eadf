"""What a few labels add to a model: a stage after any correction, which stays when the model is adapted again.

    p' = p + g · (slope · (p + Σ readout_m · x_m) + offset - p)

p is the polarity, and x each modality's standardised mean step. g is the chance that the sample holds an opinion at
all, for a network that gives that beside its score, and otherwise 1. So labels on opinions don't move plain facts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenor.data.container import section
from tenor.data.labels import CLASSES
from tenor.scoring.correction import Reader, Readout, moved, polarity_of


def opinion_chance(prediction: Tensor, chances: Tensor | None) -> Tensor:
    if chances is None or prediction.shape[1] > 1:
        return torch.ones_like(prediction[:, 0])
    return 1 - chances[:, CLASSES.index("neutral")]


@dataclass(frozen=True)
class Refinement:
    readouts: dict[str, Readout] = field(default_factory=dict)
    slope: float = 1.0
    offset: float = 0.0
    neutral_offset: float = 0.0  # for classes

    def apply(self, read: Reader, prediction: Tensor, chances: Tensor | None) -> Tensor:
        polarity = polarity_of(prediction)
        refined = self.slope * (polarity + sum(read(readout, m) for m, readout in self.readouts.items())) + self.offset
        return moved(prediction, opinion_chance(prediction, chances) * (refined - polarity), self.neutral_offset)

    def to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header = {name: value for name, value in vars(self).items() if name != "readouts"}
        return header, {f"readout/{name}": readout.to_rows() for name, readout in self.readouts.items()}

    @classmethod
    def from_file(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Refinement":
        return cls({name: Readout.from_rows(rows) for name, rows in section(arrays, "readout").items()}, **header)
