"""Tuning a text encoder on labels: low-rank updates to its top layers, under a linear head that is then dropped.

The frozen layers' states arrive as the store's text features, so they are computed once. Any method then trains
on the tuned encoder's features, as it would on a frozen one's.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.labels import classes_of
from tenor.data.store import Store
from tenor.extractors.recipes import named_encoder
from tenor.extractors.text import encoder as text
from tenor.extractors.text.backbone import Updates
from tenor.nn.dropout import dropout
from tenor.nn.network import Task
from tenor.nn.optimisation import Run, Selection, seeded
from tenor.settings import Chance, Count, Depth, Positive, Schedule, Share, Size
from tenor.system.errors import TenorError
from tenor.system.progress import log
from tenor.system.wording import option

# A batch is a few bundles of texts of like length: attention then needs few calls, and batches still mix.
_BUNDLE = 4
_MOST_TOKENS = 512
_PREFIX = "tune."
_WARM_UP = 0.1
_PROBED_TEXTS = 1200
_HEAD_PACE = 0.2  # the spread of the head's inputs, which slows its learning beside the updates'
_CLASS_LOSS_SHARE = 0.5  # beside a score's loss


class TuningSettings(Schedule):
    layers: Depth = 8  # from the top
    rank: Size = 16
    bits: Annotated[Literal[8, 32], BeforeValidator(int)] = 8
    dropout: Share = 0.1
    balance: Chance = 0.5  # 0 weighs every sample alike in the loss of classes, and 1 every class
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


def frozen_part(name: str, settings: TuningSettings) -> Fingerprint:
    """The extractor whose features `tune` starts from."""
    return text.lower_part(named_encoder(name), settings.layers, settings.bits)


class _Tuner(nn.Module):
    """The updates, and a head that gives a score and three logits from the mean state."""

    centre: Tensor
    scale: Tensor

    def __init__(self, encoder: text.TextEncoder, settings: TuningSettings) -> None:
        super().__init__()
        self.encoder, self.settings = encoder, settings
        shapes = encoder.backbone.linear_shapes(encoder.depth)
        if not shapes:
            raise TenorError("This encoder has no numbered linear layers to tune. Try one of the BERT family.")
        self.index = {name: index for index, name in enumerate(shapes)}
        self.downs = nn.ParameterList(torch.randn(settings.rank, n) / (3 * n) ** 0.5 for _, n in shapes.values())
        self.ups = nn.ParameterList(torch.zeros(n, settings.rank) for n, _ in shapes.values())
        width, _ = list(shapes.values())[-1]  # the last layer writes the states
        self.head = nn.Linear(width, 4)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def _update(self, name: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        index = self.index[name]
        outputs = torch.addmm(outputs, inputs @ self.downs[index].T, self.ups[index].T)
        return dropout(outputs, self.settings.dropout, self.training and outputs.shape[1] == len(self.centre))

    def means(self, texts: list[list[np.ndarray]]) -> Tensor:
        """Each text's windows of frozen states, to its mean tuned state."""
        windows = [window for parts in texts for window in parts]
        frozen = torch.from_numpy(np.concatenate(windows)).to(self.centre.device)
        states = self.encoder.backbone.upper(frozen, list(map(len, windows)), self.encoder.depth, self._update)
        sizes = torch.tensor([sum(map(len, parts)) for parts in texts], device=states.device)
        owners = torch.arange(len(texts), device=states.device).repeat_interleave(sizes)
        return states.new_zeros(len(texts), states.shape[1]).index_add(0, owners, states) / sizes[:, None]

    def forward(self, texts: list[list[np.ndarray]]) -> Tensor:
        return self.head(dropout((self.means(texts) - self.centre) / self.scale, self.settings.dropout, self.training))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{part}": matrices[index].detach().cpu().numpy().astype(np.float16)
            for name, index in self.index.items()
            for part, matrices in (("up", self.ups), ("down", self.downs))
        }


