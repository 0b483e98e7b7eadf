"""The networks as the field usually writes them: stock PyTorch layers, every sequence padded to its file's length."""

import torch
from torch import Tensor, nn

from tenor.nn.heads import ResidualHead
from tenor.nn.packing import sinusoids


def _encoder(width: int, heads: int) -> nn.TransformerEncoder:
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, 0.1, batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, 5, nn.LayerNorm(width), enable_nested_tensor=False)


class Padded(nn.Module):
    """Subclasses turn a list of (samples, steps, width) embeddings into one fused vector."""

    def __init__(self, widths: list[int], width: int, fused: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(features, width, bias=False) for features in widths)
        self.dropout = nn.Dropout(0.25)
        self.head = ResidualHead(fused, 1, 0.1)

    def fuse(self, embedded: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self, values: list[Tensor]) -> tuple[Tensor, Tensor]:
        projected = [project(steps) for project, steps in zip(self.projections, values, strict=True)]
        fused = self.fuse([self.dropout(x + sinusoids(x.shape[1], x.shape[2], x.device)) for x in projected])
        return self.head(fused), fused


class PaddedLateFusion(Padded):
    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths, 40, 40 * len(widths))
        self.encoders = nn.ModuleList(_encoder(40, 8) for _ in widths)

    def fuse(self, embedded: list[Tensor]) -> Tensor:
        return torch.cat([encoder(x)[:, 0] for encoder, x in zip(self.encoders, embedded, strict=True)], 1)


class PaddedEarlyFusion(Padded):
    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths, 40, 40)
        self.encoder = _encoder(40, 8)

    def fuse(self, embedded: list[Tensor]) -> Tensor:
        return self.encoder(torch.cat(embedded, 1))[:, 0]


class CrossLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(0.1)
        self.attention = nn.MultiheadAttention(width, heads, 0.1, batch_first=True)
        feed = (nn.Linear(width, 4 * width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(4 * width, width), nn.Dropout(0.1))
        self.feed = nn.Sequential(nn.LayerNorm(width), *feed)

    def forward(self, states: Tensor, source: Tensor) -> Tensor:
        source = self.norm(source)
        states = states + self.dropout(self.attention(self.norm(states), source, source, need_weights=False)[0])
        return states + self.feed(states)


class PaddedMult(Padded):
    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths, 30, 60 * len(widths))
        self.pairs = [(query, source) for query in range(3) for source in range(3) if source != query]
        self.streams = nn.ModuleList(nn.ModuleList(CrossLayer(30, 5) for _ in range(5)) for _ in self.pairs)
        self.norms = nn.ModuleList(nn.LayerNorm(30) for _ in self.pairs)
        self.memories = nn.ModuleList(_encoder(60, 5) for _ in widths)

    def fuse(self, embedded: list[Tensor]) -> Tensor:
        read = []
        for (query, source), layers, norm in zip(self.pairs, self.streams, self.norms, strict=True):
            states = embedded[query]
            for layer in layers:
                states = layer(states, embedded[source])
            read.append(norm(states))
        return torch.cat(
            [memory(torch.cat(read[2 * i : 2 * i + 2], 2))[:, -1] for i, memory in enumerate(self.memories)], 1
        )
