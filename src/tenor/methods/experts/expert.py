"""One modality's expert: a ridge regression on its pooled features and on their closeness to a few centres."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.nn.ridge import Ridge, products

POLARITY, NEUTRALITY, EXPECTED_ERROR = range(3)
# A centre is the mean of many samples, so that the model file holds no training sample.
_SAMPLES_PER_CENTRE, _SMALLEST_CLUSTER = 16, 5
_CLUSTERED_SAMPLES = 4096
# How much the centres weigh against the plain features; cross-validation chooses between this and none.
_CURVE = 3.0


@dataclass(frozen=True)
class Evidence:
    """Training data for one expert. Everything is per sample of the whole training set."""

    batches: Callable[[], Iterator[tuple[Tensor, Tensor]]]  # rows that have the modality, and their pooled features
    targets: Tensor  # (samples, 2): the score, and 1 where it is neutral
    folds: Tensor
    weights: Tensor


class Expert(nn.Module):
    centres: Tensor
    typical_error: Tensor

    def __init__(self, features: int, centres: int) -> None:
        super().__init__()
        # The identity until an adapter that trains normalisation layers moves them.
        self.gain = nn.Parameter(torch.ones(features))
        self.shift = nn.Parameter(torch.zeros(features))
        self.read = nn.Linear(features + centres, 3)
        self.register_buffer("centres", torch.zeros(centres, features))
        self.register_buffer("typical_error", torch.ones(()))

    def normalise(self, pooled: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pooled, self.gain)

    def closeness(self, features: Tensor) -> Tensor:
        squares = features.square().sum(1, keepdim=True) + self.centres.square().sum(1) - 2 * features @ self.centres.T
        return (-squares / (2 * features.shape[1])).exp()

    def bounded(self, opinions: Tensor) -> Tensor:
        """A linear guess at the error can go negative on odd input, so it is held near the typical one."""
        error = opinions[:, EXPECTED_ERROR:].clamp(0.6 * self.typical_error, 1.6 * self.typical_error)
        return torch.cat([opinions[:, :EXPECTED_ERROR], error], 1)

    def forward(self, features: Tensor) -> Tensor:
        """(samples, 3): POLARITY, NEUTRALITY and the expected absolute EXPECTED_ERROR of the polarity."""
        return self.bounded(self.read(torch.cat([features, self.closeness(features)], 1)))

    @torch.no_grad()
    def recalibrate_error(self, opinions: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Scale the expected error to what these new samples show. Returns their opinions, scaled alike."""
        errors = (opinions[:, POLARITY] - labels).abs()
        ratio = (weights @ errors / (weights @ opinions[:, EXPECTED_ERROR])).nan_to_num(1.0).clamp(min=1)
        for scaled in (self.read.weight[EXPECTED_ERROR], self.read.bias[EXPECTED_ERROR], self.typical_error):
            scaled *= ratio
        return torch.cat([opinions[:, :EXPECTED_ERROR], opinions[:, EXPECTED_ERROR:] * ratio], 1)

    def _place_centres(self, evidence: Evidence) -> Tensor:
        """A few rounds of k-means. Returns the whitening that makes closeness behave like an RBF kernel (Nyström)."""
        share = _CLUSTERED_SAMPLES / sum(len(rows) for rows, _ in evidence.batches())
        points = torch.cat([features[torch.rand(len(rows)) < share] for rows, features in evidence.batches()])
        centres = points[torch.randperm(len(points))[: min(len(self.centres), len(points) // _SAMPLES_PER_CENTRE)]]
        for _ in range(5 if len(centres) else 0):
            members = F.one_hot(torch.cdist(points, centres).argmin(1), len(centres)).T.to(points)
            members = members[members.sum(1) >= _SMALLEST_CLUSTER]
            centres = members @ points / members.sum(1, keepdim=True)
        self.centres.zero_()[: len(centres)] = centres
        kernel = self.closeness(centres)[:, : len(centres)]
        values, vectors = (part.to(kernel.device) for part in torch.linalg.eigh(kernel.cpu()))  # MPS has no eigh
        whitening = vectors / (values.clamp(min=0) + 1e-3).sqrt() * _CURVE * points.shape[1] ** 0.5
        return F.pad(whitening, (0, 0, 0, len(self.centres) - len(centres)))

    @torch.no_grad()
    def fit(self, evidence: Evidence, least_penalty: float) -> Tensor:
        """Set the weights in closed form, and return out-of-fold opinions: (samples, 3), zero where it is missing."""
        whitening, width = self._place_centres(evidence), self.centres.shape[1]

        def designs() -> Iterator[tuple[Tensor, Tensor]]:
            for rows, features in evidence.batches():
                yield rows, torch.cat([features, self.closeness(features) @ whitening], 1)

        def summed(targets: Tensor | None) -> Tensor:
            parts = (
                products(
                    design, None if targets is None else targets[rows], evidence.folds[rows], evidence.weights[rows]
                )
                for rows, design in designs()
            )
            return sum(parts, torch.zeros(()))

        grams, crosses = summed(None), summed(evidence.targets)
        plain = grams.clone()
        plain[:, width:-1], plain[:, :, width:-1] = 0, 0
        candidates = [Ridge(part, least_penalty) for part in ([plain, grams] if whitening.numel() else [plain])]
        ridge, opinion = min(((r, r.fit(crosses)) for r in candidates), key=lambda pair: pair[1].errors[POLARITY])

        opinions = evidence.targets.new_zeros(len(evidence.targets), 3)
        seen = torch.zeros_like(evidence.weights)
        for rows, design in designs():
            opinions[rows, :EXPECTED_ERROR], seen[rows] = (
                opinion.out_of_fold(design, evidence.folds[rows]),
                evidence.weights[rows],
            )
        errors = (opinions - evidence.targets[:, :1])[:, :1].abs()
        self.typical_error.copy_((seen @ errors[:, 0] / seen.sum()).clamp(min=0.02))
        error_fit = ridge.fit(summed(errors))
        for rows, design in designs():
            opinions[rows, EXPECTED_ERROR:] = error_fit.out_of_fold(design, evidence.folds[rows])

        weights = torch.cat([opinion.weights, error_fit.weights], 1).to(whitening)
        self.read.weight.copy_(torch.cat([weights[:width], whitening @ weights[width:-1]]).T)
        self.read.bias.copy_(weights[-1])
        return self.bounded(opinions)
