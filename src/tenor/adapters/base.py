"""What an adapter is, and the steps that several share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenor.data.batch import Feed
from tenor.data.store import Store
from tenor.errors import TenorError
from tenor.nn.losses import task_loss
from tenor.nn.network import Group
from tenor.scorer import Scorer
from tenor.settings import Schedule, Settings
from tenor.training import Labelled, Run


@dataclass(frozen=True)
class Adapted:
    scorer: Scorer
    changes: list[str]  # what was done, in sentences for the report
    kept_source: str | None = None  # why nothing was changed
    details: dict[str, np.ndarray] = field(default_factory=dict)  # per sample, for research


@dataclass(frozen=True)
class Adapter:
    """`adapt` gets a copy of the source model, which it may train, and target data without labels."""

    settings_type: type[Settings]
    adapt: Callable[[Scorer, Store, Any, Run], Adapted]
    moves: Group | None  # the only parameters of the network that may change
    learns_modalities: bool = False  # it is also shown modalities that the model doesn't read
    guards_itself: bool = False  # it discards a collapse, and knows that a repair is meant to move scores far


def parameters_of(scorer: Scorer, group: Group) -> list[Any]:
    parameters = scorer.network.parameter_group(group)
    if not parameters:
        raise TenorError(f"This adapter trains {group} layers, and {scorer.method} has none. Try --method auto.")
    return parameters


def pseudo_targets(predictions: np.ndarray) -> np.ndarray:
    """(samples, outputs) scores or class chances, as training targets."""
    return predictions[:, 0] if predictions.shape[1] == 1 else predictions.argmax(1) - 1.0


def self_train(scorer: Scorer, feed: Feed, targets: np.ndarray, group: Group, schedule: Schedule, run: Run) -> None:
    """Fit pseudo-labels with the task's loss alone, whatever else the method trains with."""
    network, data = scorer.network, Labelled(feed, targets)

    def loss(rows: np.ndarray) -> Any:
        example = data.example(rows)
        return task_loss(network(example.batch).prediction, example.target)

    run.optimise(f"Self-training ({group})", network, parameters_of(scorer, group), loss, len(data), schedule)
