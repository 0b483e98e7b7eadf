"""Typed, validated settings, shared by methods and adapters."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tenor.system.errors import TenorError

Count = Annotated[int, Field(ge=1, le=100_000)]
Size = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=48)]
Share = Annotated[float, Field(ge=0, lt=1)]
Chance = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None, owner: str) -> Self:
        """Values may be text, as `--set KEY=VALUE` gives them."""
        try:
            return cls(**{key.replace("-", "_"): value for key, value in (given or {}).items()})
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"])) or None
            if problem["type"] == "missing":
                message = f"{owner} needs '{key}'."
            elif problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
                message = f"{owner} has no setting '{key}'. Its settings are: {', '.join(cls.model_fields)}."
            elif key is None:
                message = f"{owner}: {problem['msg'].removeprefix('Value error, ')}."
            else:
                message = f"{owner}: {key}={problem['input']} won't do. {problem['msg']}."
            raise TenorError(message) from None


class Optimisation(Settings):
    """AdamW with clipping. The defaults are CASP's (section 4.3)."""

    epochs: Count = 15
    batch_size: Count = 24
    learning_rate: Positive = 1e-3
    weight_decay: Weight = 0.01
    clip: Positive = 0.8

    def rate(self, epoch: float) -> float:
        return self.learning_rate


class Schedule(Optimisation):
    """With CASP's step decay."""

    decay_every: Count = 10
    decay: Positive = 0.1

    def rate(self, epoch: float) -> float:
        return self.learning_rate * self.decay ** (epoch // self.decay_every)


class MethodSettings(Schedule):
    # The chance that a training sample loses one or two modalities, redrawn at each visit.
    modality_dropout: Chance = 0.0
    dropout: Share = 0.1
    # Stop after this many epochs without a better validation loss.
    patience: Count = 3
