"""MMIN (Zhao et al. 2021): cascaded residual autoencoders imagine the encodings of the missing modalities."""

import copy
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method
from tenor.nn.heads import ResidualHead
from tenor.nn.losses import task_loss
from tenor.nn.masked import left_aligned, masked_max, mean_where, zeroed
from tenor.nn.network import Example, Network, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.trainer import Trainer
from tenor.settings import Chance, Count, Depth, MethodSettings, Positive, Size, Weight

_KERNELS = (3, 4, 5)


class MminSettings(MethodSettings):
    width: Size = 128
    autoencoders: Depth = 5
    imagination: Weight = 4.0
    cycle: Weight = 2.0
    modality_dropout: Chance = 1.0  # with three modalities, one of the six incomplete conditions
    batch_size: Count = 128
    learning_rate: Positive = 1e-3


class TextCnn(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv1d(features, width, kernel) for kernel in _KERNELS)
        self.out = nn.Linear(len(_KERNELS) * width, width)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        # One long row of the real steps, with a gap after each sample, spares convolving the padding.
        gap = max(_KERNELS) - 1
        kept = torch.arange(mask.shape[1] + gap, device=mask.device) < (mask.sum(1) + gap * mask.any(1))[:, None]
        row = F.pad(F.pad(values, (0, 0, 0, gap))[kept].T, (0, gap + 1))
        steps = torch.cat([convolution(row)[:, : int(kept.sum())] for convolution in self.convolutions]).T.relu()
        spread = steps.new_zeros(*kept.shape, steps.shape[1]).index_put((kept,), steps)
        return self.out(masked_max(spread[:, : mask.shape[1]], mask))


class LstmMax(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, width, batch_first=True)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return masked_max(self.lstm(values)[0], mask)


class Encoders(nn.Module):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.encoders = PerModality(
            {name: (TextCnn if name == "text" else LstmMax)(features, width) for name, features in shape.widths.items()}
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, batch: Batch) -> Tensor:
        """(samples, modalities, width), zero for a missing modality."""
        parts = [
            encoder(*left_aligned(batch.values[name], batch.masks[name])) for name, encoder in self.encoders.items()
        ]
        return zeroed(self.norm(torch.stack(parts, 1)), batch.presence)


class Pretraining(Network):
    """Stage 1: the encoders under a plain head."""

    def __init__(self, shape: Shape, encoders: Encoders, settings: MminSettings) -> None:
        super().__init__(shape)
        self.encoders = encoders
        self.head = ResidualHead(settings.width * len(shape.widths), shape.outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        fused = self.encoders(batch).flatten(1)
        return Output(self.head(fused), fused)


def _mlp(widths: list[int]) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.LeakyReLU())][:-1])


class Cascade(nn.Module):
    """Each autoencoder reads the input plus the output of the one before."""

    def __init__(self, widths: list[int], count: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(_mlp(widths) for _ in range(count))
        self.decoders = nn.ModuleList(_mlp(widths[::-1]) for _ in range(count))

    def forward(self, joined: Tensor) -> tuple[Tensor, Tensor]:
        """The last output, and all the codes side by side."""
        codes, output = [], torch.zeros_like(joined)
        for encoder, decoder in zip(self.encoders, self.decoders, strict=True):
            joined = joined + output
            codes.append(encoder(joined))
            output = decoder(codes[-1])
        return output, torch.cat(codes, 1)


class Mmin(Method[MminSettings]):
    settings_type = MminSettings

    def __init__(self, shape: Shape, settings: MminSettings) -> None:
        super().__init__(shape, settings)
        width = settings.width
        widths = [width * len(shape.widths), 2 * width, width, max(width // 2, 1)]
        self.encoders = Encoders(shape, width)
        self.imagine = Cascade(widths, settings.autoencoders)
        self.recall = Cascade(widths, settings.autoencoders)
        self.head = ResidualHead(widths[-1] * settings.autoencoders, shape.outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        encoded = self.encoders(batch)
        _, codes = self.imagine(encoded.flatten(1))
        return Output(self.head(codes), codes, dict(zip(self.modalities, encoded.unbind(1), strict=True)))

    def imagination_loss(self, example: Example, teacher: Encoders) -> Tensor:
        encoded = self.encoders(example.batch).flatten(1)
        imagined, codes = self.imagine(encoded)
        present, existing = example.batch.presence, example.full.presence
        with torch.no_grad():
            hidden = teacher(example.full.keeping(~present))
        # What the data itself lacks has no encoding to aim for.
        forward = mean_where((imagined.view_as(hidden) - hidden).square().mean(2), existing)
        cycle = F.mse_loss(self.recall(imagined)[0], encoded.detach())
        task = task_loss(self.head(codes), example.target)
        return task + self.settings.imagination * forward + self.settings.cycle * cycle

    def fit(self, trainer: Trainer) -> None:
        pretraining = Pretraining(self.shape, self.encoders, self.settings).to(trainer.device)
        trainer.pretrain("Encoders", pretraining, self.settings)
        teacher = copy.deepcopy(self.encoders).requires_grad_(False)
        trainer.optimise("Imagination", self, self.settings, lambda example: self.imagination_loss(example, teacher))
