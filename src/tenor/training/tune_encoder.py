"""Tuning a text encoder on labels: low-rank updates to its top layers, under a linear head with the hurdle's loss.

The store's text features are the tokens' ids. Any method then trains on the tuned encoder's features, as it would on
a frozen one's. The learning rate falls to zero and the last step is kept, so no validation sample is used up here.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.fingerprint import digest
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.extractors.text import encoder as text
from tenor.extractors.text import lexicon
from tenor.extractors.text.backbone import Updates, Windows
from tenor.nn import hurdle
from tenor.nn.dropout import dropout
from tenor.nn.optimisation import Run, seeded
from tenor.nn.supervision import targets_of, visits_of
from tenor.system.errors import TenorError
from tenor.system.threads import unshared
from tenor.training.fit_lexicon import fit_lexicon
from tenor.training.tuning import Tuning, TuningSettings

# A batch is a few bundles of texts of like length: attention then needs few calls, and batches still mix.
_BUNDLE = 4
_BUNDLES_PER_CHECKPOINT = 1000
_PROBED_TEXTS = 1200
_HEAD_PACE = 0.2  # the standard deviation of the head's inputs, which slows its learning beside the updates'
_MOST_FROZEN_VALUES = 1 << 28  # kept from one epoch to the next


@dataclass(frozen=True)
class Tuned:
    updates: Updates
    head: np.ndarray  # (4, width + 1): from a text's features, and a one, to the hurdle's evidence


def _sizes(texts: list[Windows]) -> list[int]:
    return [sum(map(len, windows)) for windows in texts]


class Tuner(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(
        self, encoder: text.TextEncoder, settings: TuningSettings, tokens: list[list[int]], pools: bool, words: Updates
    ) -> None:
        """`words` is a lexicon, or empty."""
        super().__init__()
        self.encoder, self.settings, self.pools, self.words = encoder, settings, pools, words
        self.tokens, self.texts = tokens, [self._windows(ids) for ids in tokens]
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
        self._keeps_frozen = width * sum(_sizes(self.texts)) < _MOST_FROZEN_VALUES

    def _windows(self, tokens: list[int]) -> Windows:
        """Of a long text, the opening and the verdict."""
        windows = self.encoder.windows(tokens)
        return windows[:1] + windows[1:][-1:]

    def start_from(self, updates: Updates) -> None:
        def parameter(name: str) -> nn.Parameter:
            return nn.Parameter(torch.tensor(updates[name], dtype=torch.float32))

        self.downs = nn.ParameterList(parameter(f"{name}.down") for name in self.index)
        self.ups = nn.ParameterList(parameter(f"{name}.up") for name in self.index)
        if text.POOLING in updates:
            self.pooling = parameter(text.POOLING)

    def _update(self, name: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        index = self.index[name]
        outputs = outputs.addmm_(inputs @ self.downs[index].T, self.ups[index].T)
        return dropout(outputs, self.settings.dropout, self.training and outputs.shape[1] == len(self.centre))

    @torch.no_grad()
    def _frozen_states(self, rows: list[int]) -> Tensor:
        states = self._frozen if self._keeps_frozen else {}
        if new := [row for row in dict.fromkeys(rows) if row not in states]:
            lower = self.encoder.backbone.lower([w for row in new for w in self.texts[row]], self.encoder.depth)
            states.update(zip(new, lower.split(_sizes([self.texts[row] for row in new])), strict=True))
        return torch.cat([states[row] for row in rows])

    def _pooled(self, frozen: Tensor, texts: list[Windows]) -> Tensor:
        lengths = [len(window) for windows in texts for window in windows]
        parts = self.encoder.backbone.upper(frozen, lengths, self.encoder.depth, self._update).split(_sizes(texts))
        return torch.stack([text.attention_pool(part, self.pooling) if self.pools else part.mean(0) for part in parts])

    def _evidence(self, features: Tensor, tokens: list[list[int]]) -> Tensor:
        standardised = dropout((features - self.centre) / self.scale, self.settings.dropout, self.training)
        lexical = torch.from_numpy(np.stack([lexicon.lexical_evidence(ids, self.words) for ids in tokens]))
        return self.head(standardised) + F.pad(lexical, (0, 4 - lexical.shape[1])).to(features)

    def features(self, rows: list[int]) -> Tensor:
        return self._pooled(self._frozen_states(rows), [self.texts[row] for row in rows])

    def forward(self, rows: list[int]) -> Tensor:
        return self._evidence(self.features(rows), [self.tokens[row] for row in rows])

    @torch.no_grad()
    def evidence_of(self, ids: Sequences) -> Tensor:
        """For texts that it isn't learning from."""
        texts = [self._windows(tokens) for tokens in _tokens(ids)]
        frozen = self.encoder.backbone.lower([window for windows in texts for window in windows], self.encoder.depth)
        return self._evidence(self._pooled(frozen, texts), _tokens(ids))

    @torch.no_grad()
    def start_head(self, targets: hurdle.Targets) -> None:
        """Standardise the head's input, and fit it by ridge regression, so that first gradients make sense."""
        rows = np.arange(len(self.texts))[:: -(-len(self.texts) // _PROBED_TEXTS)]
        features = torch.cat([self.features(part.tolist()) for part in np.array_split(rows, -(-len(rows) // 32))])
        self.centre.copy_(features.mean(0))
        self.scale.copy_(features.std(0, correction=0).clamp(min=1e-3) / _HEAD_PACE)
        features = (features - self.centre) / self.scale
        covariance = features.T @ features / len(rows) + _HEAD_PACE**2 * torch.eye(len(self.centre)).to(features)
        aims = torch.stack([targets.scores[rows], 2 - 4 * targets.chances[rows, 1]], 1)
        fitted = torch.linalg.solve(covariance, features.T @ aims / len(rows))
        self.head.weight.zero_()[[hurdle.SIDE, hurdle.POLAR]] = fitted.T
        self.head.bias.zero_()

    @torch.no_grad()
    def result(self) -> Tuned:
        """A lexicon's evidence follows the features, and passes through the head as it is."""
        arrays = {f"{name}.up": self.ups[index] for name, index in self.index.items()}
        arrays |= {f"{name}.down": self.downs[index] for name, index in self.index.items()}
        arrays |= {text.POOLING: self.pooling} if self.pools else {}
        weight = self.head.weight / self.scale
        passed = torch.eye(4, 2 if self.words else 0).to(weight)
        head = torch.column_stack([weight, passed, self.head.bias - weight @ self.centre]).cpu().numpy()
        updates = {name: array.detach().cpu().numpy().astype(np.float16) for name, array in arrays.items()}
        return Tuned({**updates, **self.words}, head)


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


def _lexicon(tuning: Tuning, train: Store, targets: hurdle.Targets) -> Updates:
    if tuning.settings.lexicon:
        return fit_lexicon(_tokens(train.features["text"]), targets, tuning.settings.lexicon)
    earlier = tuning.start.text_updates if tuning.start else {}
    return {name: earlier[name] for name in (lexicon.TOKENS, lexicon.EVIDENCE) if name in earlier}


# The frozen layers share out their rows, and PyTorch's own threads would spin on the cores that they need.
@unshared()
def tune(train: Store, tuning: Tuning, pools: bool, run: Run, device: torch.device) -> Tuned:
    """The store's text features must be those of `tuning.encoder`."""
    settings = tuning.settings
    train = train.select(visits_of(train) > 0).only(["text"])
    if not any(train.texts):
        raise TenorError("Tuning needs the words of the training samples, in a `text` column.")
    targets = targets_of(train, settings.balance, device)
    words = _lexicon(tuning, train, targets) if pools else {}
    # A lexicon is cheap, and learns from every text. The encoder meets those with under one visit only by chance.
    visits = np.floor(visits_of(train) + np.random.default_rng([run.seed, 1]).random(len(train))).astype(np.int64)
    train, targets, visits = train.select(visits > 0), targets[visits > 0], visits[visits > 0]
    targets = tuning.teacher.taught(targets, train) if tuning.teacher else targets
    encoder = text.text_encoder(tuning.encoder, device)
    with seeded(run.seed, "tuning"):
        tuner = Tuner(encoder, settings, _tokens(train.features["text"]), pools, words)
    if tuning.start:
        tuner.start_from(tuning.start.text_updates)
    tuner.to(device).eval().start_head(targets)

    epochs = settings.epochs or int(np.clip(round(180 / len(train) ** 0.5), 2, 6))
    lengths = np.array([len(windows[0]) for windows in tuner.texts])
    bundles = _bundles(lengths, visits, epochs, run.seed)
    # The loop saves after each of its epochs, so a long epoch is given to it as several.
    rounds = max(epochs, len(bundles) // _BUNDLES_PER_CHECKPOINT)
    order = np.resize(np.arange(len(bundles)), (rounds, -(-len(bundles) // rounds)))
    schedule = settings.model_copy(update={"epochs": rounds, "batch_size": max(settings.batch_size // _BUNDLE, 1)})

    def loss(chosen: np.ndarray) -> Tensor:
        rows = np.concatenate([bundles[index] for index in chosen])
        rows = rows[np.argsort(lengths[rows], kind="stable")]
        return hurdle.losses(tuner(rows.tolist()), targets[rows]).mean()

    run.identity = digest(train.checksum(), visits.tolist(), tuning.encoder.key, bool(tuning.teacher))
    stage = "Tuning the text encoder"
    run.optimise(stage, tuner, list(tuner.parameters()), loss, order.shape[1], schedule, order=order)
    return tuner.result()


def with_tuned_text(store: Store, updates: Updates, device: torch.device, pooled: bool) -> Store:
    """Run the tuned encoder on a store's tokens."""
    fingerprint = text.tuned(store.fingerprints["text"], updates)
    passes = text.text_encoder(fingerprint, device, updates).encode(_tokens(store.features["text"]))
    return store.with_modality("text", text.gathered(passes, len(store), pooled), fingerprint)
