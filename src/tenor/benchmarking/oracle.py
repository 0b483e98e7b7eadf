"""Choosing an adapter's epochs on the target's labels, as CASP's released code does.

That is no test-time adaptation, so it exists only here, and the tables mark it. The adapter still gets no label: it
asks its run to optimise a stage, and the run decides which epoch that stage ends on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from tenor.adapters.trajectory import note_epoch, return_to_epoch
from tenor.data.store import Store
from tenor.nn.optimisation import Record, Run
from tenor.scoring.scorer import Scorer

Merit = Callable[[Any], float]  # of a network


def accuracy_on(labelled: Store, source: Scorer) -> Merit:
    """ACC: the share of scores on the label's side of zero."""
    positive = labelled.common_labels() > 0
    return lambda network: float(((replace(source, network=network).outputs(labelled)["score"] > 0) == positive).mean())


@dataclass
class AdaptationRun(Run):
    """Every epoch's weights are checkpointed, so that rows with and without an oracle train a stage once."""

    oracle: Merit | None = None

    def optimise(
        self, stage: str, network: nn.Module, parameters: Sequence[nn.Parameter], *arguments: Any, **options: Any
    ) -> Record:
        observe = options.get("observe")
        options["observe"] = lambda epoch: (observe(epoch) if observe else {}) | note_epoch(parameters, epoch)
        record = super().optimise(stage, network, parameters, *arguments, **options)
        if oracle := self.oracle:
            return_to = partial(return_to_epoch, parameters, record)

            def merit(epoch: int) -> float:
                return_to(epoch)
                return oracle(network)

            return_to(max(range(1, len(record["loss"]) + 1), key=merit))
        return record
