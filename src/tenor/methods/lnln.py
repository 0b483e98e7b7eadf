"""LNLN (Zhang, Wang and Yu 2024): ALMT for damaged input. The other modalities make up for what the text has lost.

    D = w · T + (1 - w) · P        w is the text's estimated completeness, and P a proxy made from the others

In training, each modality of a sample is intact half of the time, and otherwise loses steps at a uniform rate. Two
departures from the authors' code: only the discriminator's gradient is reversed, where theirs also turns the task's
against the proxy; and the intact tokens are fixed targets, so that they can't shrink to meet their rebuilding.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenor.data.batch import Batch, Feed
from tenor.data.missing import Missing
from tenor.data.store import concatenate
from tenor.extractors.text.erasure import lose
from tenor.methods.almt import TOKENS, AlmtSettings, HyperFusion, Tokeniser
from tenor.methods.baseline import Baseline
from tenor.nn.learned_tokens import Block, Positions, Summariser
from tenor.nn.losses import squared_task_loss
from tenor.nn.masked import mean_where, span, zeroed
from tenor.nn.network import Example, Output, Shape
from tenor.nn.per_modality import PerModality
from tenor.nn.trainer import Labelled, Trainer
from tenor.nn.vectors import mlp
from tenor.settings import Chance, Depth, Share, Weight

_WORD_RATES = np.arange(0.05, 1, 0.1)


class LnlnSettings(AlmtSettings):
    layers: Depth = 2  # of every transformer that ALMT doesn't have, too
    dropout: Share = 0.0
    intact: Chance = 0.5
    completeness: Weight = 0.9
    adversary: Weight = 0.8
    rebuilding: Weight = 0.1


@dataclass(frozen=True)
class WithLostWords(Example):
    """`lost` is the batch's text as the encoder read it with that share of its words, `rates`, unknown."""

    lost: Batch
    rates: Tensor


@dataclass(frozen=True)
class LosingWords(Labelled):
    """Every state of an encoded sentence carries the other words, so words must be erased before the encoder."""

    lost: Feed
    rates: np.ndarray

    @classmethod
    def of(cls, data: Labelled, seed: int) -> LosingWords:
        """One damaged copy of each text, since encoding takes longer than training does."""
        feed, levels = data.feed.only("text"), np.random.default_rng(seed).integers(len(_WORD_RATES), size=len(data))
        texts = feed.store.only(["text"])
        parts = (
            lose(texts.select(levels == level), Missing({"steps": _WORD_RATES[level]}), seed, feed.device)
            for level in np.unique(levels)
        )
        lost = concatenate(parts).select(levels.argsort(kind="stable").argsort())
        return cls(data.feed, data.targets, replace(feed, store=lost), _WORD_RATES[levels])

    def example(self, rows: np.ndarray, dropout: float = 0.0) -> WithLostWords:
        example = super().example(rows, dropout)
        return WithLostWords(
            **vars(example), lost=self.lost[rows], rates=torch.tensor(self.rates[rows]).to(example.target)
        )


def damage(example: Example, intact: float) -> tuple[Batch, dict[str, Tensor]]:
    """The batch with steps erased, and per modality the rate at which each sample lost them."""
    values, masks, rates = dict(example.batch.values), {}, {}
    for name, mask in example.batch.masks.items():
        damaged, rate = torch.rand(len(mask)).to(mask.device) >= intact, torch.rand(len(mask)).to(mask.device)
        if name == "text" and isinstance(example, WithLostWords) and example.lost.masks[name].shape == mask.shape:
            values[name] = torch.where(damaged[:, None, None], example.lost.values[name], values[name])
            masks[name], rate = mask, example.rates
        else:
            masks[name] = mask & (torch.rand(mask.shape).to(mask.device) >= (rate * damaged)[:, None])
        rates[name] = torch.where(masks[name].any(1), rate * damaged, 1)
    return Batch(values, masks), rates


