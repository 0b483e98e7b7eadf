"""The one optimisation loop, which methods and adapters both use."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tenor.data import container
from tenor.data.fingerprint import digest
from tenor.settings import Optimisation
from tenor.system.errors import TenorError
from tenor.system.files import cache_folder
from tenor.system.progress import log, progress
from tenor.system.wording import option

Record = dict[str, np.ndarray]
Measures = dict[str, float]


class Optimiser:
    """Clipped AdamW on one flat vector. These networks have hundreds of tiny tensors, whose updates
    one by one would cost a third of the step."""

    def __init__(self, parameters: Sequence[nn.Parameter], schedule: Optimisation) -> None:
        self.parameters, self.schedule = list(parameters), schedule
        weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(weights, self.parameters)
        self._zeros = [torch.zeros_like(parameter).view(-1) for parameter in self.parameters]
        self.state = {
            "weights": weights,
            "momentum": torch.zeros_like(weights),
            "variance": torch.zeros_like(weights),
            "steps": weights.new_zeros(()),
        }

    def step(self, loss: Tensor, epoch: float = 0) -> None:
        if not loss.requires_grad:
            return
        schedule = self.schedule
        parts = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        gradient = torch.cat([z if g is None else g.reshape(-1) for g, z in zip(parts, self._zeros, strict=True)])
        gradient *= (schedule.clip / (gradient.dot(gradient).sqrt() + 1e-6)).clamp(max=1)
        weights, momentum, variance, steps = ([tensor] for tensor in self.state.values())
        adamw(
            weights, [gradient], momentum, variance, [], steps, fused=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.999, eps=1e-8, lr=schedule.rate(epoch), weight_decay=schedule.weight_decay,
        )  # fmt: skip


@contextmanager
def only_training(network: nn.Module, parameters: Sequence[nn.Parameter]) -> Iterator[None]:
    """Freeze everything else, which also spares the backward pass those gradients."""
    before = {parameter: parameter.requires_grad for parameter in network.parameters()}
    network.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
    try:
        yield
    finally:
        for parameter, flag in before.items():
            parameter.requires_grad_(flag)


@contextmanager
def seeded(*seed: object) -> Iterator[None]:
    """Seed PyTorch for a block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(int(digest(*seed)[:15], 16))
        yield


@dataclass(frozen=True)
class Selection:
    """Keep the epoch with the lowest validation loss, and stop after `patience` epochs without a lower one."""

    loss: Callable[[], float]
    patience: int

    def exhausted(self, losses: np.ndarray) -> bool:
        return len(losses) > 0 and len(losses) - 1 - int(losses.argmin()) >= self.patience


class Watcher(Protocol):
    """It follows a run, and has no say in it."""

    @property
    def validate(self) -> Callable[[nn.Module], Measures]: ...

    def report(self, stage: str, epoch: int, epochs: int, measures: Measures) -> None: ...


