"""TFR-Net (Yuan et al. 2021): transformers rebuild erased steps, and a gated BiGRU predicts from their states."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.missing import erase_steps
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.heads import ResidualHead
from tenor.nn.losses import task_loss
from tenor.nn.masked import left_aligned, masked_max, masked_mean, span, zeroed
from tenor.nn.network import Example, Output, Shape
from tenor.nn.packing import pack
from tenor.nn.per_modality import PerModality
from tenor.nn.recurrent import Bidirectional
from tenor.nn.transformer import stream_order
from tenor.settings import Chance, Depth, Positive, Share, Size, Weight

# The authors' weights for CMU-MOSI.
_RECONSTRUCTION_WEIGHTS = {"text": 5.0, "audio": 2.0, "vision": 20.0}


class TfrNetSettings(TransformerSettings):
    width: Size = 30
    heads: Size = 6
    layers: Depth = 3
    erase: Share = 0.2  # the chance per step in training
    reconstruction: Weight = 0.1  # scales the authors' weights, which were set for features of another size
    modality_dropout: Chance = 0.5
    learning_rate: Positive = 2e-3


def _slots(mask: Tensor) -> Tensor:
    """Erased steps keep their place, and a missing modality gets one."""
    slots = span(mask)
    slots[:, 0] |= ~mask.any(1)
    return slots


class GatedReader(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.recurrent = Bidirectional(nn.GRU, features, width)
        self.gate = nn.Conv1d(2 * width, 1, 3, padding=1)
        self.out = nn.Linear(2 * width + features, width)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        read = self.recurrent(states, mask).tanh()
        gated = read * self.gate(read.transpose(1, 2)).transpose(1, 2).sigmoid()
        return masked_max(self.out(torch.cat([gated, states], 2)).tanh(), mask)


class TfrNet(Method[TfrNetSettings]):
    settings_type = TfrNetSettings

    def __init__(self, shape: Shape, settings: TfrNetSettings) -> None:
        super().__init__(shape, settings)
        joined = settings.width * len(shape.widths)
        self.embeddings = settings.embeddings(shape)
        self.encoders = settings.encoders(len(self.modalities))
        self.pairs = stream_order(self.modalities)
        self.cross_encoders = settings.encoders(len(self.pairs))
        self.rebuilders = PerModality({name: nn.Linear(joined, features) for name, features in shape.widths.items()})
        self.readers = PerModality({name: GatedReader(joined, settings.width) for name in shape.widths})
        self.head = ResidualHead(joined, shape.outputs, settings.dropout)

    def _states(self, batch: Batch, slots: dict[str, Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
        """Per modality, left-aligned states (samples, slots, width) and their mask."""
        layouts = dict(zip(slots, pack(list(slots.values())), strict=True))
        tokens = {
            name: embedding.place(embedding.padded(batch.values[name], batch.masks[name])[slots[name]], layouts[name])
            for name, embedding in self.embeddings.items()
        }
        crossed = (
            self.cross_encoders(*([tokens[name] for name in side] for side in zip(*self.pairs, strict=True)))
            if self.pairs
            else []
        )
        states = {}
        for name, own in zip(tokens, self.encoders(list(tokens.values())), strict=True):
            read = [own, *(part for part, (query, _) in zip(crossed, self.pairs, strict=True) if query == name)]
            padded = layouts[name].unpack(torch.cat(read, 1))
            states[name] = (
                padded,
                torch.arange(padded.shape[1], device=padded.device) < slots[name].sum(1, keepdim=True),
            )
        return states

    def _output(self, states: dict[str, tuple[Tensor, Tensor]]) -> Output:
        parts = {name: reader(*states[name]) for name, reader in self.readers.items()}
        fused = torch.cat(list(parts.values()), 1)
        return Output(self.head(fused), fused, parts)

    def forward(self, batch: Batch) -> Output:
        return self._output(self._states(batch, {name: _slots(batch.masks[name]) for name in self.modalities}))

    def reconstruct(self, example: Example) -> tuple[Output, dict[str, Tensor]]:
        """Erase steps; return the prediction and each modality's SmoothL1 on the erased steps alone."""
        slots = {name: _slots(example.batch.masks[name]) for name in self.modalities}
        damaged = erase_steps(example.batch, self.settings.erase)
        states = self._states(damaged, slots)
        errors = {}
        for name, rebuilder in self.rebuilders.items():
            values, known = example.full.values[name], example.full.masks[name]
            # The one slot of a dropped modality stands for its mean step.
            dropped = ~damaged.masks[name].any(1, keepdim=True)
            truth = torch.where(dropped[..., None], masked_mean(values, known)[:, None], zeroed(values, known))
            erased = slots[name] & torch.where(dropped, known.any(1, keepdim=True), known & ~damaged.masks[name])
            at = left_aligned(erased[..., None].float(), slots[name])[0][..., 0] > 0
            losses = F.smooth_l1_loss(rebuilder(states[name][0][at]), truth[erased], reduction="none").mean(1)
            errors[name] = losses.sum() / max(len(losses), 1)
        return self._output(states), errors

    def loss(self, example: Example) -> Tensor:
        output, errors = self.reconstruct(example)
        rebuilt = sum(_RECONSTRUCTION_WEIGHTS.get(name, 1.0) * error for name, error in errors.items())
        return task_loss(output.prediction, example.target) + self.settings.reconstruction * rebuilt
