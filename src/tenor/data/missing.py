"""Every way of losing data: redrawn per batch in training and CASP, or fixed by a seed for a whole store."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tenor.data.batch import Batch
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.wording import option


def survivors(presence: Tensor, count: Tensor | int, generator: torch.Generator | None = None) -> Tensor:
    """`presence`, (samples, modalities), less `count` of each sample's modalities at random. One always stays."""
    draws = torch.rand(presence.shape, generator=generator).to(presence.device).masked_fill(~presence, 2)
    lost = (presence.sum(1) - 1).clamp(max=count)
    return presence & (draws.argsort(1).argsort(1) >= lost[:, None])


def after_dropout(presence: Tensor, share: float, generator: torch.Generator | None = None) -> Tensor:
    """Each sample loses, with the chance `share`, one or two of its modalities."""
    count = torch.randint(1, 3, (len(presence),), generator=generator)
    count *= torch.rand(len(presence), generator=generator) < share
    return survivors(presence, count.to(presence.device), generator)


def drop_modalities(batch: Batch, share: float) -> Batch:
    return batch.keeping(after_dropout(batch.presence, share)) if share else batch


def erase_steps(batch: Batch, chance: Tensor | float) -> Batch:
    """Erase each step with this chance, a number or (samples, 1). One step of each sequence always stays."""
    masks = {}
    for name, mask in batch.masks.items():
        draws = torch.rand(mask.shape).to(mask.device) * mask
        masks[name] = mask & ((draws >= chance) | (draws == draws.amax(1, keepdim=True)))
    return batch.with_masks(masks)


@dataclass(frozen=True)
class Missing:
    """A protocol such as `text=0.5`, `any=0.3` or `steps=0.3`; several may be joined by commas."""

    rates: dict[str, float]

    @classmethod
    def parse(cls, spec: str | None) -> Missing:
        rates = {}
        for part in filter(str.strip, (spec or "").split(",")):
            name, _, typed = part.partition("=")
            try:
                rates[name.strip()] = float(typed)
            except ValueError:
                rates[name.strip()] = -1
        if not all(0 <= rate <= 1 for rate in rates.values()):
            raise TenorError(f"{option('missing')} takes a rate from 0 to 1, as in text=0.5 or any=0.3, not '{spec}'.")
        return cls(rates)

    @property
    def step_rate(self) -> float:
        return self.rates.get("steps", 0.0)

    def apply(self, store: Store, seed: int) -> Store:
        """A view of the store with the losses. They depend on the seed and the ids, not on the order of rows."""
        for name, rate in sorted(self.rates.items()):
            if name == "steps":
                features = {m: _erase(steps, m, store.ids, rate, seed) for m, steps in store.features.items()}
            elif name == "any":
                features = _lose_any(store, rate, seed)
            elif name in store.features:
                kept = store.features[name].only(~_affected(store, name, rate, seed))
                features = {**store.features, name: kept}
            else:
                raise TenorError(f"{option('missing')} names '{name}', but the input has {some_of(store.features)}.")
            store = replace(store, features=features)
        return store


def sample_random(seed: int, purpose: str, sample: str = "") -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), zlib.crc32(sample.encode())])


def _ranks_by_id(store: Store) -> np.ndarray:
    return store.samples["id"].rank("ordinal").to_numpy().astype(np.int64) - 1


def _affected(store: Store, purpose: str, rate: float, seed: int) -> np.ndarray:
    """Exactly that share of samples. A higher rate affects the same samples and more."""
    return sample_random(seed, purpose).permutation(len(store))[_ranks_by_id(store)] < round(rate * len(store))


def _lose_any(store: Store, rate: float, seed: int) -> dict[str, Sequences]:
    names, ranks = sorted(store.features), _ranks_by_id(store)
    generator = torch.Generator().manual_seed(seed)
    presence = torch.from_numpy(store.presence(names)[np.argsort(ranks)])
    kept = after_dropout(presence, 1.0, generator).numpy()[ranks]
    kept |= ~_affected(store, "any", rate, seed)[:, None]
    return {name: sequences.only(kept[:, names.index(name)]) for name, sequences in store.features.items()}


def _erase(sequences: Sequences, name: str, ids: list[str], rate: float, seed: int) -> Sequences:
    sequences = sequences.compact()
    draws = [sample_random(seed, name, id_).random(n) < rate for id_, n in zip(ids, sequences.lengths, strict=True)]
    survives = np.array([not erased.all() for erased in draws], bool)
    return replace(sequences, erased=np.concatenate([np.zeros(0, bool), *draws])).only(survives)
