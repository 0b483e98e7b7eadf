"""Tuning a text encoder on labels: low-rank updates to its top layers, under a linear head with the hurdle's loss.

The store's text features are the tokens' ids. Any method then trains on the tuned encoder's features, as it would on
a frozen one's. The learning rate falls to zero and the last step is kept, so no validation sample is used up here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.extractors.recipes import named_encoder
from tenor.extractors.text import encoder as text
from tenor.extractors.text.backbone import Updates, Windows
from tenor.nn import hurdle
from tenor.nn.dropout import dropout
from tenor.nn.optimisation import Run, seeded
from tenor.nn.supervision import targets_of, visits_of
from tenor.scoring.scorer import Scorer
from tenor.settings import Chance, Count, Depth, Optimisation, Positive, Share, Size
from tenor.system.errors import TenorError
from tenor.system.wording import option
from tenor.training.distillation import taught

# A batch is a few bundles of texts of like length: attention then needs few calls, and batches still mix.
_BUNDLE = 4
_BUNDLES_PER_CHECKPOINT = 1000
_PREFIX = "tune."
_WARM_UP = 0.06
_PROBED_TEXTS = 1200
_HEAD_PACE = 0.2  # the standard deviation of the head's inputs, which slows its learning beside the updates'
_MOST_FROZEN_VALUES = 1 << 28  # kept from one epoch to the next


class TuningSettings(Optimisation):
    layers: Depth = 8  # from the top
    kept_layers: Depth | None = None  # from the bottom; the encoder is cut off above them
    rank: Size = 16
    bits: Annotated[Literal[8, 32], BeforeValidator(int)] = 8
    dropout: Share = 0.1
    balance: Chance = 0.5  # 0 learns each corpus's shares of the classes, and 1 learns as if they were equal
    epochs: Annotated[int, Field(ge=0, le=1000)] = 0  # 0 is more for few samples and fewer for many
    batch_size: Count = 16
    learning_rate: Positive = 1e-3
    clip: Positive = 1.0

    def rate(self, epoch: float) -> float:
        done = epoch / self.epochs
        return self.learning_rate * min((done + 0.01) / _WARM_UP, (1 - done) / (1 - _WARM_UP), 1)


def split_settings(
    given: Mapping[str, Any] | None, tune_text: str | None, text_encoder: str | None = None
) -> tuple[dict[str, Any], TuningSettings | None]:
    """The method's settings, and the tuning's if there is any."""
    ours = {key.removeprefix(_PREFIX): value for key, value in (given or {}).items() if key.startswith(_PREFIX)}
    if ours and not tune_text:
        raise TenorError(f"The setting {_PREFIX}{next(iter(ours))} needs {option('tune_text', 'NAME')}.")
    if tune_text and text_encoder not in (None, tune_text):
        raise TenorError(f"{option('tune_text')} names the text encoder already. Leave out {option('text_encoder')}.")
    others = {key: value for key, value in (given or {}).items() if not key.startswith(_PREFIX)}
    return others, TuningSettings.parse(ours, option("tune_text")) if tune_text else None


def encoder_to_tune(name: str, settings: TuningSettings, pooled: bool) -> Fingerprint:
    """The extractor whose features `tune` starts from. For a method that reads one step, it learns to pool."""
    return text.untuned(named_encoder(name), settings.layers, settings.kept_layers, settings.bits, pooled)


@dataclass(frozen=True)
class Tuned:
    updates: Updates
    head: np.ndarray  # (4, width + 1): from a text's features, and a one, to the hurdle's evidence


class _Tuner(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, encoder: text.TextEncoder, settings: TuningSettings, texts: list[Windows], pools: bool) -> None:
        super().__init__()
        self.encoder, self.settings, self.texts, self.pools = encoder, settings, texts, pools
        shapes = encoder.backbone.linear_shapes(encoder.depth)
        if not shapes:
            raise TenorError("This encoder has no numbered linear layers to tune. Try one of the BERT family.")
        self.index = {name: index for index, name in enumerate(shapes)}
        self.downs = nn.ParameterList(torch.randn(settings.rank, n) / (3 * n) ** 0.5 for _, n in shapes.values())
        self.ups = nn.ParameterList(torch.zeros(n, settings.rank) for n, _ in shapes.values())
        width, _ = list(shapes.values())[-1]  # the last layer writes the states
        self.pooling = nn.Parameter(torch.zeros(width + 1))
        self.head = nn.Linear(width, 4)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self._frozen: dict[int, Tensor] = {}
        self._keeps_frozen = width * sum(len(window) for windows in texts for window in windows) < _MOST_FROZEN_VALUES

    def _update(self, name: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        index = self.index[name]
        outputs = outputs.addmm_(inputs @ self.downs[index].T, self.ups[index].T)
        return dropout(outputs, self.settings.dropout, self.training and outputs.shape[1] == len(self.centre))

    @torch.no_grad()
    def _frozen_states(self, rows: list[int]) -> Tensor:
        states = self._frozen if self._keeps_frozen else {}
        if new := [row for row in dict.fromkeys(rows) if row not in states]:
            lower = self.encoder.backbone.lower([w for row in new for w in self.texts[row]], self.encoder.depth)
            states.update(zip(new, lower.split(self._sizes(new)), strict=True))
        return torch.cat([states[row] for row in rows])

    def _sizes(self, rows: list[int]) -> list[int]:
        return [sum(map(len, self.texts[row])) for row in rows]

    def features(self, rows: list[int]) -> Tensor:
        lengths = [len(window) for row in rows for window in self.texts[row]]
        states = self.encoder.backbone.upper(self._frozen_states(rows), lengths, self.encoder.depth, self._update)
        parts = states.split(self._sizes(rows))
        return torch.stack([text.attention_pool(part, self.pooling) if self.pools else part.mean(0) for part in parts])

    def forward(self, rows: list[int]) -> Tensor:
        standardised = (self.features(rows) - self.centre) / self.scale
        return self.head(dropout(standardised, self.settings.dropout, self.training))

    @torch.no_grad()
    def start_head(self, scores: Tensor) -> None:
        """Standardise the head's input, and fit the side by ridge regression, so that first gradients make sense."""
        rows = np.arange(len(self.texts))[:: -(-len(self.texts) // _PROBED_TEXTS)]
        features = torch.cat([self.features(part.tolist()) for part in np.array_split(rows, -(-len(rows) // 32))])
        self.centre.copy_(features.mean(0))
        self.scale.copy_(features.std(0, correction=0).clamp(min=1e-3) / _HEAD_PACE)
        features = (features - self.centre) / self.scale
        covariance = features.T @ features / len(rows) + _HEAD_PACE**2 * torch.eye(len(self.centre)).to(features)
        self.head.weight.zero_()[hurdle.SIDE] = torch.linalg.solve(covariance, features.T @ scores[rows] / len(rows))
        self.head.bias.zero_()

    @torch.no_grad()
    def result(self) -> Tuned:
        arrays = {f"{name}.up": self.ups[index] for name, index in self.index.items()}
        arrays |= {f"{name}.down": self.downs[index] for name, index in self.index.items()}
        arrays |= {text.POOLING: self.pooling} if self.pools else {}
        weight = self.head.weight / self.scale
        head = torch.column_stack([weight, self.head.bias - weight @ self.centre]).cpu().numpy()
        return Tuned({name: array.detach().cpu().numpy().astype(np.float16) for name, array in arrays.items()}, head)


def _tokens(ids: Sequences) -> list[list[int]]:
    return [steps[:, 0].astype(np.int64).tolist() if len(steps) else [] for steps in ids]


def _bundles(lengths: np.ndarray, visits: np.ndarray, epochs: int, seed: int) -> list[np.ndarray]:
    """Bundles of rows of like length, in the order in which they are met."""
    random, passes = np.random.default_rng(seed), []
    for _ in range(epochs):
        rows = np.arange(len(visits)).repeat(visits)
        rows = rows[np.argsort(lengths[rows] + random.random(len(rows)))]
        bundles = np.array_split(rows, -(-len(rows) // _BUNDLE))
        passes += [bundles[index] for index in random.permutation(len(bundles))]
    return passes


def tune(
    train: Store, settings: TuningSettings, pools: bool, run: Run, device: torch.device, teacher: Scorer | None = None
) -> Tuned:
    """The store's text features must be those of `encoder_to_tune`."""
    train = train.select(visits_of(train) > 0).only(["text"])
    if not any(train.texts):
        raise TenorError("Tuning needs the words of the training samples, in a `text` column.")
    encoder = text.text_encoder(train.fingerprints["text"], device)
    targets = targets_of(train, settings.balance, device)
    targets = taught(targets, train, teacher) if teacher else targets
    # Of a long text, the opening and the verdict.
    texts = [windows[:1] + windows[1:][-1:] for windows in map(encoder.windows, _tokens(train.features["text"]))]
    with seeded(run.seed, "tuning"):
        tuner = _Tuner(encoder, settings, texts, pools).to(device).eval()
    tuner.start_head(targets.scores)

    epochs = settings.epochs or int(np.clip(round(180 / len(train) ** 0.5), 2, 6))
    lengths = np.array([len(windows[0]) for windows in texts])
    bundles = _bundles(lengths, visits_of(train), epochs, run.seed)
    # The loop saves after each of its epochs, so a long epoch is given to it as several.
    rounds = max(epochs, len(bundles) // _BUNDLES_PER_CHECKPOINT)
    order = np.resize(np.arange(len(bundles)), (rounds, -(-len(bundles) // rounds)))
    schedule = settings.model_copy(update={"epochs": rounds, "batch_size": max(settings.batch_size // _BUNDLE, 1)})

    def loss(chosen: np.ndarray) -> Tensor:
        rows = np.concatenate([bundles[index] for index in chosen])
        rows = rows[np.argsort(lengths[rows], kind="stable")]
        return hurdle.losses(tuner(rows.tolist()), targets[rows]).mean()

    run.identity = digest(train.checksum(), visits_of(train).tolist(), train.fingerprints["text"].key, bool(teacher))
    stage = "Tuning the text encoder"
    run.optimise(stage, tuner, list(tuner.parameters()), loss, order.shape[1], schedule, order=order)
    return tuner.result()


def with_tuned_text(store: Store, updates: Updates, device: torch.device, pooled: bool) -> Store:
    """Run the tuned encoder on a store's tokens."""
    fingerprint = text.tuned(store.fingerprints["text"], updates)
    passes = text.text_encoder(fingerprint, device, updates).encode(_tokens(store.features["text"]))
    return store.with_modality("text", text.gathered(passes, len(store), pooled), fingerprint)
