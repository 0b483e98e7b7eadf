"""CASP (Guo et al. 2025): contrastive adaptation, then self-training on stable pseudo-labels."""

from functools import partial
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from tenor.adapters.base import Adapted, Adapter, parameters_of, pseudo_targets, self_train
from tenor.adapters.trajectory import note_epoch, return_to_epoch, set_weights, weights_of
from tenor.data.batch import Batch
from tenor.data.missing import erase_steps, survivors
from tenor.data.store import Store
from tenor.nn.losses import contrastive_loss, score_of
from tenor.nn.optimisation import Run
from tenor.nn.transformer import Encoders
from tenor.scoring.scorer import Scorer
from tenor.settings import Count, Positive, Schedule, Share


class ContrastiveSettings(Schedule):
    """All that stage 1 depends on, so that ablations of the rest share its checkpoint."""

    dropped: Count = 1  # n, Table 4
    temperature: Positive = 0.5
    erase: Share = 0.3  # the chance per step, for a sample with one modality
    # The defaults are the paper's, and the authors' released code has the opposite of each.
    all_views: bool = False  # in the loss's denominator
    drop_per_sample: bool = True  # off: a whole batch loses the same modality
    shuffle: bool = True
    final_norm: bool = True  # the layer that ends each encoder is trained too


class CaspSettings(ContrastiveSettings):
    contrastive: bool = True  # off: stage 1 only supplies the pseudo-labels, and its weights are discarded
    self_training: bool = True
    interval: Count = 3  # M, Table 5
    threshold: float = Field(default=95, ge=0, le=100)  # λ, Table 6
    least_stable: bool = False  # the released code keeps these samples
    self_training_layers: Literal["all", "norm"] = "all"  # the released code trains only `norm`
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
    """The most stable (100 - λ)% of the samples."""
    count = max(round(len(stabilities) * (100 - threshold) / 100), at_least)
    return np.argsort(stabilities, kind="stable")[:count]


def reduced_view(batch: Batch, settings: ContrastiveSettings) -> Batch:
    """Section 3.2: the input of random modalities is replaced by zeros, which the network encodes like any input.

    A sample with only one modality loses some of its steps instead.
    """
    presence = batch.presence
    if settings.drop_per_sample:
        kept = survivors(presence, settings.dropped)
    else:
        patterns, pattern_of = presence.unique(dim=0, return_inverse=True)
        kept = survivors(patterns, settings.dropped)[pattern_of]
    reduced, single = batch.zeroing(~kept), presence.sum(1, keepdim=True) == 1
    return erase_steps(reduced, single * settings.erase) if single.any() else reduced


def consistency_loss(scorer: Scorer, batch: Batch, settings: ContrastiveSettings) -> Tensor:
    """Equations 3 to 5."""
    views = scorer.network.embed_views(batch, reduced_view(batch, settings))
    return contrastive_loss(*views, settings.temperature, settings.all_views) if len(batch) > 1 else torch.zeros(())


def _norm_parameters(scorer: Scorer, final_norm: bool) -> list[nn.Parameter]:
    final = {p for module in scorer.network.modules() if isinstance(module, Encoders) for p in module.norm.parameters()}
    return [parameter for parameter in parameters_of(scorer, "norm") if final_norm or parameter not in final]


def contrastive_adaptation(scorer: Scorer, target: Store, settings: CaspSettings, run: Run) -> np.ndarray:
    """Stage 1. Returns equation 6, (checkpoints, samples, outputs): at every Mth epoch, if stage 2 will need it."""
    network, feed, parameters = scorer.network, scorer.feed(target), _norm_parameters(scorer, settings.final_norm)
    record = note_epoch(parameters, 0) | run.optimise(
        "Contrastive adaptation",
        network,
        parameters,
        lambda rows: consistency_loss(scorer, feed[rows], settings),
        len(feed),
        ContrastiveSettings(**settings.model_dump(include=set(ContrastiveSettings.model_fields))),
        observe=partial(note_epoch, parameters),
        order=None if settings.shuffle else np.tile(np.arange(len(feed)), (settings.epochs, 1)),
    )
    kept, snapshots = weights_of(parameters) if settings.contrastive else record["weights 0"], []
    for epoch in range(0, settings.epochs + 1, settings.interval) if settings.self_training else []:
        return_to_epoch(parameters, record, epoch)
        snapshots.append(scorer.outputs(feed.store)["prediction"])
    set_weights(parameters, kept)
    return np.array(snapshots)


def adapt(scorer: Scorer, target: Store, settings: CaspSettings, run: Run) -> Adapted:
    predictions = torch.from_numpy(contrastive_adaptation(scorer, target, settings, run))
    changes = [f"Trained the normalisation layers for {settings.epochs} epochs of contrastive adaptation."]
    changes = changes if settings.contrastive else []
    if not settings.self_training:
        return Adapted(scorer, changes)

    stabilities = stability(score_of(predictions).numpy())
    averaged = predictions if scorer.network.shape.outputs == 1 else predictions.softmax(2)
    targets = pseudo_targets(pseudo_labels(averaged.numpy()))
    chosen = most_stable(
        -stabilities if settings.least_stable else stabilities, settings.threshold, settings.batch_size
    )
    second = {"epochs": settings.self_training_epochs, "learning_rate": settings.self_training_rate}
    feed, role = scorer.feed(target).select(chosen), settings.self_training_layers
    self_train(scorer, feed, targets[chosen], role, settings.model_copy(update=second), run)
    changes.append(
        f"Trained the {'whole network' if role == 'all' else 'normalisation layers'} on the pseudo-labels of the "
        f"{len(chosen):,} {'least' if settings.least_stable else 'most'} stable samples."
    )
    details = {"stability": stabilities, "pseudo_label": targets, "selected": np.isin(np.arange(len(target)), chosen)}
    return Adapted(scorer, changes, details=details)


CASP = Adapter(CaspSettings, adapt, moves="all")
