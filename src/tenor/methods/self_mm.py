"""Self-MM (Yu et al. 2021): beside the fused head, each modality has a head that learns labels of its own making.

A modality's label moves away from the true one, y, as far as the sample lies nearer the positive centre among that
head's features than it does among the fused head's, f:

    α = (D₋ - D₊) / D₊                                D is the distance to the mean feature of a side
    q = ½ · y · α_m / α_f + ½ · (y + α_m - α_f)
    y_m ← ((n - 1) · y_m + 2q) / (n + 1)              after each batch, from epoch n = 2

The labels are scores whatever the task, and they and the features last only as long as training does.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.labels import LIMIT
from tenor.methods.baseline import Baseline, BaselineSettings, without_checkpoints
from tenor.nn.losses import task_loss
from tenor.nn.masked import mean_where
from tenor.nn.network import Example, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.recurrent import LastState
from tenor.nn.trainer import Labelled, Trainer
from tenor.nn.vectors import Sentence, Vectors, mlp
from tenor.settings import Weight

_EPSILON = 1e-8


class SelfMmSettings(BaselineSettings):
    first_token: bool = False  # read the text's first token, as the authors do, and not the mean that tuning trains
    weight_decay: Weight = 1e-3


@dataclass(frozen=True)
class Numbered(Example):
    rows: np.ndarray


class NumberedRows(Labelled):
    def example(self, rows: np.ndarray, dropout: float = 0.0) -> Numbered:
        return Numbered(**vars(super().example(rows, dropout)), rows=rows)


def next_label(label: Tensor, truth: Tensor, own: Tensor, fused: Tensor, epoch: int) -> Tensor:
    """`own` and `fused` are α_m and α_f."""
    proposal = (truth * own / (fused + _EPSILON) + truth + own - fused) / 2
    return ((epoch - 1) * label + 2 * proposal.clamp(-LIMIT, LIMIT)) / (epoch + 1)


class Bank:
    """One head's label for every training sample, and the latest feature of those that it has seen."""

    def __init__(self, labels: Tensor, width: int) -> None:
        self.labels, self.features = labels.clone(), labels.new_zeros(len(labels), width)
        self.seen = torch.zeros_like(labels, dtype=torch.bool)

    def store(self, rows: Tensor, features: Tensor) -> None:
        self.features[rows], self.seen[rows] = features, True

    def leaning(self, features: Tensor) -> Tensor:
        """α per sample; NaN while a side has no sample."""
        sides = (torch.stack([self.labels < 0, self.labels > 0]) & self.seen).to(features)
        centres = sides @ self.features / sides.sum(1, keepdim=True)
        negative, positive = (features - centres[:, None]).norm(dim=2)
        return (negative - positive) / (positive + _EPSILON)


class Head(nn.Module):
    def __init__(self, features: int, width: int, outputs: int, rate: float) -> None:
        super().__init__()
        self.width = width
        self.feature = nn.Sequential(nn.Dropout(rate), nn.Linear(features, width), nn.ReLU())
        self.out = mlp(width, width, outputs)


class SelfMm(Baseline[SelfMmSettings]):
    settings_type = SelfMmSettings

    def __init__(self, shape: Shape, settings: SelfMmSettings) -> None:
        super().__init__(shape, settings)
        encoders: dict[str, nn.Module] = {}
        widths, heads = {}, {}
        for name, features in shape.widths.items():
            hidden = settings.size_for(name, text=64, vision=32, other=16)
            if name == "text":
                encoders[name], widths[name] = Sentence(settings.first_token), features
            else:
                encoders[name], widths[name] = LastState(features, 2 * hidden, hidden), hidden
            heads[name] = Head(widths[name], hidden, 1, 0.0 if name == "text" else settings.dropout)
        self.vectors, self.heads = Vectors(encoders, widths), PerModality(heads)
        self.fusion = Head(sum(widths.values()), settings.size(128), shape.outputs, settings.dropout)

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.feature.parameters()

    def forward(self, batch: Batch) -> Output:
        vectors = self.vectors(batch)
        fused = self.fusion.feature(torch.cat(list(vectors.values()), 1))
        return Output(self.fusion.out(fused), fused, vectors)

    def fit(self, trainer: Trainer) -> None:
        generator = LabelGenerator(
            self, torch.tensor(trainer.train.targets, dtype=torch.float32, device=trainer.device)
        )
        numbered = replace(without_checkpoints(trainer), train=NumberedRows(**vars(trainer.train)))
        numbered.optimise("Training", self, self.settings, generator.loss, refresh=generator.next_epoch)


class LabelGenerator:
    def __init__(self, network: SelfMm, labels: Tensor) -> None:
        self.network, self.epoch = network, 0
        self.fused = Bank(labels, network.fusion.width)
        self.banks = {name: Bank(labels, head.width) for name, head in network.heads.items()}

    def next_epoch(self) -> None:
        self.epoch += 1

    def loss(self, example: Example) -> Tensor:
        """The batch's loss under the present labels, which are then updated."""
        assert isinstance(example, Numbered)
        output, truth = self.network(example.batch), example.target
        rows, fused = torch.as_tensor(example.rows, device=truth.device), output.embedding.detach()
        loss, fused_leaning = task_loss(output.prediction, truth), self.fused.leaning(fused)
        for name, head in self.network.heads.items():
            bank, has = self.banks[name], example.batch.masks[name].any(1)
            features, labels = head.feature(output.modality_embeddings[name]), bank.labels[rows]
            loss = loss + mean_where((labels - truth).abs().tanh() * (head.out(features)[:, 0] - labels).abs(), has)
            if self.epoch > 1:
                moved = next_label(labels, truth, bank.leaning(features.detach()), fused_leaning, self.epoch)
                bank.labels[rows] = torch.where(has & moved.isfinite(), moved, labels)
            bank.store(rows[has], features.detach()[has])
        self.fused.store(rows, fused)
        return loss
