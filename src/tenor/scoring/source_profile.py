"""Summary statistics of the data that a model was trained on. Adapters compare a target with these alone."""

from dataclasses import dataclass

import numpy as np

from tenor.data.scaling import Scaling
from tenor.data.sequences import Sequences

_MOST_SAMPLES = 4096


def pooled_matrix(sequences: Sequences, scaling: Scaling) -> np.ndarray:
    """(samples, width): each sample's standardised mean step, and zeros where it has none."""
    pooled = sequences.pooled()
    matrix = np.zeros((len(pooled), scaling.width), np.float32)
    matrix[pooled.present] = scaling(pooled.values[pooled.starts[pooled.present]])
    return matrix


def evenly_spaced(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: max(-(-len(rows) // most), 1)]


def some_present(sequences: Sequences) -> np.ndarray:
    """Evenly spaced rows that have the modality: enough for statistics, in bounded memory."""
    return evenly_spaced(np.flatnonzero(sequences.present), _MOST_SAMPLES)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Zero where it is undefined."""
    if len(first) < 3 or min(np.ptp(first), np.ptp(second)) < 1e-6:
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def coherence(features: np.ndarray, direction: np.ndarray) -> float:
    """Variance along a direction, over the mean variance of one feature. Independent noise gives 1."""
    unit = direction / max(np.linalg.norm(direction), 1e-9)
    return float((features @ unit).var() / max(features.var(0).mean(), 1e-12))


@dataclass(frozen=True)
class Profile:
    """One modality of the source, by each sample's mean step."""

    scaling: Scaling
    slope: np.ndarray  # (width,) how the standardised features move per unit of label
    # Standardised means, (1 or more, width): zero for the whole source, then one per corpus if it mixes several.
    # Data like any of them is not new, however far it lies from their common mean.
    corpora: np.ndarray
    coherence: float  # along `slope`
    reliability: float  # the correlation of the model's score from this modality alone with validation labels
    agreement: float | None  # of that score with the score from all the other modalities, if they came together


@dataclass(frozen=True)
class Shift:
    """How a target's features differ from a profile, in the source's standard deviations."""

    label: float  # the change of mean label that would explain the most of it
    rest: float  # root mean square of what that leaves, less what sampling alone gives
    stretch: float  # the typical ratio of standard deviations
    coherence: float  # the target's over the source's
    scaling: Scaling  # the target's own statistics


def measure_shift(profile: Profile, sequences: Sequences) -> Shift:
    pooled = sequences.select(some_present(sequences)).pooled()
    own, varies = Scaling.fit(pooled), np.isfinite(profile.scaling.std)
    if not varies.any():
        return Shift(0.0, 0.0, 1.0, 1.0, own)
    moved = ((own.mean.astype(np.float64) - profile.scaling.mean) / profile.scaling.std)[varies]
    moves, slope = moved - profile.corpora[:, varies], profile.slope[varies]
    # Labels can move only so far, however well a huge shift lines up with them.
    labels = np.clip(moves @ slope / max(slope @ slope, 1e-9), -2, 2)
    rests = np.square(moves - labels[:, None] * slope).mean(1)
    ratios = np.where(np.isfinite(own.std), own.std, 0)[varies] / profile.scaling.std[varies]
    label, rest = float(labels[0]), rests.min() - np.square(ratios).mean() / len(pooled)
    relative = coherence(pooled_matrix(pooled, own), profile.slope) / max(profile.coherence, 1e-9)
    return Shift(label, float(np.sqrt(max(rest, 0))), float(np.median(ratios)), relative, own)
