"""SMIL (Ma et al. 2021): priors stand in for a missing modality, learned noise regularises; both meta-learn."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from tenor.data.batch import Batch
from tenor.methods.base import Method
from tenor.nn.dropout import dropout
from tenor.nn.embedding import Embedding
from tenor.nn.losses import task_loss
from tenor.nn.masked import masked_max, masked_mean, zeroed
from tenor.nn.network import Example, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.trainer import Labelled, Trainer
from tenor.settings import Chance, Count, MethodSettings, Positive, Size, Weight

_CLUSTERED_SAMPLES = 512


class SmilSettings(MethodSettings):
    width: Size = 64
    priors: Size = 10
    inner_rate: Positive = 0.01
    alignment: Weight = 0.01
    modality_dropout: Chance = 0.5
    batch_size: Count = 64


class Encoder(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.embedding = Embedding(features, width, 0.0, bias=True)
        self.out = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        steps = self.embedding.padded(values, mask).relu()
        return self.out(torch.cat([masked_mean(steps, mask), masked_max(steps, mask)], 1))


class Smil(Method[SmilSettings]):
    settings_type = SmilSettings
    priors: Tensor  # (modalities, priors, width): k-means centres of each modality's embeddings

    def __init__(self, shape: Shape, settings: SmilSettings) -> None:
        super().__init__(shape, settings)
        width, count = settings.width, len(shape.widths)
        self.encoders = PerModality({name: Encoder(features, width) for name, features in shape.widths.items()})
        self.mixer = nn.Sequential(
            nn.Linear(count * width, width), nn.ReLU(), nn.Linear(width, count * settings.priors)
        )
        self.noise = nn.ModuleList(nn.Linear(count * width, 2 * width) for _ in range(2))
        self.hidden = nn.ModuleList([nn.Linear(count * width, width), nn.Linear(width, width)])
        self.head = nn.Linear(width, shape.outputs)
        self.register_buffer("priors", torch.zeros(count, settings.priors, width))

    def _encode(self, batch: Batch) -> Tensor:
        parts = [encoder(batch.values[name], batch.masks[name]) for name, encoder in self.encoders.items()]
        return zeroed(torch.stack(parts, 1), batch.presence)

    def forward(self, batch: Batch) -> Output:
        encoded = self._encode(batch)
        observed = encoded.flatten(1)
        weights = F.softplus(self.mixer(observed)).unflatten(1, self.priors.shape[:2]) + 1e-6
        stand_ins = torch.einsum("smp,mpw->smw", weights / weights.sum(2, keepdim=True), self.priors)
        filled = torch.where(batch.presence[..., None], encoded, stand_ins)
        hidden = filled.flatten(1)
        for layer, noise in zip(self.hidden, self.noise, strict=True):
            mean, size = noise(observed).chunk(2, 1)
            drawn = mean + F.softplus(size - 2) * torch.randn_like(mean) if self.training else mean
            hidden = (layer(dropout(hidden, self.settings.dropout, self.training)) + drawn).relu()
        return Output(self.head(hidden), hidden, dict(zip(self.modalities, filled.unbind(1), strict=True)))

    def inner_step(self, example: Example) -> dict[str, Tensor]:
        """The main network's weights after one SGD step, still tied to the graph. The mixer and noise are
        left to the outer step, which reaches them through this one."""
        auxiliary = {*self.mixer.parameters(), *self.noise.parameters()}
        main = {name: weight for name, weight in self.named_parameters() if weight not in auxiliary}
        loss = task_loss(self(example.batch).prediction, example.target)
        gradients = torch.autograd.grad(loss, list(main.values()), create_graph=True, materialize_grads=True)
        return {name: main[name] - self.settings.inner_rate * g for name, g in zip(main, gradients, strict=True)}

    def meta_loss(self, incomplete: Example, complete: Example) -> Tensor:
        stepped = self.inner_step(incomplete)
        whole, partial = (functional_call(self, stepped, (batch,)) for batch in (complete.full, complete.batch))
        tasks = task_loss(whole.prediction, complete.target) + task_loss(partial.prediction, complete.target)
        return tasks + self.settings.alignment * F.mse_loss(partial.embedding, whole.embedding)

    def _cluster(self, train: Labelled) -> None:
        from scipy.cluster.vq import kmeans2

        batch = train.feed[torch.randperm(len(train))[:_CLUSTERED_SAMPLES].numpy()]
        for index, (embeddings, present) in enumerate(
            zip(self._encode(batch).unbind(1), batch.presence.T, strict=True)
        ):
            points = embeddings[present].cpu().double().numpy()
            if len(points):
                start = points[torch.arange(self.settings.priors).numpy() % len(points)]
                with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre, which is fine
                    self.priors[index] = torch.from_numpy(kmeans2(points, start, minit="matrix")[0])

    def fit(self, trainer: Trainer) -> None:
        complete = trainer.train.complete()

        def loss(incomplete: Example) -> Tensor:
            rows = torch.randperm(len(complete))[: self.settings.batch_size].numpy()
            # The paper fixes one scarce modality. One model for any loss needs each to take its turn.
            return self.meta_loss(incomplete, complete.example(rows, 1.0))

        trainer.optimise("Meta-training", self, self.settings, loss, refresh=lambda: self._cluster(trainer.train))
