"""A batch: values and a mask per modality, and no labels."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.system.threads import unshared

_FEWEST_TO_SHARE = 64  # samples; for fewer, waking other threads costs more than they save


@dataclass(frozen=True)
class Batch:
    values: dict[str, Tensor]  # (samples, steps, width)
    masks: dict[str, Tensor]  # (samples, steps), true on real steps, which need not be adjacent

    def __len__(self) -> int:
        return next(iter(self.masks.values())).shape[0]

    @property
    def presence(self) -> Tensor:
        """(samples, modalities) booleans."""
        return torch.stack([mask.any(1) for mask in self.masks.values()], 1)

    def with_masks(self, masks: dict[str, Tensor]) -> Batch:
        return Batch(self.values, masks)

    def keeping(self, kept: Tensor) -> Batch:
        """Only the modalities marked in `kept`, (samples, modalities)."""
        return self.with_masks({name: mask & kept[:, i, None] for i, (name, mask) in enumerate(self.masks.items())})

    def zeroing(self, marked: Tensor) -> Batch:
        """Zeros for the values of the modalities marked in (samples, modalities). Their steps stay."""
        pairs = enumerate(self.values.items())
        return Batch({name: values * ~marked[:, i, None, None] for i, (name, values) in pairs}, self.masks)

    def followed_by(self, other: Batch) -> Batch:
        """The samples of both, which must be padded alike."""
        return Batch(
            {name: torch.cat([values, other.values[name]]) for name, values in self.values.items()},
            {name: torch.cat([mask, other.masks[name]]) for name, mask in self.masks.items()},
        )

    def select(self, rows: Tensor) -> Batch:
        return Batch(
            {name: values[rows] for name, values in self.values.items()},
            {name: mask[rows] for name, mask in self.masks.items()},
        )

    def to(self, device: torch.device) -> Batch:
        return Batch(
            {name: values.to(device) for name, values in self.values.items()},
            {name: mask.to(device) for name, mask in self.masks.items()},
        )


@dataclass(frozen=True)
class Feed:
    """Turns rows of a store into standardised batches. A modality that the store lacks is missing throughout."""

    store: Store
    scalings: dict[str, Scaling]
    device: torch.device

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, rows: np.ndarray) -> Batch:
        values, masks = {}, {}
        for name, scaling in self.scalings.items():
            sequences = self.store.features.get(name)
            lengths = np.zeros(len(rows), np.int64) if sequences is None else sequences.lengths[rows]
            mask = np.arange(max(lengths.max(initial=0), 1)) < lengths[:, None]
            padded = np.zeros((*mask.shape, scaling.width), np.float32)
            if sequences is not None and mask.any():
                steps = (sequences.starts[rows, None] + np.arange(mask.shape[1])) * mask
                if sequences.erased is not None:
                    mask &= ~sequences.erased[steps]
                padded[mask] = scaling(sequences.values.take(steps[mask], axis=0))
            values[name], masks[name] = torch.from_numpy(padded), torch.from_numpy(mask)
        return Batch(values, masks).to(self.device)

    def select(self, rows: np.ndarray) -> Feed:
        return replace(self, store=self.store.select(rows))

    def only(self, modality: str) -> Feed:
        return replace(self, scalings={modality: self.scalings[modality]})

    def by_length(self, padded_steps: int = 4096) -> Iterator[np.ndarray]:
        """All rows, in batches of like length that each hold about `padded_steps` steps."""
        per_modality = [sequences.lengths for sequences in self.store.only(self.scalings).features.values()]
        lengths = np.max([np.ones(len(self), np.int64), *per_modality], axis=0)
        order = np.argsort(-lengths, kind="stable")
        start = 0
        while start < len(order):
            size = int(np.clip(padded_steps // lengths[order[start]], 1, 1024))
            yield order[start : start + size]
            start += size

    def map(self, function: Callable[[Batch], dict[str, Tensor]]) -> dict[str, np.ndarray]:
        """The function's per-sample results for the whole store, in its order, without gradients."""
        results: dict[str, np.ndarray] = {}
        with torch.no_grad(), unshared() if len(self) < _FEWEST_TO_SHARE else nullcontext():
            for rows in self.by_length():
                for name, result in function(self[rows]).items():
                    part = result.cpu().numpy()
                    if name not in results:
                        results[name] = np.empty((len(self), *part.shape[1:]), part.dtype)
                    results[name][rows] = part
        return results
