"""What to tune, from where and how."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field

from tenor.data.fingerprint import Fingerprint
from tenor.extractors.recipes import named_encoder
from tenor.extractors.text import encoder as text
from tenor.scoring import model_file
from tenor.scoring.scorer import Scorer
from tenor.settings import Chance, Count, Depth, Optimisation, Positive, Share, Size
from tenor.system.errors import TenorError
from tenor.system.files import model_path
from tenor.system.wording import option
from tenor.training.distillation import Teacher

_PREFIX = "tune."
_WARM_UP = 0.06
_OF_THE_ENCODER = {"layers", "kept_layers", "rank", "bits"}


class TuningSettings(Optimisation):
    layers: Depth = 8  # from the top
    kept_layers: Depth | None = None  # from the bottom; the encoder is cut off above them
    rank: Size = 16
    bits: Annotated[Literal[8, 32], BeforeValidator(int)] = 8
    dropout: Share = 0.1
    balance: Chance = 0.5  # 0 learns each corpus's shares of the classes, and 1 learns as if they were equal
    lexicon: Chance = 0.0  # the share of a lexicon's evidence that is added to the encoder's
    epochs: Annotated[int, Field(ge=0, le=1000)] = 0  # 0 is more for few samples and fewer for many
    batch_size: Count = 16
    learning_rate: Positive = 1e-3
    clip: Positive = 1.0

    def rate(self, epoch: float) -> float:
        done = epoch / self.epochs
        return self.learning_rate * min((done + 0.01) / _WARM_UP, (1 - done) / (1 - _WARM_UP), 1)


def without_tuning(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if not key.startswith(_PREFIX)}


def split_settings(
    given: Mapping[str, Any] | None, tune_text: str | None, text_encoder: str | None = None
) -> tuple[dict[str, Any], TuningSettings | None]:
    """The method's settings, and the tuning's if there is any."""
    ours = {key.removeprefix(_PREFIX): value for key, value in (given or {}).items() if key.startswith(_PREFIX)}
    if ours and not tune_text:
        raise TenorError(f"The setting {_PREFIX}{next(iter(ours))} needs {option('tune_text', 'NAME')}.")
    if tune_text and text_encoder not in (None, tune_text):
        raise TenorError(f"{option('tune_text')} names the text encoder already. Leave out {option('text_encoder')}.")
    return without_tuning(given or {}), TuningSettings.parse(ours, option("tune_text")) if tune_text else None


@dataclass(frozen=True)
class Tuning:
    settings: TuningSettings
    encoder: Fingerprint  # until it is tuned, its features are the tokens' ids
    start: Scorer | None = None  # a tuned model to go on from
    teacher: Teacher | None = None

    @classmethod
    def of(cls, start: str | Scorer, settings: TuningSettings, pooled: bool) -> Tuning:
        """From a pretrained encoder or a tuned model. For a method that reads one step, it learns to pool."""
        if settings.lexicon and not pooled:
            raise TenorError(f"The setting {_PREFIX}lexicon is for methods that read one step, such as experts.")
        if isinstance(start, str) and not model_path(start).is_file():
            whole = named_encoder(start)
            return cls(settings, text.untuned(whole, settings.layers, settings.kept_layers, settings.bits, pooled))
        model = model_file.load(model_path(start), torch.device("cpu")) if isinstance(start, str) else start
        if not model.text_updates:
            raise TenorError(f"{option('tune_text')} takes a text encoder's name, or a model whose encoder was tuned.")
        if fixed := sorted(settings.model_fields_set & _OF_THE_ENCODER):
            raise TenorError(f"The model that tuning starts from has settled {_PREFIX}{fixed[0]}. Leave it out.")
        return cls(settings, text.without_updates(model.fingerprints["text"]), model)
