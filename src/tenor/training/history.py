"""Each epoch's loss and validation metrics: shown, passed to the user's callback, and kept for the model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from torch import nn

from tenor.nn.optimisation import Measures
from tenor.system.progress import log

Callback = Callable[[dict[str, Any]], object]
Stage = dict[str, Any]  # `stage`, `kept_epoch`, and a list of each measure

_LINES_PER_STAGE = 10  # unless an epoch is chosen, when each is worth seeing


@dataclass
class History:
    callback: Callback | None = None
    # Given the module that a stage trains. It is set anew as training moves from the encoder to the method.
    validate: Callable[[nn.Module], Measures] = lambda module: {}
    _stages: list[tuple[str, list[Measures]]] = field(default_factory=list)

    def report(self, stage: str, epoch: int, epochs: int, measures: Measures) -> None:
        if epoch == 1:
            self._stages.append((stage, []))
        self._stages[-1][1].append(measures)
        if "valid_loss" in measures or epoch % math.ceil(epochs / _LINES_PER_STAGE) == 0 or epoch == epochs:
            shown = "  ".join(f"{name} {value:.3f}" for name, value in measures.items())
            log.info("%s, epoch %d of %d:  %s", stage, epoch, epochs, shown)
        if self.callback:
            self.callback({"stage": stage, "epoch": epoch, **measures})

    def to_json(self) -> list[Stage]:
        def stage(name: str, epochs: list[Measures]) -> Stage:
            columns = {key: [epoch[key] for epoch in epochs] for key in epochs[0]}
            kept = int(np.argmin(columns["valid_loss"])) + 1 if "valid_loss" in columns else len(epochs)
            rounded = {
                key: [round(value, 5) if math.isfinite(value) else None for value in values]
                for key, values in columns.items()
            }
            return {"stage": name, "kept_epoch": kept, **rounded}

        return [stage(*each) for each in self._stages]


def history_table(stages: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """A row per epoch, from `History.to_json`."""
    tables = [pl.DataFrame(schema={"stage": pl.String, "epoch": pl.Int64, "kept": pl.Boolean, "loss": pl.Float64})]
    for stage in stages:
        measures = {key: pl.Series(v, dtype=pl.Float64) for key, v in stage.items() if isinstance(v, list)}
        epochs = np.arange(len(stage["loss"]), dtype=np.int64) + 1
        named = {"stage": stage["stage"], "epoch": epochs, "kept": epochs == stage["kept_epoch"]}
        tables.append(pl.DataFrame(named | measures))
    return pl.concat(tables, how="diagonal")
