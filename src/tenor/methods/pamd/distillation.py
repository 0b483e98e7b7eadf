"""PAMD's multi-level distillation (equations 4 to 9). The teacher is the target, which equation 8 has reversed."""

import torch
from torch import Tensor

from tenor.nn.losses import soft_cross_entropy
from tenor.nn.network import Output


def overlap(lengths: Tensor, size: int, other_lengths: Tensor, other_size: int) -> Tensor:
    """(samples, size, other_size): the share of the clip's time that two steps have in common.

    It carries a teacher's map onto a stand-in of another length, and is diagonal where lengths agree.
    """

    def edges(counts: Tensor, steps: int) -> Tensor:
        return (torch.arange(steps + 1, device=counts.device) / counts[:, None]).clamp(max=1)

    ours, theirs = edges(lengths, size)[:, :, None], edges(other_lengths, other_size)[:, None]
    return (torch.minimum(ours[:, 1:], theirs[..., 1:]) - torch.maximum(ours[:, :-1], theirs[..., :-1])).clamp(min=0)


def distillation_losses(
    student: Output,
    student_lengths: dict[str, Tensor],
    teacher: Output,
    teacher_lengths: dict[str, Tensor],
    origins: list[str],
    temperature: float,
    cross_modal: bool = True,
) -> dict[str, Tensor]:
    """A loss per sample for each level, averaged over the origins' pairs and layers, with padding masked."""
    if student.prediction.shape[1] == 1:
        answer = (student.prediction - teacher.prediction).abs()[:, 0]
    else:
        answer = soft_cross_entropy(student.prediction, teacher.prediction, temperature)
    ours, theirs = student.modality_embeddings, teacher.modality_embeddings
    last_steps = torch.stack([soft_cross_entropy(ours[name], theirs[name], temperature) for name in origins]).mean(0)
    maps, features = [], []
    for (query, source), trace in student.traces.items():
        taught = teacher.traces[query, source]
        # A shallower student's layers follow evenly spaced layers of the teacher, ending on its last.
        depth, teacher_depth = len(trace.maps), len(taught.maps)
        layers = [-(-(layer + 1) * teacher_depth // depth) - 1 for layer in range(depth)]
        target_maps, own_maps = torch.stack(taught.maps)[layers], torch.stack(trace.maps)
        rows = overlap(student_lengths[query], own_maps.shape[2], teacher_lengths[query], target_maps.shape[2])
        row_weights = rows.sum(2)
        rows = rows * student_lengths[query][:, None, None]
        target = rows @ torch.stack(taught.attended)[layers]
        features.append(
            (soft_cross_entropy(torch.stack(trace.attended), target, temperature) * row_weights).sum(2).mean(0)
        )
        if cross_modal:
            keys = overlap(teacher_lengths[source], target_maps.shape[3], student_lengths[source], own_maps.shape[3])
            target = rows @ target_maps @ (keys * teacher_lengths[source][:, None, None])
            padding = (keys.sum(1) == 0)[:, None] * 1e4
            logits = (weights.clamp(min=1e-9).log() - padding for weights in (own_maps, target))
            maps.append((soft_cross_entropy(next(logits), next(logits), temperature) * row_weights).sum(2).mean(0))

    def averaged(losses: list[Tensor]) -> Tensor:
        return torch.stack(losses).mean(0) if losses else torch.zeros_like(answer)

    # Softening by t shrinks gradients by t², which the factor gives back.
    scale = temperature**2
    final = scale * last_steps + (answer if student.prediction.shape[1] == 1 else scale * answer)
    return {"attention": scale * averaged(maps), "features": scale * averaged(features), "final": final}
