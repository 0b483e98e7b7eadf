"""LMF (Liu et al. 2018): a linear map of TFN's tensor, factored so that the tensor is never built.

prediction = b + Σ_r w_r Π_m W_mr z_m        z_m is a modality's vector behind a 1; the product is elementwise
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.methods.baseline import Baseline
from tenor.methods.tfn import Subnetworks, SubnetworkSettings, behind_a_one
from tenor.nn.network import Output, Shape
from tenor.nn.trainer import Trainer
from tenor.settings import Depth, Weight


class LmfSettings(SubnetworkSettings):
    rank: Depth = 3
    weight_decay: Weight = 0.005


class LowRankFusion(nn.Module):
    def __init__(self, widths: Iterable[int], rank: int, outputs: int) -> None:
        super().__init__()
        self.factors = nn.ParameterList(nn.init.xavier_normal_(torch.empty(rank, n + 1, outputs)) for n in widths)
        # The product then starts near a sum of the modalities. Near zero, its gradient would vanish with their number.
        for factor in self.factors:
            factor.data[:, 0] += 1
        self.weights = nn.Parameter(nn.init.xavier_normal_(torch.empty(1, rank)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, vectors: Iterable[Tensor]) -> Tensor:
        mapped = [behind_a_one(vector) @ factor for vector, factor in zip(vectors, self.factors, strict=True)]
        return self.bias + torch.einsum("r,rso->so", self.weights[0], torch.stack(mapped).prod(0))


class Lmf(Baseline[LmfSettings]):
    settings_type = LmfSettings

    def __init__(self, shape: Shape, settings: LmfSettings) -> None:
        super().__init__(shape, settings)
        widths = {name: settings.size_for(name, text=64, vision=128, other=16) for name in shape.widths}
        self.vectors = Subnetworks(shape, widths, settings)
        self.fusion = LowRankFusion(widths.values(), settings.rank, shape.outputs)

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.parameters()

    def forward(self, batch: Batch) -> Output:
        vectors = self.vectors(batch)
        return Output(self.fusion(vectors.values()), torch.cat(list(vectors.values()), 1), vectors)

    def fit(self, trainer: Trainer) -> None:
        self.vectors.measure(trainer.train)
        super().fit(trainer)
