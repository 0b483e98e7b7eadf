"""MCTN (Pham et al. 2019): learn by translating the source modality into the others, then read the source alone.

The original needs word-aligned data, so targets are stretched to the source's length. Its decoder is fed
the encoder's states and attends after its recurrence, which needs no loop over time in Python.
"""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method
from tenor.nn.dropout import dropout
from tenor.nn.losses import class_targets, task_loss
from tenor.nn.masked import left_aligned, mean_where, padded, resample
from tenor.nn.network import Example, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.recurrent import AttentionPooling, Bidirectional, masked_softmax
from tenor.nn.trainer import Trainer
from tenor.settings import Count, MethodSettings, Positive, Size, Weight


class MctnSettings(MethodSettings):
    width: Size = 32
    translation: Weight = 0.1
    batch_size: Count = 32
    learning_rate: Positive = 1e-3


class Translator(nn.Module):
    """A BiLSTM encoder and an attention LSTM decoder."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(2 * width)
        self.encoder = Bidirectional(nn.LSTM, 2 * width, width)
        self.decoder = nn.LSTM(2 * width, 2 * width, batch_first=True)

    def encode(self, steps: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(self.norm(steps), mask)

    def decode(self, encoded: Tensor, mask: Tensor) -> Tensor:
        """(samples, steps, 4 × width): each state beside what it attended to."""
        states = self.decoder(encoded)[0]
        return torch.cat([states, masked_softmax(states @ encoded.transpose(1, 2), mask[:, None]) @ encoded], 2)


class Mctn(Method[MctnSettings]):
    settings_type = MctnSettings
    blind: Tensor  # the answer without the source modality: the training labels' median, or their classes' shares

    def __init__(self, shape: Shape, settings: MctnSettings) -> None:
        super().__init__(shape, settings)
        self.source, *self.targets = sorted(self.modalities, key=lambda name: name != "text")
        width, cycle = settings.width, [self.source, *self.targets[:1]]
        self.readers = PerModality({name: nn.Linear(shape.widths[name], 2 * width) for name in cycle})
        self.writers = PerModality({name: nn.Linear(4 * width, features) for name, features in shape.widths.items()})
        self.translators = PerModality({name: Translator(width) for name in self.targets or [self.source]})
        self.predictor = nn.LSTM(2 * width, width, batch_first=True)
        self.pooling = AttentionPooling(width)
        self.head = nn.Linear(width, shape.outputs)
        self.register_buffer("blind", torch.zeros(shape.outputs))

    def fit(self, trainer: Trainer) -> None:
        targets = torch.tensor(trainer.train.targets)
        shares = (class_targets(targets).bincount(minlength=3) + 1) / (len(targets) + 3)
        self.blind.copy_(targets.median() if self.shape.task == "regression" else shares.log())
        super().fit(trainer)

    def _encodings(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Each translator's encoder reads the encoding before it."""
        values, mask = left_aligned(batch.values[self.source], batch.masks[self.source])
        steps = dropout(values[mask], self.settings.dropout, self.training)
        states = [padded(self.readers[self.source](steps), mask)]
        for _, translator in self.translators.items():
            states.append(translator.encode(states[-1], mask))
        return states[1:], mask

    def _output(self, encoding: Tensor, mask: Tensor) -> Output:
        pooled = self.pooling(self.predictor(encoding)[0], mask)
        prediction = self.head(dropout(pooled, self.settings.dropout, self.training))
        return Output(torch.where(mask.any(1, keepdim=True), prediction, self.blind), pooled)

    def forward(self, batch: Batch) -> Output:
        encodings, mask = self._encodings(batch)
        return self._output(encodings[-1], mask)

    def translation_errors(self, encodings: list[Tensor], mask: Tensor, full: Batch) -> dict[str, Tensor]:
        """The mean squared error of each translation; the source's own entry is the cycle's."""
        pairs = zip(self.targets, encodings, strict=False)
        made = {name: self.writers[name](self.translators[name].decode(encoded, mask)[mask]) for name, encoded in pairs}
        if self.targets:
            first, back = self.translators[self.targets[0]], self.readers[self.targets[0]](made[self.targets[0]])
            made[self.source] = self.writers[self.source](
                first.decode(first.encode(padded(back, mask), mask), mask)[mask]
            )
        errors = {}
        for name, translation in made.items():
            values, known = left_aligned(full.values[name], full.masks[name])
            squares = (translation - resample(values, known, mask)).square().mean(1)
            errors[name] = mean_where(squares, known.any(1, keepdim=True).expand_as(mask)[mask])
        return errors

    def loss(self, example: Example) -> Tensor:
        encodings, mask = self._encodings(example.batch)
        translation = sum(self.translation_errors(encodings, mask, example.full).values())
        task = task_loss(self._output(encodings[-1], mask).prediction, example.target)
        return task + self.settings.translation * translation
