"""Standardising features with the training data's statistics."""

from dataclasses import dataclass

import numpy as np

from tenor.data.sequences import Sequences

# Past this many standard deviations a value is a glitch, and would swamp every other feature.
CLIP = 6.0


@dataclass(frozen=True)
class Scaling:
    mean: np.ndarray  # (width,) float32
    std: np.ndarray  # (width,) float32; infinite for a feature that never varied, which silences it

    @property
    def width(self) -> int:
        return len(self.mean)

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """(steps, width) standardised. An unknown value becomes the mean."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = steps - self.mean
            scaled /= self.std
        scaled[np.isnan(scaled)] = 0
        return np.clip(scaled, -CLIP, CLIP, out=scaled)

    @classmethod
    def fit(cls, sequences: Sequences) -> Scaling:
        """Statistics over all known values, in one pass and in flat memory."""
        count, mean, squares = np.zeros((3, sequences.width))
        rows = np.flatnonzero(sequences.present)
        blocks = np.cumsum(sequences.lengths[rows]) * sequences.width // (1 << 19)
        for block in np.split(rows, np.flatnonzero(np.diff(blocks)) + 1) if len(rows) else []:
            steps = np.concatenate([sequences[row] for row in block.tolist()], dtype=np.float64)
            known = ~np.isnan(steps)
            added = known.sum(0)
            block_mean = steps.sum(0, where=known) / np.maximum(added, 1)
            # Chan's update keeps precision when a column's mean dwarfs its spread.
            step, share = block_mean - mean, added / np.maximum(count + added, 1)
            squares += np.square(steps - block_mean).sum(0, where=known) + step**2 * count * share
            mean += step * share
            count += added
        std = np.sqrt(squares / np.maximum(count, 1))
        varies = std > 1e-7 * np.abs(mean) + 1e-30
        return cls(mean.astype(np.float32), np.where(varies, std, np.inf).astype(np.float32))
