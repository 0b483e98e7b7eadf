"""MMIM (Han et al. 2021): keep the information that text shares with each other modality, and that fusion keeps of all.

    loss = task + matching · N - information · (L + H)

L is how well text predicts another modality's vector, and H is that vector's entropy: together, a lower bound on what
they share. N is how badly the fused vector picks out its own sample's vectors. Each is taken over the samples that
have its modalities.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.baseline import Baseline, BaselineSettings, without_checkpoints
from tenor.nn.losses import task_loss
from tenor.nn.masked import mean_where
from tenor.nn.network import Example, Output, Shape
from tenor.nn.optimisation import Optimiser, only_training
from tenor.nn.per_modality import PerModality
from tenor.nn.recurrent import LastState
from tenor.nn.trainer import Labelled, Trainer
from tenor.nn.vectors import Sentence, Vectors, mlp
from tenor.settings import Positive, Weight

_ENTROPY_WIDTH = 4
_LEAST_VARIANCE = 1e-4  # keeps a singular covariance's determinant above zero


class MmimSettings(BaselineSettings):
    first_token: bool = False  # read the text's first token, as the authors do, and not the mean that tuning trains
    matching: Weight = 0.1
    information: Weight = 0.1
    weight_decay: Weight = 1e-4
    clip: Positive = 1.0


def matching_loss(vectors: Tensor, guesses: Tensor) -> Tensor:
    """N for one modality: the cross-entropy of pairing each vector with its own guess, by cosine."""
    cosines = F.normalize(vectors, dim=1) @ F.normalize(guesses, dim=1).T
    return (cosines.logsumexp(1) - cosines.diagonal()).sum() / max(len(vectors), 1)


def entropy(points: Tensor, labels: Tensor) -> Tensor:
    """H = ¼ (log det Σ₊ + log det Σ₋). A side with fewer than two points adds nothing."""
    floor = _LEAST_VARIANCE * torch.eye(points.shape[1], device=points.device)
    sides = (points[side] for side in (labels > 0, labels < 0) if side.sum() > 1)
    return sum(((side.T.cov(correction=0) + floor).logdet() for side in sides), points.new_zeros(())) / 4


class Predictor(nn.Module):
    """A Gaussian over another modality's vector, given the text's."""

    def __init__(self, text: int, width: int) -> None:
        super().__init__()
        self.mean, self.log_variance = mlp(text, width, width), mlp(text, width, width)

    def forward(self, text: Tensor, vector: Tensor) -> Tensor:
        """L per sample. As in the authors' code, it lacks the term in log σ, which a constant vector would win."""
        return -((vector - self.mean(text)).square() / (2 * self.log_variance(text).exp())).sum(1)


class Mmim(Baseline[MmimSettings]):
    settings_type = MmimSettings

    def __init__(self, shape: Shape, settings: MmimSettings) -> None:
        super().__init__(shape, settings)
        narrow, hidden = settings.size(16), settings.size(128)
        widths = {name: features if name == "text" else narrow for name, features in shape.widths.items()}
        encoders = {
            name: Sentence(settings.first_token) if name == "text" else LastState(features, narrow, narrow)
            for name, features in shape.widths.items()
        }
        self.vectors = Vectors(encoders, widths)
        layers = mlp(sum(widths.values()), hidden, hidden, activation=nn.Tanh)
        self.fusion = nn.Sequential(nn.Dropout(settings.dropout), layers, nn.Tanh())
        self.head = nn.Linear(hidden, shape.outputs)
        self.guessers = PerModality({name: nn.Linear(hidden, width) for name, width in widths.items()})

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.parameters()

    def forward(self, batch: Batch) -> Output:
        vectors = self.vectors(batch)
        fused = self.fusion(torch.cat(list(vectors.values()), 1))
        return Output(self.head(fused), fused, vectors)

    def matching(self, output: Output, batch: Batch) -> Tensor:
        losses = []
        for name, guesser in self.guessers.items():
            has = batch.masks[name].any(1)
            losses.append(matching_loss(output.modality_embeddings[name][has], guesser(output.embedding[has])))
        return torch.stack(losses).sum()

    def fit(self, trainer: Trainer) -> None:
        bound = InformationBound(self, trainer.train)
        without_checkpoints(trainer).optimise("Training", self, self.settings, bound.loss, refresh=bound.next_epoch)


class InformationBound:
    """L and H, with all that only training needs: the predictors, and the memory of the batch before."""

    def __init__(self, network: Mmim, train: Labelled) -> None:
        self.network, self.train = network, train
        widths, device = network.vectors.widths, train.feed.device
        self.predictors = PerModality({m: Predictor(widths[network.lead], widths[m]) for m in network.others}).to(
            device
        )
        # Never trained, as in the authors' code.
        self.projections = {m: nn.Linear(widths[m], _ENTROPY_WIDTH).requires_grad_(False).to(device) for m in widths}
        self.optimiser = Optimiser(list(self.predictors.parameters()), network.settings) if network.others else None
        self.predictors.requires_grad_(False)
        self.next_epoch()

    def next_epoch(self) -> None:
        self.batches = 0
        self.memory: dict[str, tuple[Tensor, Tensor]] = {}

    def likelihood(self, vectors: dict[str, Tensor], batch: Batch) -> Tensor:
        lead, total = self.network.lead, torch.zeros(())
        for name, predictor in self.predictors.items():
            both = batch.masks[lead].any(1) & batch.masks[name].any(1)
            total = total + mean_where(predictor(vectors[lead], vectors[name]), both)
        return total

    def _first_pass(self, optimiser: Optimiser) -> None:
        """Only the predictors learn."""
        batches = -(-len(self.train) // self.network.settings.batch_size)
        with only_training(self.predictors, optimiser.parameters):
            for rows in np.array_split(torch.randperm(len(self.train)).numpy(), batches):
                batch = self.train.feed[rows]
                with torch.no_grad():
                    vectors = self.network.vectors(batch)
                optimiser.step(-self.likelihood(vectors, batch))

    def _entropy(self, vectors: dict[str, Tensor], example: Example) -> Tensor:
        """Over this batch and the one before, from the third of an epoch."""
        total = torch.zeros(())
        for name in self.network.others:
            has = example.batch.masks[name].any(1)
            points, labels = self.projections[name](vectors[name][has]).tanh(), example.target[has]
            if self.batches >= 3:
                earlier_points, earlier_labels = self.memory[name]
                total = total + entropy(torch.cat([earlier_points, points]), torch.cat([earlier_labels, labels]))
            self.memory[name] = points.detach(), labels
        return total

    def loss(self, example: Example) -> Tensor:
        self.batches += 1
        if self.batches == 1 and self.optimiser:
            self._first_pass(self.optimiser)
        output, settings = self.network(example.batch), self.network.settings
        vectors = output.modality_embeddings
        return (
            task_loss(output.prediction, example.target)
            + settings.matching * self.network.matching(output, example.batch)
            - settings.information * (self.likelihood(vectors, example.batch) + self._entropy(vectors, example))
        )