@dataclass
class Run:
    """One seeded run of one or more stages. With a `folder`, every epoch is saved, and a rerun resumes."""

    seed: int
    folder: Path | None = None
    identity: str = ""  # the data and settings that all stages depend on
    checkpoints: dict[str, Path] = field(default_factory=dict)  # by stage
    watcher: Watcher | None = None

    def optimise(
        self,
        stage: str,
        network: nn.Module,
        parameters: Sequence[nn.Parameter],
        loss_of: Callable[[np.ndarray], Tensor],
        samples: int,
        schedule: Optimisation,
        selection: Selection | None = None,
        observe: Callable[[int], Record] | None = None,
        refresh: Callable[[], None] = lambda: None,
        order: np.ndarray | None = None,
    ) -> Record:
        """Minimise `loss_of(rows)`, and leave the network in evaluation mode.

        Without a `selection`, the last epoch is kept. `observe(epoch)` runs after each epoch.
        What it returns is gathered in the result, beside `loss` and `validation`.
        `order` is (epochs, samples): the rows of each epoch, where that isn't all of them at random.
        """
        optimiser = Optimiser(parameters, schedule)
        state = {**optimiser.state, "best": optimiser.state["weights"].clone()}
        path = self._checkpoint(stage, network, schedule)
        record, measured = _restore(path, state) or ({"loss": np.zeros(0), "validation": np.zeros(0)}, [])
        batches, done = -(-samples // schedule.batch_size), len(record["loss"])
        if 0 < done < schedule.epochs and not (selection and selection.exhausted(record["validation"])):
            log.info("%s: resuming after epoch %d of %d.", stage, done, schedule.epochs)
        for number, measures in enumerate(measured, 1):
            self._report(stage, number, schedule, measures)
        network.eval()
        refresh()
        with only_training(network, parameters), progress(None, stage, (schedule.epochs - done) * batches) as bar:
            for epoch in range(done, schedule.epochs):
                if selection and selection.exhausted(record["validation"]):
                    break
                network.train()
                total = torch.zeros(())
                # Seeding each epoch makes a resumed run equal to an unbroken one.
                with seeded(self.seed, stage, epoch):
                    visits = torch.randperm(samples).numpy() if order is None else order[epoch]
                    for step, rows in enumerate(np.array_split(visits, batches)):
                        loss = loss_of(rows)
                        optimiser.step(loss, epoch + step / batches)
                        total = total + loss.detach()
                        bar.update()
                    if not state["weights"].isfinite().all():
                        raise TenorError(f"{stage} diverged in epoch {epoch + 1}. Lower the learning_rate setting.")
                    network.eval()
                    refresh()
                    record["loss"] = np.append(record["loss"], float(total) / batches)
                    record |= observe(epoch + 1) if observe else {}
                    if selection:
                        record["validation"] = np.append(record["validation"], selection.loss())
                if not selection or record["validation"].argmin() == epoch:
                    state["best"].copy_(state["weights"])
                measured.append(self._measures(network, record))
                _save(path, state, record, measured)
                if self.watcher and not bar.disable and bar.last_print_t > bar.start_t:
                    bar.clear()  # or the report would be written into it
                self._report(stage, epoch + 1, schedule, measured[-1])
        state["weights"].copy_(state["best"])
        refresh()
        return record

    def _measures(self, network: nn.Module, record: Record) -> Measures:
        measures = {"loss": float(record["loss"][-1])}
        measures |= {"valid_loss": float(record["validation"][-1])} if len(record["validation"]) else {}
        with torch.no_grad(), seeded(self.seed, "watcher"):
            return measures | (self.watcher.validate(network) if self.watcher else {})

    def _report(self, stage: str, epoch: int, schedule: Optimisation, measures: Measures) -> None:
        if self.watcher:
            with seeded(self.seed, "watcher"):
                self.watcher.report(stage, epoch, schedule.epochs, measures)

    def _checkpoint(self, stage: str, network: nn.Module, schedule: Optimisation) -> Path | None:
        if self.folder is None:
            return None
        start = [zlib.crc32(tensor.cpu().numpy().tobytes()) for tensor in network.state_dict().values()]
        key = digest(self.identity, self.seed, stage, start, schedule.model_dump(), bool(self.watcher))
        self.checkpoints[stage] = self.folder / key
        return self.checkpoints[stage]


@contextmanager
def resumable_run(seed: int) -> Iterator[Run]:
    """A run whose checkpoints lie in the cache until it has succeeded."""
    if seed < 0:
        raise TenorError(f"{option('seed')} must be zero or more, not {seed}.")
    run = Run(seed, cache_folder("checkpoints"))
    yield run
    for path in run.checkpoints.values():
        path.unlink(missing_ok=True)


def _save(path: Path | None, state: dict[str, Tensor], record: Record, measured: list[Measures]) -> None:
    if path is not None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        container.write(path, "checkpoint", {"record": list(record), "measured": measured}, arrays | record)


def _restore(path: Path | None, state: dict[str, Tensor]) -> tuple[Record, list[Measures]] | None:
    if path is None or not path.exists():
        return None
    contents = container.read(path, "checkpoint")
    for name, tensor in state.items():
        tensor.copy_(torch.tensor(contents.arrays[name]))
    return {name: contents.arrays[name].copy() for name in contents.header["record"]}, contents.header["measured"]
