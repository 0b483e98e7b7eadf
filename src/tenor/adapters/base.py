"""What an adapter is, and the steps that several share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenor.data.batch import Feed
from tenor.data.store import Store
from tenor.nn.losses import task_loss
from tenor.nn.network import Role
from tenor.nn.optimisation import Run
from tenor.nn.trainer import Labelled
from tenor.scoring.scorer import Scorer
from tenor.settings import Schedule, Settings
from tenor.system.errors import TenorError
from tenor.system.wording import option


@dataclass(frozen=True)
class HeldOut:
    """How a model does on a few labels, each held out in turn from what it learned."""

    labels: int
    measure: str
    before: float
    after: float


@dataclass(frozen=True)
class Adapted:
    scorer: Scorer
    changes: list[str]  # what was done, in sentences for the report
    kept_source: str | None = None  # why nothing was changed
    details: dict[str, np.ndarray] = field(default_factory=dict)  # per sample, for research
    held_out: HeldOut | None = None


@dataclass(frozen=True)
class Adapter:
    """`adapt` gets a copy of the source model, which it may train, and target data without labels."""

    settings_type: type[Settings]
    adapt: Callable[[Scorer, Store, Any, Run], Adapted]
    moves: Role | None  # the only parameters of the network that may change
    learns_modalities: bool = False  # it is also shown modalities that the model doesn't read
    repairs: bool = False  # a repair is meant to move scores far, so that is not taken for a collapse


def parameters_of(scorer: Scorer, role: Role) -> list[Any]:
    parameters = scorer.network.parameters_with_role(role)
    if not parameters:
        raise TenorError(
            f"{scorer.method_name} has no {role} layers for this to train. Try {option('method', 'auto')}."
        )
    return parameters


def pseudo_targets(predictions: np.ndarray) -> np.ndarray:
    """(samples, outputs) scores or class chances, as training targets."""
    return predictions[:, 0] if predictions.shape[1] == 1 else predictions.argmax(1) - 1.0


def self_train(scorer: Scorer, feed: Feed, targets: np.ndarray, role: Role, schedule: Schedule, run: Run) -> None:
    """Fit pseudo-labels with the task's loss alone, whatever else the method trains with."""
    network, data = scorer.network, Labelled(feed, targets)

    def loss(rows: np.ndarray) -> Any:
        example = data.example(rows)
        return task_loss(network(example.batch).prediction, example.target)

    run.optimise(f"Self-training ({role})", network, parameters_of(scorer, role), loss, len(data), schedule)
