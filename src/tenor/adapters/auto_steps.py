"""The steps of `auto`. Each is a function from a correction to a further one.

Each acts in proportion to a modality's novelty ν, so data like the source's changes nothing. With `rest` and `stretch`
from `measure_shift`:

    displaced:  max(rest, |log stretch|) > displaced      no change of domain explains it, so it is an artefact
    ν = clip(rest / same_domain - 1, 0, 1)                and 0 if displaced, since its repair leaves nothing new
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from tenor.data.labels import CLASSES
from tenor.data.scaling import Scaling
from tenor.data.splits import shuffled_positions
from tenor.data.store import Store
from tenor.nn.ridge import FOLDS, Ridge, products
from tenor.scoring.correction import Correction, Readout, polarity_of, reader_of
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import Profile, Shift, correlation, pooled_matrix
from tenor.settings import Chance, Count, Positive, Settings, Share, Weight


class AutoSettings(Settings):
    least_samples: Count = 50  # of a modality, for its statistics to count
    standard_errors: Positive = 3.0  # by which a statistic must pass what chance gives
    same_domain: Positive = 0.15  # in the source's standard deviations
    displaced: Positive = 1.0  # likewise
    recentring: Chance = 0.25  # the share of a recording's shift that is put down to its conditions
    smoothing: Share = 0.5  # the smoothed score's share in the lead's
    penalty: Positive = 100.0  # of the smoothing regression, in units of one feature's variance
    reteaching: Weight = 2.0  # of what the lead teaches another modality
    repair: bool = True
    rebalance: bool = True


@dataclass(frozen=True)
class Situation:
    source: Scorer
    target: Store
    shifts: dict[str, Shift]  # of the model's modalities that have enough samples, and aren't noise
    settings: AutoSettings
    seed: int

    @cached_property
    def pooled(self) -> Store:
        return self.target.pooled()

    def is_displaced(self, name: str) -> bool:
        """Never a tuned encoder's features, since no other tool can have made them."""
        if self.source.fingerprints[name].is_tuned:
            return False
        shift, limit = self.shifts[name], self.settings.displaced
        return shift.rest > limit or not np.exp(-limit) < shift.stretch < np.exp(limit)

    def novelty(self, name: str) -> float:
        beyond = self.shifts[name].rest / self.settings.same_domain - 1
        return 0.0 if self.is_displaced(name) else float(np.clip(beyond, 0, 1))

    def survival(self, name: str) -> float:
        """The share that is left of its spread along the label's direction. A garbled transcript has little."""
        stretch = 1 if self.is_displaced(name) else self.shifts[name].stretch
        return float(np.clip(stretch * self.shifts[name].coherence ** 0.5, np.exp(-self.settings.displaced), 1))

    @property
    def is_tuned(self) -> bool:
        """If so, the weights were learned along with the words' features, and carry over to new data as they are."""
        return bool(self.source.text_updates) and "text" in self.shifts

    @cached_property
    def lead(self) -> str:
        """The modality with the most signal left."""

        def signal(name: str) -> float:
            reliability, presence = self.source.profiles[name].reliability, self.target.features[name].present.mean()
            return reliability * self.survival(name) * presence

        return "text" if self.is_tuned else max(self.shifts, key=signal)

    @property
    def doubt(self) -> float:
        """How far the network's own weights are given up."""
        return 0.0 if self.source.text_updates else self.novelty(self.lead)

    def polarity(self, correction: Correction, names: Iterable[str]) -> np.ndarray:
        """The network's, from these modalities, after repairs."""
        repaired = replace(self.source, correction=Correction(correction.repairs))
        return polarity_of(repaired.outputs(self.target.only(names))["prediction"]).astype(np.float64)


def label_shift(profiles: dict[str, Profile], shifts: dict[str, Shift], samples: int) -> float:
    """The change of mean label: Σ τ_m · label_m / (1 + Σ τ_m), with τ = |slope|² / coherence / (rest² + 1/samples).

    So a modality whose shift is mostly something else counts for little.
    """
    precisions = np.array(
        [
            np.square(profiles[name].slope).sum() / max(profiles[name].coherence, 1) / (shift.rest**2 + 1 / samples)
            for name, shift in shifts.items()
        ]
    )
    return float(precisions @ [shift.label for shift in shifts.values()] / (precisions.sum() + 1))


def _restandardised(at: Situation, name: str, label: float, of_mean: float, of_spread: float) -> Scaling:
    steps, profile, target = at.source.scalings[name], at.source.profiles[name], at.shifts[name].scaling
    varies = np.isfinite(profile.scaling.std) & np.isfinite(target.std)
    source_std, target_std = np.where(varies, profile.scaling.std, 1), np.where(varies, target.std, 1)
    stretch = (target_std / source_std) ** of_spread
    mean = target.mean + of_mean * (profile.scaling.mean + label * profile.slope * source_std - target.mean)
    return Scaling((target.mean + (steps.mean - mean) * stretch).astype(np.float32), steps.std * stretch)


def restandardise(correction: Correction, at: Situation) -> Correction:
    """x' = μ + a · (μ_source + label · slope - μ) + (x - μ) · (σ_source / σ)^b, with the target's μ and σ.

    A displaced modality has a = b = 1. Microphones, rooms and light shift every modality but text, so those have
    b = ν and a = recentring · ν. All of the shift would be too much: the people may really be more negative.
    """
    label, repairs = label_shift(at.source.profiles, at.shifts, len(at.target)), {}
    for name in at.shifts if at.settings.repair else []:
        if at.is_displaced(name):
            repairs[name] = _restandardised(at, name, label, 1, 1)
        elif name != "text" and (novelty := at.novelty(name)):
            repairs[name] = _restandardised(at, name, label, at.settings.recentring * novelty, novelty)
    return replace(correction, repairs=repairs)


