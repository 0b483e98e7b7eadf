"""MulT (Tsai et al. 2019): a branch per modality, which reads each other modality by cross-modal attention."""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.heads import ResidualHead
from tenor.nn.masked import zeroed
from tenor.nn.network import Output, Role, Shape
from tenor.nn.packing import Tokens
from tenor.nn.transformer import Trace, stream_order
from tenor.settings import Size


class MultSettings(TransformerSettings):
    width: Size = 30
    heads: Size = 5


class Branches(nn.Module):
    """MulT's body, which PAMD's student shares. A lone modality attends to itself.

    There is a branch for each of `queries`, and each branch reads all the other `modalities`.
    """

    def __init__(
        self, modalities: list[str], queries: list[str], settings: TransformerSettings, cross_modal: bool = True
    ) -> None:
        super().__init__()
        self.queries, self.cross_modal = queries, cross_modal
        self.pairs = [pair for pair in stream_order(modalities) if pair[0] in queries] or [(queries[0], queries[0])]
        self.width = settings.width * max(len(modalities) - 1, 1)
        self.streams = settings.encoders(len(self.pairs))
        self.memories = settings.encoders(len(queries), self.width)

    def forward(
        self, tokens: dict[str, Tokens], trace: list[str]
    ) -> tuple[dict[str, Tensor], dict[tuple[str, str], Trace]]:
        """Each branch's last step, (samples, width), and the traces of the branches that `trace` names."""
        traces = {pair: Trace() for pair in self.pairs if pair[0] in trace}
        sources = [tokens[source] for _, source in self.pairs] if self.cross_modal else None
        read = self.streams(
            [tokens[query] for query, _ in self.pairs], sources, traces=[traces.get(p) for p in self.pairs]
        )
        joined = [
            Tokens(
                torch.cat([s for s, (query, _) in zip(read, self.pairs, strict=True) if query == name], 1),
                tokens[name].layout,
            )
            for name in self.queries
        ]
        return dict(zip(self.queries, self.memories(joined, only="last"), strict=True)), traces


class Mult(Method[MultSettings]):
    settings_type = MultSettings
    exportable = True

    def __init__(self, shape: Shape, settings: MultSettings, queries: list[str] | None = None) -> None:
        """`queries` names the branches to build, where that isn't all: PAMD's teachers."""
        super().__init__(shape, settings)
        queries = queries or self.modalities
        # The paper's bias-free convolutions have kernel 1, which makes them these projections.
        self.embeddings = settings.embeddings(shape)
        self.branches = Branches(self.modalities, queries, settings)
        self.head = ResidualHead(self.branches.width * len(queries), shape.outputs, settings.dropout)

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        return self.branches.streams.last_projections() if role == "fusion" else super().parameters_with_role(role)

    def forward(self, batch: Batch, trace: list[str] | None = None) -> Output:
        """`trace` names the branches whose attention maps are wanted."""
        branches, traces = self.branches(self.embeddings(batch, dense=bool(trace)), trace or [])
        fused = torch.cat([zeroed(last, batch.masks[name].any(1)) for name, last in branches.items()], 1)
        return Output(self.head(fused), fused, branches, traces=traces)
