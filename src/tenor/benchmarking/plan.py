"""A benchmark plan: a grid of data, methods, conditions and seeds, read from TOML."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from tenor.adapters import find_adapter
from tenor.data.missing import Missing
from tenor.evaluation.metrics import TITLES
from tenor.methods import find_method
from tenor.nn.network import Task
from tenor.settings import Count, Settings, Share
from tenor.system.errors import TenorError
from tenor.training.tuning import TuningSettings, split_settings

# Not a metric of predictions: how much lower the MAE of CASP's chosen pseudo-labels is than the source model's.
PSEUDO_LABEL_GAIN = "pseudo_label_gain"
# F1 weighted by the predicted classes' sizes, as CASP's released code has it.
SWAPPED_F1 = "swapped_f1"
METRIC_TITLES = {name: title for name, title in TITLES.items() if "coverage" not in name}
METRIC_TITLES |= {PSEUDO_LABEL_GAIN: "Pseudo-labels' MAE decline, %", SWAPPED_F1: "F1, arguments swapped"}


def path_for(pattern: str, source: str, target: str) -> str:
    return pattern.replace("{source}", source).replace("{target}", target)


class Data(Settings):
    input: str
    feature: dict[str, str] = Field(default_factory=dict)
    features: str = "default"
    text_encoder: str | None = None
    label_range: tuple[float, float] | None = None
    without: list[str] = Field(default_factory=list)
    # A part of the input, taken before any feature is extracted.
    where: dict[str, list[str]] = Field(default_factory=dict)  # a column, and the values to keep
    at_most: dict[Literal["train", "valid", "test"], Count] = Field(default_factory=dict)
    # Alterations, for controls. They are seeded and the same for every method.
    train_samples: Count | None = None
    negative_share: Share | None = None  # resample each split to this share of negative labels
    positive_share: Share | None = None
    noise: str | None = None  # replace this modality by noise with its mean and spread
    rescale: str | None = None  # multiply this modality by 3
    offset: str | None = None  # add 2 standard deviations to it


class Entry(Settings):
    """A row of the tables: a way to train, and optionally a way to adapt. Or another toolkit's predictions."""

    name: str
    method: str = "experts"
    settings: dict[str, Any] = Field(default_factory=dict)
    tune_text: str | None = None
    missing: str | None = None  # from the training data
    adapter: str | None = None
    adapter_settings: dict[str, Any] = Field(default_factory=dict)
    labels: int = 0  # this many of the target's training samples, drawn at random, are labelled
    oracle: bool = False  # each of the adapter's stages ends on its best epoch by the target's validation labels
    baseline: str | None = None  # the row to compare with, in place of the plan's
    predictions: str | None = None  # a path, in which * stands for the runs, and {source} and {target} for the data
    columns: dict[Literal["id", "score", "class", "seed", "condition"], str] = Field(default_factory=dict)
    score_range: tuple[float, float] | None = None  # the labels' by default

    @model_validator(mode="after")
    def _runs_here_or_elsewhere(self) -> Self:
        given, outside = self.model_fields_set - {"name", "baseline"}, {"predictions", "columns", "score_range"}
        if stray := sorted(given - outside if self.predictions else given & outside):
            raise ValueError(f"a row with{'out' * (not self.predictions)} predictions can't have {stray[0]}")
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("score_range needs the most negative score first")
        return self

    @model_validator(mode="after")
    def _oracle_has_epochs(self) -> Self:
        if self.oracle and not (self.adapter and find_adapter(self.adapter).moves):
            raise ValueError("oracle chooses among epochs, so it needs an adapter that trains the network")
        return self

    @property
    def title(self) -> str:
        """Its name wherever a figure is shown."""
        return f"{self.name} (oracle)" if self.oracle else self.name

    def parsed_settings(self) -> tuple[Settings, TuningSettings | None]:
        settings, tuning = split_settings(self.settings, self.tune_text)
        return find_method(self.method).settings_type.parse(settings, self.method), tuning


class Plan(Settings):
    title: str = ""
    data: dict[str, Data]
    methods: list[Entry] = Field(min_length=1)
    shifts: list[tuple[str, str]] = Field(
        default_factory=list
    )  # source and target; by default each data set with itself
    conditions: list[str] = Field(default_factory=lambda: [""], min_length=1)  # what is missing at test time
    seeds: list[int] = Field(default_factory=lambda: [0, 1, 2], min_length=1)
    task: Task | None = None
    split: str = "test"
    metrics: list[str] = Field(default_factory=lambda: ["acc", "mae_3", "corr"], min_length=1)
    baseline: str | None = None  # the first row by default
    assume_same_features: bool = False

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return self.shifts or [(name, name) for name in self.data]

    @property
    def needs_only_means(self) -> bool:
        specs = [*self.conditions, *(entry.missing for entry in self.methods)]
        needs_steps = any(Missing.parse(spec).step_rate for spec in specs)
        return not needs_steps and all(find_method(entry.method).pooled for entry in self.methods)

    def baseline_of(self, entry: Entry) -> str:
        return entry.baseline or self.baseline or self.methods[0].name

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        names = [entry.name for entry in self.methods]
        if len(set(names)) < len(names) or len(set(self.seeds)) < len(self.seeds) or min(self.seeds) < 0:
            raise ValueError("methods' names and seeds must each be distinct, and seeds zero or more")
        for pattern in filter(None, (entry.predictions for entry in self.methods)):
            if len({path_for(pattern, *pair) for pair in self.pairs}) < len(self.pairs):
                raise ValueError(f"{pattern} would serve several data sets. Put {{target}} or {{source}} in its path")
        for used, known in (
            ([name for pair in self.pairs for name in pair], list(self.data)),
            ([self.baseline_of(entry) for entry in self.methods], names),
            (self.metrics, list(METRIC_TITLES)),
        ):
            for name in set(used) - set(known):
                raise ValueError(f"'{name}' is not one of {', '.join(known)}")
        return self


def read_plan(path: Path) -> Plan:
    """Everything is checked now, and not hours into the runs."""
    try:
        plan = Plan(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise TenorError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise TenorError(
            f"{path}: {where}{': ' * bool(where)}{problem['msg'].removeprefix('Value error, ')}."
        ) from None
    for entry in plan.methods:
        entry.parsed_settings()
        if entry.adapter:
            find_adapter(entry.adapter).settings_type.parse(entry.adapter_settings, entry.adapter)
    for spec in (*plan.conditions, *(entry.missing for entry in plan.methods)):
        Missing.parse(spec)
    return plan