def reweigh(correction: Correction, at: Situation) -> Correction:
    """p' = l + k · (p - l), where l is the lead's score, and so p - l is what the other modalities add.

    That seldom carries over, so k = 1 - ν · (1 - r), where r is how well their own score agrees with l, and `reteach`
    replaces the rest. A tuned model gives them little say beside words, which is right only while the words carry
    their signal, so there k = 1 + ν · (1 / survival - 1).
    """
    own, others = at.polarity(correction, [at.lead]), [name for name in at.shifts if name != at.lead]
    has_lead, weight = at.target.has_any([at.lead]), 1.0
    if others and at.is_tuned:
        weight += at.novelty(at.lead) * (1 / at.survival(at.lead) - 1)
    elif others and at.doubt:
        both = has_lead & at.target.has_any(others)
        weight -= at.doubt * (1 - max(correlation(own[both], at.polarity(correction, others)[both]), 0))
    return replace(correction, lead=at.lead, lead_mean=float(own[has_lead].mean()), others=weight)


def _quantile_map(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Knots, (2, points). Later samples may be more extreme than any here, so it goes on in a straight line."""
    levels = np.linspace(0, 1, int(len(before) ** 0.5) + 2)
    knots = np.stack([np.quantile(before, levels), np.quantile(after, levels)])
    beyond = 10 * np.ptp(knots, axis=1, keepdims=True)
    return np.hstack([knots[:, :1] - beyond, knots, knots[:, -1:] + beyond])


def smooth(correction: Correction, at: Situation) -> Correction:
    """l' = (1 - s) · l + s · ridge(l on its own features), with s = smoothing · ν, mapped back onto l's distribution.

    The heavy penalty drops the directions in which the target hardly varies, where the source's weights are noise.
    """
    share, steps, scaling = at.settings.smoothing * at.doubt, at.pooled.features[at.lead], at.shifts[at.lead].scaling
    if not share or at.lead in correction.repairs:
        return correction
    scores, features = at.polarity(correction, [at.lead])[steps.present], pooled_matrix(steps, scaling)[steps.present]
    covariance = features.T @ features / len(features) + at.settings.penalty * np.eye(scaling.width)
    weights = np.linalg.solve(covariance, features.T @ (scores - scores.mean()).astype(np.float32))
    weights *= share / (1 - share) * scores.std() / max((features @ weights).std(), 1e-9)
    knots = _quantile_map(scores + features @ weights, scores)
    return replace(correction, smoothing=Readout(scaling, weights.astype(np.float32)), knots=knots)


def _taught(at: Situation, name: str, teacher: np.ndarray) -> tuple[Readout, float]:
    """A ridge regression of the teacher on a modality, and its correlation on groups that it has not seen."""
    both = at.pooled.has_all([at.lead, name])
    paired, teacher = at.pooled.select(both), teacher[both]
    scaling = Scaling.fit(paired.features[name])
    features = torch.from_numpy(pooled_matrix(paired.features[name], scaling))
    folds = torch.from_numpy((shuffled_positions(paired.groups, at.seed) * FOLDS).astype(np.int64))
    targets, ones = torch.from_numpy(teacher - teacher.mean())[:, None], torch.ones(len(paired))
    fit = Ridge(products(features, None, folds, ones)).fit(products(features, targets, folds, ones))
    held_out = fit.out_of_fold(features, folds) - fit.held_out[folds, -1]
    return Readout(scaling, fit.weights[:-1, 0].float().numpy()), correlation(held_out[:, 0].numpy(), teacher)


def reteach(correction: Correction, at: Situation) -> Correction:
    """p' = p + reteaching · ν · (1 - r) · ridge(l on another modality), if r on held-out groups is beyond chance.

    What two modalities share is sentiment, and their errors are apart. One that echoes the lead has little to add.
    For a modality that the model never had, ν is 1. The term has mean zero, so a negative target stays negative.
    """
    if not (pupils := at.pooled.without(at.lead, *correction.muted).features):
        return correction
    own = torch.from_numpy(at.polarity(correction, [at.lead]))
    teacher, readouts = correction.lead_score(reader_of(at.pooled), own).numpy(), {}
    for name in pupils:
        weight = at.settings.reteaching * (at.doubt if name in at.source.profiles else 1)
        pairs = at.pooled.has_all([at.lead, name]).sum()
        if weight and pairs >= at.settings.least_samples:
            readout, fit = _taught(at, name, teacher)
            if fit > at.settings.standard_errors / np.sqrt(pairs):
                readouts[name] = replace(readout, weights=weight * (1 - fit) * readout.weights)
    return replace(correction, readouts=readouts)


def rebalance(correction: Correction, at: Situation) -> Correction:
    """The log-odds against neutral rise by ν · log(3 · mean chance of neutral), if that is above zero.

    A network that misses a new domain's cues falls back on neutral. No score changes its side.
    """
    if not (at.settings.rebalance and at.novelty(at.lead)):
        return correction
    chances = replace(at.source, correction=correction).outputs(at.target).get("chances")
    excess = 1.0 if chances is None else len(CLASSES) * chances[:, CLASSES.index("neutral")].mean()
    return replace(correction, opinion=at.novelty(at.lead) * float(np.log(max(excess, 1))))


STEPS = (restandardise, reweigh, smooth, reteach, rebalance)
