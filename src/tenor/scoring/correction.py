"""What `auto` adds to a model. It wraps any network, whose weights stay as they are.

It acts on polarity: the score itself, or for classes half the gap between the positive and negative logits.
With p the network's polarity, l that from the lead modality alone, and x each modality's standardised mean step:

    p' = knots(l + smoothing · x_lead) + others · (p - l) + Σ readout_m · x_m

Without the lead, l and the first term are both `lead_mean`. Last, `opinion` is added to the odds against neutral.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenor.data.container import section
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.evidence import Answer
from tenor.scoring.source_profile import pooled_matrix


def polarity_of[Array: (np.ndarray, Tensor)](prediction: Array) -> Array:
    return prediction[:, 0] if prediction.shape[1] == 1 else (prediction[:, 2] - prediction[:, 0]) / 2


def _interpolated(values: Tensor, knots: Tensor) -> Tensor:
    """The broken line through `knots`, (2, points). ONNX has no such operator."""
    after = (values[:, None] >= knots[0]).sum(1).clamp(1, knots.shape[1] - 1)
    (left, low), (right, high) = knots[:, after - 1], knots[:, after]
    return low + (high - low) * ((values - left) / (right - left).clamp(min=1e-12)).clamp(0, 1)


@dataclass(frozen=True)
class Readout:
    """A linear score from one modality's mean step: zero at the target's mean, and where the modality is missing."""

    scaling: Scaling
    weights: np.ndarray

    def to_rows(self) -> np.ndarray:
        return np.stack([self.scaling.mean, self.scaling.std, self.weights], dtype=np.float32)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Readout:
        return cls(Scaling(rows[0], rows[1]), rows[2])


# A readout's value for each sample, on the named modality.
Reader = Callable[[Readout, str], Tensor]


def reader_of(store: Store) -> Reader:
    def read(readout: Readout, modality: str) -> Tensor:
        if modality not in store.features:
            return torch.zeros(len(store))
        return torch.from_numpy(pooled_matrix(store.features[modality], readout.scaling) @ readout.weights)

    return read


@dataclass(frozen=True)
class Correction:
    repairs: dict[str, Scaling] = field(default_factory=dict)  # in place of the source's scalings
    muted: tuple[str, ...] = ()  # hidden from the network
    lead: str | None = None  # the modality whose own score teaches the others
    lead_mean: float = 0.0
    smoothing: Readout | None = None  # added to the lead's score, which `knots` then map back onto its old spread
    knots: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))
    others: float = 1.0  # the weight left to what the network makes of the other modalities
    readouts: dict[str, Readout] = field(default_factory=dict)
    opinion: float = 0.0  # in log-odds, for a network that gives chances

    def lead_score(self, read: Reader, own: Tensor) -> Tensor:
        if self.smoothing is None or self.lead is None:
            return own
        return _interpolated(own + read(self.smoothing, self.lead), torch.tensor(self.knots, dtype=own.dtype))

    def apply(self, read: Reader, has_lead: Tensor, answer: Answer, lead_prediction: Tensor) -> Answer:
        """The network's answer, and its prediction from the lead alone, to the adapted answer.

        It is in PyTorch, so that it can be exported with the network.
        """
        polarity = source_polarity = polarity_of(answer.prediction)
        if self.lead is not None:
            lead = torch.where(has_lead, polarity_of(lead_prediction), self.lead_mean)
            polarity = torch.where(has_lead, self.lead_score(read, lead), lead) + self.others * (polarity - lead)
        polarity = polarity + sum(read(readout, name) for name, readout in self.readouts.items())
        answer = answer.moved(polarity - source_polarity)
        return answer.given(polarity.new_tensor([0, self.opinion])) if self.opinion else answer

    def to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        plain = ("muted", "lead", "lead_mean", "others", "opinion")
        readouts = {f"readout/{name}": readout for name, readout in self.readouts.items()}
        readouts |= {"smoothing": self.smoothing} if self.smoothing else {}
        arrays = {name: readout.to_rows() for name, readout in readouts.items()}
        arrays |= {f"repair/{name}": np.stack([scaling.mean, scaling.std]) for name, scaling in self.repairs.items()}
        return {name: getattr(self, name) for name in plain}, arrays | {"knots": self.knots}

    @classmethod
    def from_file(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Correction:
        return cls(
            **{**header, "muted": tuple(header["muted"])},
            repairs={name: Scaling(*rows) for name, rows in section(arrays, "repair").items()},
            readouts={name: Readout.from_rows(rows) for name, rows in section(arrays, "readout").items()},
            smoothing=Readout.from_rows(arrays["smoothing"]) if "smoothing" in arrays else None,
            knots=arrays["knots"],
        )
