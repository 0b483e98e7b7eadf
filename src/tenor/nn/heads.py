"""From a fused embedding to a prediction."""

from torch import Tensor, nn

from tenor.nn.dropout import dropout


class ResidualHead(nn.Module):
    def __init__(self, width: int, outputs: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.up = nn.Linear(width, width)
        self.down = nn.Linear(width, width)
        self.out = nn.Linear(width, outputs)

    def hidden(self, embedding: Tensor) -> Tensor:
        return embedding + self.down(dropout(self.up(embedding).relu(), self.rate, self.training))

    def forward(self, embedding: Tensor) -> Tensor:
        return self.out(self.hidden(embedding))
