"""`gc`, the group contrastive loss of TTA-IQA (Roy et al. 2023)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.adapters.base import Adapted, Adapter, parameters_of
from tenor.data.store import Store
from tenor.nn.optimisation import Run
from tenor.scoring.scorer import Scorer
from tenor.settings import Count, Positive, Schedule


class GroupContrastSettings(Schedule):
    epochs: Count = 5
    temperature: Positive = 0.1


def group_contrastive_loss(low: Tensor, high: Tensor, temperature: float) -> Tensor:
    """Each pair inside a group, (members, width), against the anchor's similarities to the other group."""
    groups = F.normalize(torch.stack([low, high]), dim=2)
    within = groups @ groups.transpose(1, 2) / temperature
    across = groups @ groups.flip(0).transpose(1, 2) / temperature
    others = ~torch.eye(len(low), dtype=torch.bool, device=low.device)
    return (across.logsumexp(2, keepdim=True) - within)[:, others].mean()


def adapt(scorer: Scorer, target: Store, settings: GroupContrastSettings, run: Run) -> Adapted:
    feed, ranking = scorer.feed(target), scorer.outputs(target)["score"]

    def loss(rows: np.ndarray) -> Tensor:
        if len(rows) < 4:
            return torch.zeros(())
        ranked, size = rows[np.argsort(ranking[rows])], max(len(rows) // 4, 2)
        low, high = scorer.network(feed[np.concatenate([ranked[:size], ranked[-size:]])]).embedding.chunk(2)
        return group_contrastive_loss(low, high, settings.temperature)

    run.optimise("Group contrast", scorer.network, parameters_of(scorer, "norm"), loss, len(feed), settings)
    return Adapted(scorer, ["Trained the normalisation layers to part each batch's lowest and highest quarters."])


GC = Adapter(GroupContrastSettings, adapt, moves="norm")
