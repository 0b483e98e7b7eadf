"""MFN (Zadeh et al. 2018): an LSTM per modality, and a gated memory of how their cells change together.

    a = c ⊙ softmax(f1(c))                                          c joins every LSTM's previous and new cell state
    u ← sigmoid(f3[a, u]) ⊙ u + sigmoid(f4[a, u]) ⊙ tanh(f2(a))     the memory, zero at first

The original needs word-aligned data. Here every modality is cut into as many equal stretches of time as the text has
tokens, and each stretch is averaged, which leaves aligned data as it is.

Steps are held as PyTorch packs them: the first step of every sample, then the second of those that have one, and so on.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from tenor.data.batch import Batch
from tenor.methods.baseline import Baseline, BaselineSettings
from tenor.nn.masked import zeroed
from tenor.nn.network import Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.vectors import Rescale, mlp
from tenor.settings import Count, Positive, Share, Size


class MfnSettings(BaselineSettings):
    steps: Size = 50  # the most that a sample is cut into
    dropout: Share = 0.2  # of f1
    batch_size: Count = 128
    learning_rate: Positive = 2e-3


def stretches(mask: Tensor, counts: Tensor) -> Tensor:
    """(samples, stretches, steps): the share that each real step has in each of a sample's `counts` stretches."""
    length = (counts / mask.sum(1).clamp(min=1))[:, None, None]  # of a step, in stretches
    ends = mask.cumsum(1)[:, None] * length
    starts = torch.arange(int(counts.max()), device=mask.device)[:, None]
    return (ends.minimum(starts + 1) - (ends - length).maximum(starts)).clamp(min=0) * mask[:, None]


def _last(states: list[Tensor]) -> Tensor:
    """Each sample's last state, longest sample first, from the states of those still running at each step."""
    running = [len(state) for state in states[1:]] + [0]
    return torch.cat([state[count:] for state, count in zip(states, running, strict=True)][::-1])


class Cells(nn.Module):
    """An LSTM that shows its cell states, which `nn.LSTM` keeps to itself."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.read = nn.Linear(features, 4 * width)
        self.recur = nn.Linear(width, 4 * width, bias=False)

    def forward(self, steps: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """The last hidden states, and at every step the previous cell state beside the new one."""
        hidden = cell = steps.new_zeros(sizes[0], self.recur.in_features)
        hiddens, before, after = [], [], []
        for read in self.read(steps).split(sizes):
            before.append(cell[: len(read)])
            write, keep, proposal, show = read.addmm(hidden[: len(read)], self.recur.weight.T).chunk(4, 1)
            cell = keep.sigmoid() * before[-1] + write.sigmoid() * proposal.tanh()
            hidden = show.sigmoid() * cell.tanh()
            after.append(cell)
            hiddens.append(hidden)
        return _last(hiddens), torch.cat([torch.cat(before), torch.cat(after)], 1)


class Gate(nn.Module):
    """f3 or f4. Its first layer is in two parts, since the part that reads a needs no loop over time."""

    def __init__(self, attended: int, memory: int, hidden: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.from_attended = nn.Linear(attended, hidden)
        self.from_memory = nn.Linear(memory, hidden, bias=False)
        self.out = nn.Linear(hidden, memory)

    def forward(self, read: Tensor, memory: Tensor) -> Tensor:
        return self.out(F.dropout((read + self.from_memory(memory)).relu(), self.rate, self.training)).sigmoid()


class Memory(nn.Module):
    def __init__(self, cells: int, settings: MfnSettings) -> None:
        super().__init__()
        self.width = settings.size(400)
        self.attention = mlp(cells, settings.size(32), cells, rate=settings.dropout)
        self.proposal = mlp(cells, settings.size(64), self.width)
        self.keep = Gate(cells, self.width, settings.size(256), 0.7)
        self.write = Gate(cells, self.width, settings.size(32), 0.5)

    def forward(self, cells: Tensor, sizes: list[int]) -> Tensor:
        attended = cells * self.attention(cells).softmax(1)
        reads = (self.proposal(attended).tanh(), self.keep.from_attended(attended), self.write.from_attended(attended))
        memory, memories = cells.new_zeros(sizes[0], self.width), []
        for proposal, keep, write in zip(*(read.split(sizes) for read in reads), strict=True):
            memory = memory[: len(proposal)]
            memory = self.keep(keep, memory) * memory + self.write(write, memory) * proposal
            memories.append(memory)
        return _last(memories)


class Mfn(Baseline[MfnSettings]):
    settings_type = MfnSettings

    def __init__(self, shape: Shape, settings: MfnSettings) -> None:
        super().__init__(shape, settings)
        widths = {name: settings.size_for(name, text=256, vision=256, other=32) for name in shape.widths}
        self.lstms = PerModality({name: Cells(shape.widths[name], width) for name, width in widths.items()})
        self.memory = Memory(2 * sum(widths.values()), settings)
        joined = sum(widths.values()) + self.memory.width
        self.rescale = Rescale(joined)
        self.head = mlp(joined, settings.size(128), shape.outputs)

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.memory.parameters()

    def aligned(self, batch: Batch) -> dict[str, PackedSequence]:
        """A sample without text has as many steps as its longest modality."""
        lengths = {name: mask.sum(1) for name, mask in batch.masks.items()}
        longest = torch.stack(list(lengths.values())).amax(0)
        counts = torch.where(lengths[self.lead] > 0, lengths[self.lead], longest).clamp(1, self.settings.steps)
        return {
            name: pack_padded_sequence(
                stretches(mask, counts) @ zeroed(batch.values[name], mask), counts.cpu(), True, enforce_sorted=False
            )
            for name, mask in batch.masks.items()
        }

    def forward(self, batch: Batch) -> Output:
        aligned = self.aligned(batch)
        _, batch_sizes, order, restore = aligned[self.lead]
        assert order is not None
        sizes, hiddens, cells = batch_sizes.tolist(), {}, []
        owners = torch.cat([order[:size] for size in sizes])
        for name, lstm in self.lstms.items():
            (hidden, changes), present = lstm(aligned[name].data, sizes), batch.masks[name].any(1)
            hiddens[name] = zeroed(hidden[restore], present)
            cells.append(zeroed(changes, present[owners]))
        fused = self.rescale(torch.cat([*hiddens.values(), self.memory(torch.cat(cells, 1), sizes)[restore]], 1))
        return Output(self.head(fused), fused, hiddens)