class _Texts:
    """A split's labelled texts, from the shortest to the longest."""

    def __init__(self, store: Store, encoder: text.TextEncoder, task: Task, class_weights: np.ndarray) -> None:
        store = store.select(store.has_any(["text"]))
        store = store.select(np.argsort(store.features["text"].lengths, kind="stable"))
        self.task, self.labels, self.class_weights = task, store.common_labels(), class_weights
        self.windows = [
            parts[: max(_MOST_TOKENS // len(parts[0]), 1)]
            for parts in encoder.split_windows(store.texts, store.features["text"])
        ]

    def __len__(self) -> int:
        return len(self.labels)

    def bundles(self, size: int) -> list[np.ndarray]:
        return np.array_split(np.arange(len(self)), -(-len(self) // size))

    @torch.no_grad()
    def start_head(self, tuner: _Tuner) -> None:
        """Standardise the head's input. For scores, fit it by ridge regression, so that first gradients make sense."""
        bundles = self.bundles(_BUNDLE)[:: -(-len(self) // _PROBED_TEXTS)]
        rows = np.concatenate(bundles)
        means = torch.cat(
            [tuner.means([self.windows[row] for row in part]) for part in np.array_split(rows, -(-len(rows) // 32))]
        )
        tuner.centre.copy_(means.mean(0))
        tuner.scale.copy_(means.std(0, correction=0).clamp(min=1e-3) / _HEAD_PACE)
        if self.task == "classification":
            return  # rare classes did better from a blank head, on validation data
        logits = 4 * np.eye(3)[classes_of(self.labels[rows])]
        targets = torch.tensor(np.column_stack([self.labels[rows], logits])).to(means)
        features = (means - tuner.centre) / tuner.scale
        covariance = features.T @ features / len(rows) + _HEAD_PACE**2 * torch.eye(len(tuner.centre)).to(means)
        tuner.head.weight.copy_(torch.linalg.solve(covariance, features.T @ targets / len(rows)).T)
        tuner.head.bias.copy_(targets.mean(0))

    def losses(self, tuner: _Tuner, rows: np.ndarray) -> Tensor:
        outputs, classes = tuner([self.windows[row] for row in rows]), classes_of(self.labels[rows])
        labels, weights = (torch.tensor(a).to(outputs) for a in (self.labels[rows], self.class_weights[classes]))
        targets = torch.from_numpy(classes).to(outputs.device)
        if tuner.training:
            of_classes = weights * F.cross_entropy(outputs[:, 1:], targets, reduction="none")
        else:
            # Cross-entropy on new data rises with confidence while accuracy still improves. Brier's score doesn't.
            of_classes = weights * (outputs[:, 1:].softmax(1) - F.one_hot(targets, 3)).square().sum(1)
        if self.task == "classification":
            return of_classes
        return (outputs[:, 0] - labels).abs() + _CLASS_LOSS_SHARE * of_classes


def tune(train: Store, valid: Store, task: Task, settings: TuningSettings, run: Run, device: torch.device) -> Updates:
    """Updates to the encoder. The stores' text features must be those of `frozen_part`."""
    if not all(any(part.select(part.has_any(["text"])).texts) for part in (train, valid)):
        raise TenorError("Tuning needs the words of both training and validation samples, in a `text` column.")
    frozen = train.fingerprints["text"]
    encoder = text.text_encoder(frozen, device)
    classes = classes_of(train.common_labels()[train.has_any(["text"])])
    weights = np.bincount(classes, minlength=3).clip(min=1) ** -settings.balance
    fitted, held_out = (_Texts(part, encoder, task, weights / weights[classes].mean()) for part in (train, valid))
    with seeded(run.seed, "tuning"):
        tuner = _Tuner(encoder, settings).to(device).eval()
    fitted.start_head(tuner)

    @torch.no_grad()
    def validation_loss() -> float:
        return float(torch.cat([held_out.losses(tuner, rows) for rows in held_out.bundles(32)]).mean())

    bundles = fitted.bundles(_BUNDLE)
    epochs = settings.epochs or int(np.clip(round(180 / len(fitted) ** 0.5), 2, 6))
    schedule = settings.model_copy(update={"epochs": epochs, "batch_size": max(settings.batch_size // _BUNDLE, 1)})

    def loss(chosen: np.ndarray) -> Tensor:
        return fitted.losses(tuner, np.sort(np.concatenate([bundles[index] for index in chosen]))).mean()

    run.identity = digest(train.checksum(), valid.checksum(), task, frozen.key)
    selection = Selection(validation_loss, epochs)
    record = run.optimise(
        "Tuning the text encoder", tuner, list(tuner.parameters()), loss, len(bundles), schedule, selection
    )
    log.debug("Validation loss by epoch: %s", record["validation"].round(3))
    return tuner.arrays()


def with_tuned_text(store: Store, updates: Updates, device: torch.device, pooled: bool) -> Store:
    """Run the tuned layers on a store's frozen states."""
    tuned = text.tuned(store.fingerprints["text"], updates)
    sequences = text.text_encoder(tuned, device, updates).finish(store.texts, store.features["text"], pooled)
    return store.with_modality("text", sequences, tuned)
