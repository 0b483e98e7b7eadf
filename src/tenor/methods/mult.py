"""MulT (Tsai et al. 2019): a branch per modality, which reads each other modality by cross-modal attention."""

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.base import Method, TransformerSettings
from tenor.nn.heads import ResidualHead
from tenor.nn.masked import zeroed
from tenor.nn.network import Group, Output, Shape
from tenor.nn.packing import pack
from tenor.nn.per_modality import PerModality
from tenor.nn.transformer import Embedding, Tokens, Trace
from tenor.settings import Size


class MultSettings(TransformerSettings):
    width: Size = 30
    heads: Size = 5


class Branches(nn.Module):
    """MulT's body, which PAMD's student shares. A lone modality attends to itself."""

    def __init__(self, modalities: list[str], settings: TransformerSettings, cross_modal: bool = True) -> None:
        super().__init__()
        self.sources = {name: [other for other in modalities if other != name] or [name] for name in modalities}
        self.cross_modal = cross_modal
        self.width = settings.width * max(len(modalities) - 1, 1)
        self.streams = PerModality({m: PerModality({s: settings.encoder() for s in self.sources[m]}) for m in modalities})
        self.memories = PerModality({name: settings.encoder(self.width) for name in modalities})

    def forward(self, tokens: dict[str, Tokens], traces: dict[tuple[str, str], Trace]) -> dict[str, Tensor]:
        """Each branch's last step, (samples, width). The pairs that `traces` names are recorded there."""
        branches = {}
        for name, memory in self.memories.items():
            query = tokens[name]
            read = [
                stream(query, tokens[source] if self.cross_modal else None, trace=traces.get((name, source)))
                for source, stream in self.streams[name].items()
            ]
            branches[name] = memory(Tokens(torch.cat(read, 1), query.layout), only=query.layout.last)
        return branches

    def blank_traces(self, queries: list[str]) -> dict[tuple[str, str], Trace]:
        return {(name, source): Trace() for name in queries for source in self.sources[name]}

    def fusion_parameters(self) -> list[nn.Parameter]:
        encoders = [stream for _, streams in self.streams.items() for _, stream in streams.items()]
        return [parameter for encoder in encoders for parameter in encoder.last_projections()]


class Mult(Method[MultSettings]):
    settings_type = MultSettings

    def __init__(self, shape: Shape, settings: MultSettings) -> None:
        super().__init__(shape, settings)
        # The paper's bias-free convolutions have kernel 1, which makes them these projections.
        self.embeddings = settings.embeddings(shape)
        self.branches = Branches(self.modalities, settings)
        self.head = ResidualHead(self.branches.width * len(self.modalities), shape.outputs, settings.dropout)

    def parameter_group(self, group: Group) -> list[nn.Parameter]:
        return self.branches.fusion_parameters() if group == "fusion" else super().parameter_group(group)

    def forward(self, batch: Batch, trace: list[str] | None = None) -> Output:
        """`trace` names the branches whose attention maps are wanted."""
        layouts = pack([batch.masks[name] for name in self.modalities], dense=bool(trace))
        tokens = {
            name: embedding(batch.values[name], batch.masks[name], layout)
            for (name, embedding), layout in zip(self.embeddings.items(), layouts, strict=True)
        }
        traces = self.branches.blank_traces(trace or [])
        branches = self.branches(tokens, traces)
        fused = zeroed(torch.stack(list(branches.values()), 1), batch.presence).flatten(1)
        return Output(self.head(fused), fused, branches, traces=traces)
