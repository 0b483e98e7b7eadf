"""Losses. Targets are scores on the common scale; a prediction is (samples, 1) scores or (samples, 3) logits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.data.labels import LIMIT


def class_targets(target: Tensor) -> Tensor:
    return target.sign().long() + 1


def score_of(prediction: Tensor) -> Tensor:
    """(samples,) on the common scale. For classes, how far positive outweighs negative."""
    if prediction.shape[-1] == 1:
        return prediction[..., 0]
    chances = prediction.softmax(-1)
    return LIMIT * (chances[..., 2] - chances[..., 0])


def task_losses(prediction: Tensor, target: Tensor) -> Tensor:
    """Per sample: L1 for scores (CASP, equation 2) and cross-entropy for classes."""
    if prediction.shape[1] == 1:
        return (prediction[:, 0] - target).abs()
    return F.cross_entropy(prediction, class_targets(target), reduction="none")


def task_loss(prediction: Tensor, target: Tensor) -> Tensor:
    return task_losses(prediction, target).mean()


def squared_task_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """`task_loss`, with the squared error for scores."""
    return F.mse_loss(prediction[:, 0], target) if prediction.shape[1] == 1 else task_loss(prediction, target)


def contrastive_loss(original: Tensor, dropped: Tensor, temperature: float, all_views: bool = False) -> Tensor:
    """CASP's equations 4 and 5, on two (samples, width) views.

    The denominator holds only the other samples of the anchor's own view. `all_views` gives SimCLR's
    loss over all 2K views instead, as the authors' code has it.
    """
    views = F.normalize(torch.stack([original, dropped]), dim=2)
    positives = (views[0] * views[1]).sum(1) / temperature
    rivals = views.flatten(0, 1)[None] if all_views else views
    similarities = rivals @ rivals.transpose(1, 2) / temperature
    itself = torch.eye(similarities.shape[1], dtype=torch.bool, device=views.device)
    return similarities.masked_fill(itself, -torch.inf).logsumexp(2).mean() - positives.mean()


def soft_cross_entropy(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Over the last axis of two sets of logits, the teacher as the target."""
    return -((teacher / temperature).softmax(-1) * (student / temperature).log_softmax(-1)).sum(-1)


def symmetric_kl(first: Tensor, second: Tensor) -> Tensor:
    """Between the softmaxes over the last axis."""
    p, q = first.log_softmax(-1), second.log_softmax(-1)
    return ((p.exp() - q.exp()) * (p - q)).sum(-1)
