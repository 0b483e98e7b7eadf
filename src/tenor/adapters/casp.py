"""CASP (Guo et al. 2025): contrastive adaptation, then self-training on stable pseudo-labels."""

import copy
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from tenor.adapters.base import Adapted, Adapter, parameters_of, pseudo_targets, self_train
from tenor.data.batch import Batch
from tenor.data.missing import erase_steps, survivors
from tenor.data.store import Store
from tenor.nn.losses import contrastive_loss
from tenor.nn.optimisation import Record, Run
from tenor.scoring.scorer import Scorer
from tenor.settings import Count, Positive, Schedule, Share


class ContrastiveSettings(Schedule):
    dropped: Count = 1  # n, Table 4
    interval: Count = 3  # M, Table 5
    temperature: Positive = 0.5
    all_views: bool = False
    erase: Share = 0.3  # the chance per step, for a sample with one modality


class CaspSettings(ContrastiveSettings):
    contrastive: bool = True  # off: stage 1 only supplies the pseudo-labels, and its weights are discarded
    self_training: bool = True
    threshold: float = Field(default=95, ge=0, le=100)  # λ, Table 6
    self_training_epochs: Count = 5
    self_training_rate: Positive = 5e-4

    @model_validator(mode="after")
    def _has_two_checkpoints(self) -> Self:
        if self.self_training and self.interval > self.epochs:
            raise ValueError(f"interval ({self.interval}) can't exceed epochs ({self.epochs})")
        return self


def stability(snapshots: np.ndarray) -> np.ndarray:
    """Equation 7, on (checkpoints, samples) scores. Lower is more stable."""
    return np.abs(np.diff(snapshots, axis=0)).mean(0)


def pseudo_labels(snapshots: np.ndarray) -> np.ndarray:
    """Equation 8."""
    return snapshots.mean(0)


def most_stable(stabilities: np.ndarray, threshold: float, at_least: int) -> np.ndarray:
    """The most stable (100 - λ)% of the samples. The authors' code takes the least stable; the paper doesn't."""
    count = max(round(len(stabilities) * (100 - threshold) / 100), at_least)
    return np.argsort(stabilities, kind="stable")[:count]


def reduced_view(batch: Batch, settings: CaspSettings) -> Batch:
    """Drop modalities at random. A sample with only one loses some of its steps instead."""
    presence = batch.presence
    reduced = batch.keeping(survivors(presence, settings.dropped))
    single = presence.sum(1, keepdim=True) == 1
    return erase_steps(reduced, single * settings.erase) if single.any() else reduced


def consistency_loss(scorer: Scorer, batch: Batch, settings: CaspSettings) -> Tensor:
    views = scorer.network.embed_views(batch, reduced_view(batch, settings))
    return contrastive_loss(*views, settings.temperature, settings.all_views) if len(batch) > 1 else torch.zeros(())


def adapt(scorer: Scorer, target: Store, settings: CaspSettings, run: Run) -> Adapted:
    network, feed = scorer.network, scorer.feed(target)
    source_weights = copy.deepcopy(network.state_dict())

    def snapshot(epoch: int) -> Record:
        if epoch % settings.interval:
            return {}
        outputs = scorer.outputs(feed.store)
        chances = (
            outputs["prediction"]
            if network.shape.outputs == 1
            else torch.from_numpy(outputs["prediction"]).softmax(1).numpy()
        )
        return {f"scores {epoch}": outputs["score"], f"predictions {epoch}": chances}

    record = snapshot(0) | run.optimise(
        "Contrastive adaptation",
        network,
        parameters_of(scorer, "norm"),
        lambda rows: consistency_loss(scorer, feed[rows], settings),
        len(feed),
        # Only what this stage depends on, so that ablations of the second can share its checkpoint.
        ContrastiveSettings(**settings.model_dump(include=set(ContrastiveSettings.model_fields))),
        observe=snapshot,
    )
    changes = [f"Trained the normalisation layers for {settings.epochs} epochs of contrastive adaptation."]
    if not settings.contrastive:
        network.load_state_dict(source_weights)
        changes = []
    if not settings.self_training:
        return Adapted(scorer, changes)

    epochs = range(0, settings.epochs + 1, settings.interval)
    stabilities = stability(np.stack([record[f"scores {epoch}"] for epoch in epochs]))
    targets = pseudo_targets(pseudo_labels(np.stack([record[f"predictions {epoch}"] for epoch in epochs])))
    stable = most_stable(stabilities, settings.threshold, settings.batch_size)
    second = {"epochs": settings.self_training_epochs, "learning_rate": settings.self_training_rate}
    self_train(scorer, feed.select(stable), targets[stable], "all", settings.model_copy(update=second), run)
    changes.append(f"Trained the whole network on the pseudo-labels of the {len(stable):,} most stable samples.")
    details = {"stability": stabilities, "pseudo_label": targets, "selected": np.isin(np.arange(len(feed)), stable)}
    return Adapted(scorer, changes, details=details)


CASP = Adapter(CaspSettings, adapt, moves="all")
