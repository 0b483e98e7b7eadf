"""Changing a prediction by evidence: log-odds on its side, and on its holding an opinion at all (nn/hurdle.py)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.nn import hurdle
from tenor.nn.network import Output

_LEAST_CHANCE = 1e-6


@dataclass(frozen=True)
class Answer:
    prediction: Tensor  # (samples, 1) scores, or (samples, 3) logits
    chances: Tensor | None  # (samples, 3), if the network gives them

    @classmethod
    def of(cls, output: Output) -> Answer:
        return cls(
            output.prediction, output.prediction.softmax(1) if output.prediction.shape[1] > 1 else output.chances
        )

    @property
    def evidence(self) -> Tensor:
        """(samples, 2): SIDE and POLAR."""
        assert self.chances is not None
        negative, neutral, positive = self.chances.clamp(min=_LEAST_CHANCE).unbind(1)
        return torch.stack([positive / negative, (positive + negative) / neutral], 1).log()

    def given(self, more: Tensor) -> Answer:
        """With more evidence, (samples, 2). A score moves as the hurdle's would, at a middling strength."""
        before, after = (F.pad(evidence, (0, 2)) for evidence in (self.evidence, self.evidence + more))
        log_chances = hurdle.log_chances(after)
        if self.prediction.shape[1] > 1:
            return Answer(log_chances, log_chances.exp())
        return Answer(self.prediction + (hurdle.score(after) - hurdle.score(before))[:, None], log_chances.exp())

    def moved(self, change: Tensor, neutral_offset: float = 0.0) -> Answer:
        """With its polarity changed by (samples,)."""
        if self.prediction.shape[1] == 1:
            return Answer(self.prediction + change[:, None], self.chances)
        negative, neutral, positive = self.prediction.unbind(1)
        logits = torch.stack([negative - change, neutral + neutral_offset, positive + change], 1)
        return Answer(logits, logits.softmax(1))
