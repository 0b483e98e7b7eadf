"""Supervised training on the optimisation loop: labelled batches, modality dropout, and the choice of an epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from tenor.data.batch import Feed
from tenor.data.missing import drop_modalities
from tenor.nn.losses import task_losses
from tenor.nn.network import Example, Network
from tenor.nn.optimisation import Run, Selection, seeded
from tenor.settings import MethodSettings


@dataclass(frozen=True)
class Labelled:
    feed: Feed
    targets: np.ndarray  # (samples,) on the common scale

    def __len__(self) -> int:
        return len(self.targets)

    def example(self, rows: np.ndarray, dropout: float = 0.0) -> Example:
        full = self.feed[rows]
        target = torch.from_numpy(self.targets[rows]).to(self.feed.device, torch.float32)
        return Example(drop_modalities(full, dropout), full, target)

    def complete(self) -> Labelled:
        """The samples that have every modality, or all samples if none does."""
        whole = self.feed.store.has_all(self.feed.scalings)
        return Labelled(self.feed.select(whole), self.targets[whole]) if whole.any() else self


@dataclass(frozen=True)
class Trainer:
    """Supervised training, as a method's `fit` sees it."""

    train: Labelled
    valid: Labelled
    run: Run
    text_head: np.ndarray | None = None  # that a tuned encoder was tuned under

    @property
    def device(self) -> torch.device:
        return self.train.feed.device

    @property
    def tuned(self) -> list[str]:
        """Modalities whose encoder has seen the training labels, and so looks better there than it is."""
        return [name for name, fingerprint in self.train.feed.store.fingerprints.items() if fingerprint.is_tuned]

    def pretrain(self, stage: str, network: Network, settings: MethodSettings) -> None:
        """Train a teacher on the complete samples, with nothing dropped."""
        complete = replace(self, train=self.train.complete(), valid=self.valid.complete())
        complete.optimise(stage, network, settings.model_copy(update={"modality_dropout": 0.0}))

    def optimise(
        self,
        stage: str,
        network: Network,
        settings: MethodSettings,
        loss: Callable[[Example], Tensor] | None = None,
        parameters: Sequence[nn.Parameter] | None = None,
        refresh: Callable[[], None] | None = None,
        extra_rows: Callable[[], np.ndarray] | None = None,
    ) -> None:
        """Train, and keep the epoch with the lowest validation loss under the same modality dropout.

        `refresh` recomputes buffers from the weights, before and after each epoch. `extra_rows` join each batch.
        """

        def loss_of(rows: np.ndarray) -> Tensor:
            rows = np.concatenate([rows, extra_rows()]) if extra_rows else rows
            return (loss or network.loss)(self.train.example(rows, settings.modality_dropout))

        def refreshed() -> None:
            if refresh:
                with torch.no_grad(), seeded(self.run.seed, "refresh"):
                    refresh()

        self.run.optimise(
            stage,
            network,
            list(network.parameters()) if parameters is None else parameters,
            loss_of,
            len(self.train),
            settings,
            Selection(lambda: self.validation_loss(network, settings.modality_dropout), settings.patience),
            refresh=refreshed,
        )

    def validation_loss(self, network: Network, dropout: float = 0.0) -> float:
        total = 0.0
        with torch.no_grad(), seeded(self.run.seed, "validation"):
            for rows in self.valid.feed.by_length():
                example = self.valid.example(rows, dropout)
                total += float(task_losses(network(example.batch).prediction, example.target).sum())
        return total / len(self.valid)
