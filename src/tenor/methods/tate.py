"""TATE (Zeng et al. 2022): a tag on every step says what is missing, and a network trained on complete data guides."""

from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.losses import symmetric_kl, task_loss
from tenor.nn.masked import masked_mean, mean_where, zeroed
from tenor.nn.network import Example, Network, Output, Shape
from tenor.nn.packing import Tokens, pack
from tenor.nn.recurrent import AttentionPooling
from tenor.nn.trainer import Trainer
from tenor.settings import Chance, Count, Depth, Size, Weight


class TateSettings(TransformerSettings):
    width: Size = 300
    heads: Size = 4
    layers: Depth = 1
    expansion: Depth = 1
    auxiliary: Weight = 0.1  # the weight of each of the three added losses
    modality_dropout: Chance = 0.5
    batch_size: Count = 32


def tags(batch: Batch) -> Tensor:
    """(samples, 1 + modalities): nothing is missing, then whether each modality is."""
    presence = batch.presence
    return torch.cat([presence.all(1, keepdim=True), ~presence], 1).float()


def _left_mask(states: Tensor, mask: Tensor) -> Tensor:
    return torch.arange(states.shape[1], device=mask.device) < mask.sum(1, keepdim=True).clamp(min=1)


class CommonSpace(nn.Module):
    """A block per modality, then a projection that each pair of modalities shares; all joined in time and tagged."""

    def __init__(self, shape: Shape, settings: TateSettings) -> None:
        super().__init__()
        names = list(shape.widths)
        self.pairs = list(combinations(names, 2)) or [(names[0], names[0])]
        shares = max(len(names) - 1, 1)
        self.embeddings = settings.embeddings(shape)
        self.encoders = settings.encoders(len(names))
        self.shared = nn.ModuleList(nn.Linear(settings.width, -(-settings.width // shares)) for _ in self.pairs)
        used = -(-settings.width // shares) * shares + len(names) + 1
        self.filler = -used % settings.heads
        self.width = used + self.filler

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """(samples, steps, width) with the tag last, and its mask. A missing modality is one step of zeros."""
        parts, masks = [], []
        tokens = self.embeddings(batch)
        for name, states in zip(tokens, self.encoders(list(tokens.values())), strict=True):
            mask, layout = batch.masks[name], tokens[name].layout
            common = [shared(states) for pair, shared in zip(self.pairs, self.shared, strict=True) if name in pair]
            parts.append(zeroed(layout.unpack(torch.cat(common, 1)), mask.any(1, keepdim=True)))
            masks.append(_left_mask(parts[-1], mask))
        joined = F.pad(torch.cat(parts, 1), (0, self.filler))
        return torch.cat([joined, tags(batch)[:, None].expand(-1, joined.shape[1], -1)], 2), torch.cat(masks, 1)


class Guide(Network):
    """The network that is pretrained on complete data."""

    def __init__(self, shape: Shape, settings: TateSettings) -> None:
        super().__init__(shape)
        self.common = CommonSpace(shape, settings)
        self.pooling = AttentionPooling(self.common.width)
        self.head = nn.Linear(self.common.width, shape.outputs)

    def forward(self, batch: Batch) -> Output:
        pooled = self.pooling(*self.common(batch))
        return Output(self.head(pooled), pooled)


class Tate(Method[TateSettings]):
    settings_type = TateSettings

    def __init__(self, shape: Shape, settings: TateSettings) -> None:
        super().__init__(shape, settings)
        self.common = CommonSpace(shape, settings)
        self.encoder = settings.encoders(1, self.common.width)
        self.decoder = settings.encoders(1, self.common.width)
        self.pooling = AttentionPooling(self.common.width)
        self.head = nn.Linear(self.common.width, shape.outputs)

    def _encode(self, batch: Batch) -> tuple[Output, Tensor, Tokens, Tensor]:
        """The output, the encoder's packed input and states, and their left-aligned mask."""
        joined, mask = self.common(batch)
        (layout,) = pack([mask])
        tagged = layout.scatter(joined[mask])
        (encoded,) = self.encoder([Tokens(tagged, layout)])
        padded = layout.unpack(encoded)
        mask = _left_mask(padded, mask)
        pooled = self.pooling(padded, mask)
        return Output(self.head(pooled), pooled), tagged, Tokens(encoded, layout), mask

    def forward(self, batch: Batch) -> Output:
        return self._encode(batch)[0]

    def decode(self, batch: Batch) -> tuple[Output, Tensor, Tensor]:
        """The output, the divergence of the decoder's output from the encoder's input, and the recovered tags."""
        output, tagged, encoded, mask = self._encode(batch)
        (decoded,) = self.decoder([encoded])
        divergence = encoded.layout.unpack(symmetric_kl(decoded, tagged.detach())[:, None])[..., 0]
        recovered = masked_mean(encoded.layout.unpack(decoded[:, -len(self.modalities) - 1 :]), mask).sigmoid()
        return output, mean_where(divergence, mask), recovered

    def guided_loss(self, example: Example, guide: Guide) -> Tensor:
        output, backward, recovered = self.decode(example.batch)
        with torch.no_grad():
            guidance = guide(example.full).embedding
        forward = mean_where(symmetric_kl(output.embedding, guidance), example.full.presence.all(1))
        added = forward + backward + F.l1_loss(recovered, tags(example.batch))
        return task_loss(output.prediction, example.target) + self.settings.auxiliary * added

    def fit(self, trainer: Trainer) -> None:
        guide = Guide(self.shape, self.settings).to(trainer.device)
        trainer.pretrain("Guide", guide, self.settings)
        trainer.optimise("Training", self, self.settings, lambda example: self.guided_loss(example, guide))
