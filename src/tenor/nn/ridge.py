"""Ridge regression with cross-validation, from sums that are gathered batch by batch in flat memory."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

FOLDS = 5
# Per sample, for features of unit variance. The largest all but silences a useless modality.
_PENALTIES = torch.logspace(-3.5, 3, 20, dtype=torch.float64)


@dataclass(frozen=True)
class RidgeFit:
    """Weights have a last row for the intercept."""

    weights: Tensor  # (features + 1, targets), from all samples
    held_out: Tensor  # (FOLDS, features + 1, targets), each fitted without that fold
    errors: Tensor  # (targets,) cross-validated squared error, up to a constant per target

    def out_of_fold(self, features: Tensor, folds: Tensor) -> Tensor:
        every = F.pad(features, (0, 1), value=1.0) @ self.held_out.to(features)
        return every[folds, torch.arange(len(folds))]


class Ridge:
    """Several sets of targets can be fitted to the same features, which are then decomposed only once."""

    def __init__(self, grams: Tensor, least_penalty: float = 0.0) -> None:
        """`grams` is (FOLDS, features + 1, features + 1): the sum of `products` of the features with themselves."""
        self._grams, self._penalties = grams, _PENALTIES.clamp(min=least_penalty)
        self._used = grams.sum(0).diagonal()[:-1] > 0
        total = grams.sum(0)
        self._parts = [self._decompose(gram) for gram in (*(total - fold for fold in grams), total)]

    def _decompose(self, gram: Tensor) -> tuple[Tensor, ...]:
        count = gram[-1, -1].clamp(min=1e-9)
        mean = gram[-1, :-1][self._used] / count
        covariance = gram[:-1, :-1][self._used][:, self._used] / count - mean.outer(mean)
        values, vectors = torch.linalg.eigh(covariance.float())
        return count, mean, values.double().clamp(min=0), vectors.double()

    def _path(self, part: tuple[Tensor, ...], cross: Tensor) -> Tensor:
        """(penalties, features + 1, targets)"""
        count, mean, values, vectors = part
        target_mean = cross[-1] / count
        rotated = vectors.T @ (cross[:-1][self._used] / count - mean.outer(target_mean))
        slopes = torch.einsum("fe,pet->pft", vectors, rotated / (values + self._penalties[:, None])[..., None])
        path = cross.new_zeros(len(self._penalties), *cross.shape)
        path[:, :-1][:, self._used], path[:, -1] = slopes, target_mean - mean @ slopes
        return path

    def fit(self, crosses: Tensor) -> RidgeFit:
        """`crosses` is the sum of `products` of the features with the targets. Each target gets its best penalty."""
        total = crosses.sum(0)
        paths = torch.stack([self._path(part, total - fold) for part, fold in zip(self._parts, crosses, strict=False)])
        fitted = torch.einsum("kfg,kpgt->kpft", self._grams, paths)
        errors = (paths * (fitted - 2 * crosses[:, None])).sum((0, 2)) / self._grams[:, -1, -1].sum()
        best, targets = errors.argmin(0), torch.arange(crosses.shape[2])
        weights = self._path(self._parts[-1], total)[best, :, targets].T
        return RidgeFit(weights, paths[:, best, :, targets].permute(1, 2, 0), errors[best, targets])


def products(features: Tensor, targets: Tensor | None, folds: Tensor, weights: Tensor) -> Tensor:
    """One batch's weighted sums per fold, of the features times the targets or, without targets, times themselves."""
    design = F.pad(features, (0, 1), value=1.0)
    right = (design if targets is None else targets.to(design)) * weights[:, None].to(design)
    return torch.stack([design[folds == fold].T @ right[folds == fold] for fold in range(FOLDS)]).cpu().double()