def reversed_gradient(values: Tensor) -> Tensor:
    return 2 * values.detach() - values


def blend(text: Tensor, proxy: Tensor, completeness: Tensor) -> Tensor:
    return proxy.lerp(text, completeness[:, None, None])


class Lnln(Baseline[LnlnSettings]):
    settings_type = LnlnSettings

    def __init__(self, shape: Shape, settings: LnlnSettings) -> None:
        super().__init__(shape, settings)
        width, sizes, layers = settings.width, settings.sizes, settings.layers
        self.sources = self.others or [self.lead]
        small = partial(mlp, width, settings.size(64), activation=partial(nn.LeakyReLU, 0.1))

        def rebuilder() -> nn.Module:
            return nn.Sequential(Positions(width, TOKENS), *(Block(sizes) for _ in range(layers)))

        self.tokenisers = PerModality({name: Tokeniser(features, settings) for name, features in shape.widths.items()})
        self.check = nn.Sequential(Summariser(sizes, 1, layers, TOKENS), small(1), nn.Sigmoid(), nn.Flatten(0))
        self.proxy = Summariser(sizes, TOKENS, layers, TOKENS * len(self.sources))
        self.fusion = HyperFusion(self.sources, settings)
        self.head = nn.Linear(width, shape.outputs)
        self.discriminator = small(2)
        self.rebuilders = PerModality({name: rebuilder() for name in shape.widths})

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        return self.fusion.layers.parameters()

    def tokens(self, batch: Batch) -> dict[str, Tensor]:
        """An erased step stays in its place, as zeros."""
        return {
            name: tokeniser(zeroed(batch.values[name], batch.masks[name]), span(batch.masks[name]))
            for name, tokeniser in self.tokenisers.items()
        }

    def correction(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """P and w."""
        return self.proxy(torch.cat([tokens[name] for name in self.sources], 1)), self.check(tokens[self.lead])

    def output(self, tokens: dict[str, Tensor], proxy: Tensor, completeness: Tensor) -> Output:
        fused = self.fusion(blend(tokens[self.lead], proxy, completeness), tokens, slice(1, None)).mean(1)
        return Output(self.head(fused), fused, {name: part.mean(1) for name, part in tokens.items()})

    def forward(self, batch: Batch) -> Output:
        tokens = self.tokens(batch)
        return self.output(tokens, *self.correction(tokens))

    def loss(self, example: Example) -> Tensor:
        damaged, rates = damage(example, self.settings.intact)
        tokens, known = self.tokens(damaged), {name: mask.any(1) for name, mask in example.full.masks.items()}
        with torch.no_grad():
            intact = self.tokens(example.full)
        proxy, completeness = self.correction(tokens)
        corrected = blend(tokens[self.lead], reversed_gradient(proxy), completeness)
        verdicts = self.discriminator(torch.stack([corrected, intact[self.lead]])).log_softmax(3)
        told_apart = mean_where(-(verdicts[0, ..., 0] + verdicts[1, ..., 1]).mean(1) / 2, known[self.lead])
        errors = [
            mean_where((rebuilder(tokens[name]) - intact[name]).square().mean((1, 2)), known[name])
            for name, rebuilder in self.rebuilders.items()
        ]
        return (
            squared_task_loss(self.output(tokens, proxy, completeness).prediction, example.target)
            + self.settings.completeness * F.mse_loss(completeness, 1 - rates[self.lead])
            + self.settings.adversary * told_apart
            + self.settings.rebuilding * sum(errors) / len(errors)
        )

    def fit(self, trainer: Trainer) -> None:
        store = trainer.train.feed.store
        fingerprint = store.fingerprints.get("text")
        if fingerprint and fingerprint.extractor == "text" and not fingerprint.is_tuned and any(store.texts):
            trainer = replace(trainer, train=LosingWords.of(trainer.train, trainer.run.seed))
        super().fit(trainer)
