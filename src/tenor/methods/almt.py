"""ALMT (Zhang et al. 2023): text, at three depths, decides what a hyper-modality H takes from the other modalities.

    H ← norm(H) + W_i Σ_m attend(T_i, m)        for i = 1 to 3; every modality is eight learned tokens

The prediction is read from H alone, so text acts only through where it attends. A missing modality therefore keeps
its learned tokens for text to attend to, and a lone modality attends to its own.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.baseline import Baseline, BaselineSettings
from tenor.nn.buckets import in_buckets
from tenor.nn.dropout import dropout
from tenor.nn.learned_tokens import Block, Positions, Sizes, Summariser, attention
from tenor.nn.losses import squared_task_loss
from tenor.nn.network import Example, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.settings import Count, Depth, Positive, Share, Size, Weight

TOKENS = 8
_DEPTHS = 3


class AlmtSettings(BaselineSettings):
    heads: Size = 8
    head_width: Size = 64  # at the authors' width, and scaled with it
    layers: Depth = 1  # that turn a sequence into tokens
    dropout: Share = 0.4  # on the features, which a frozen encoder gives the same at every visit
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    weight_decay: Weight = 1e-4

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.width, self.heads, self.size(self.head_width))


class Tokeniser(nn.Module):
    """A modality's steps to (samples, TOKENS, width)."""

    def __init__(self, features: int, settings: AlmtSettings) -> None:
        super().__init__()
        self.rate = settings.dropout
        self.project = nn.Linear(features, settings.width)
        self.summarise = Summariser(settings.sizes, TOKENS, settings.layers)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return in_buckets(self.summarise, self.project(dropout(values[mask], self.rate, self.training)), mask)


class HyperLayer(nn.Module):
    """The attentions to the other modalities share their queries, and nothing else."""

    def __init__(self, sources: list[str], settings: AlmtSettings) -> None:
        super().__init__()
        width, inner, self.heads = settings.width, settings.heads * settings.size(16), settings.heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner, bias=False))
        self.norms = PerModality({name: nn.LayerNorm(width) for name in sources})
        self.key_values = PerModality({name: nn.Linear(width, 2 * inner, bias=False) for name in sources})
        self.out = nn.Linear(inner, width)

    def forward(self, hyper: Tensor, text: Tensor, tokens: dict[str, Tensor]) -> Tensor:
        queries = self.query(text)
        read = [attention(queries, pairs(self.norms[m](tokens[m])), self.heads) for m, pairs in self.key_values.items()]
        return self.norm(hyper) + self.out(torch.stack(read).sum(0))


class HyperFusion(nn.Module):
    """ALMT after its first step, which LNLN shares."""

    def __init__(self, sources: list[str], settings: AlmtSettings) -> None:
        super().__init__()
        self.text_positions = Positions(settings.width, TOKENS)
        self.deepen = nn.ModuleList(Block(settings.sizes) for _ in range(_DEPTHS - 1))
        self.hyper = nn.Parameter(torch.ones(TOKENS, settings.width))
        self.layers = nn.ModuleList(HyperLayer(sources, settings) for _ in range(_DEPTHS))
        self.prefix = nn.Parameter(torch.zeros(1, settings.width))
        self.query_positions, self.source_positions = (Positions(settings.width, TOKENS + 1) for _ in range(2))
        self.cross = nn.ModuleList(Block(settings.sizes, cross=True) for _ in range(2))

    def forward(self, text: Tensor, tokens: dict[str, Tensor], read: slice) -> Tensor:
        """Text queries H, both behind one learned token. The queries don't meet, so only those `read` are run."""
        depths, hyper = [self.text_positions(text)], self.hyper
        for block in self.deepen:
            depths.append(block(depths[-1]))
        for layer, depth in zip(self.layers, depths, strict=True):
            hyper = layer(hyper, depth, tokens)
        prefix = self.prefix.expand(len(text), -1, -1)
        fused = self.query_positions(torch.cat([prefix, depths[-1]], 1))[:, read]
        source = self.source_positions(torch.cat([prefix, hyper], 1))
        for block in self.cross:
            fused = block(fused, source)
        return fused


class Almt(Baseline[AlmtSettings]):
    settings_type = AlmtSettings

    def __init__(self, shape: Shape, settings: AlmtSettings) -> None:
        super().__init__(shape, settings)
        self.tokenisers = PerModality({name: Tokeniser(features, settings) for name, features in shape.widths.items()})
        self.fusion = HyperFusion(self.others or [self.lead], settings)
        self.head = nn.Linear(settings.width, shape.outputs)

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.layers.parameters()

    def forward(self, batch: Batch) -> Output:
        tokens = {name: tokeniser(batch.values[name], batch.masks[name]) for name, tokeniser in self.tokenisers.items()}
        fused = self.fusion(tokens[self.lead], tokens, slice(1))[:, 0]
        return Output(self.head(fused), fused, {name: part.mean(1) for name, part in tokens.items()})

    def loss(self, example: Example) -> Tensor:
        return squared_task_loss(self(example.batch).prediction, example.target)
