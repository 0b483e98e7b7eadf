"""`auto`: adaptation without labels, source data or gradient steps.

1. Repair. A modality that was rescaled or offset is standardised anew, except for the part of its shift
   that a change of labels explains.
2. Smooth. The most reliable modality, the lead, is regressed on its own target features under a heavy
   penalty. That drops directions in which the target hardly varies, where the source's weights are noise.
   A displaced lead is left out of this: there the old scores are too poor a teacher. So is a tuned one, whose
   weights were learned along with its features, and are not noise.
3. Re-teach. The lead's score is regressed on each other modality, and the fit is added back.

Smoothing only reorders scores, and re-teaching adds terms of mean zero, so a target that really is more
negative stays so.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from tenor.adapters.base import Adapted, Adapter
from tenor.adapters.collapse import collapse
from tenor.data.scaling import Scaling
from tenor.data.splits import shuffled_positions
from tenor.data.store import Store
from tenor.nn.optimisation import Run
from tenor.nn.ridge import FOLDS, Ridge, products
from tenor.scoring.correction import Correction, Readout, polarity_of, reader_of
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import (
    Profile,
    Shift,
    correlation,
    evenly_spaced,
    measure_shift,
    pooled_matrix,
    some_present,
)
from tenor.settings import Count, Positive, Settings, Share, Weight

# Shifts, in standard deviations. Below the first, data is of the source's domain; past the second it is clearly
# of another; past the third no change of language, speaker or topic explains it.
_SAME_DOMAIN, _OTHER_DOMAIN, _DISPLACED = 0.15, 0.25, 0.75
_RESCALED = 2.0  # a ratio of spreads that no change of domain explains
# How much of the lead's correlation with the truth is taken to survive in another domain.
_SURVIVING_RELIABILITY = 0.75
_LEAST_RELIABILITY = 0.15
_RELIABLE_ALONE = 0.3  # under this, muting noise would leave little more than the source's mean label
# Features are structured if this much variance gathers along the label's direction, and noise if they keep only
# that share of it.
_STRUCTURED, _NOISE = 4.0, 0.15
_KNOTS = 41
_SAMPLES_FOR_COLLAPSE = 600  # a collapse is plain in a few hundred scores


class AutoSettings(Settings):
    least_samples: Count = 50
    repair: bool = True
    smoothing: Share = 0.6  # the smoothed score's share in the lead's
    penalty: Positive = 100.0  # of the smoothing regression, in units of one feature's variance
    reteaching: Weight = 1.0  # scales the weight 1/ρ² - 1


def _strangeness(shift: Shift) -> float:
    return float(np.clip((shift.rest - _SAME_DOMAIN) / (_OTHER_DOMAIN - _SAME_DOMAIN), 0, 1))


def _is_displaced(shift: Shift, rest_unchanged: bool) -> bool:
    """Where another modality shows that the domain is the same, even a small shift is an artefact."""
    limit, stretch = (_OTHER_DOMAIN, 1.25) if rest_unchanged else (_DISPLACED, _RESCALED)
    return shift.rest > limit or not 1 / stretch < shift.stretch < stretch


def label_shift(profiles: dict[str, Profile], shifts: dict[str, Shift], samples: int) -> float:
    """The change of mean label, from all modalities. One whose shift is mostly something else counts for little."""
    precisions = np.array(
        [
            np.square(profiles[name].slope).sum() / max(profiles[name].coherence, 1) / (shift.rest**2 + 1 / samples)
            for name, shift in shifts.items()
        ]
    )
    return float(precisions @ [shift.label for shift in shifts.values()] / (precisions.sum() + 1))


def repaired_scaling(steps: Scaling, profile: Profile, shift: Shift, label: float) -> Scaling:
    """A scaling under which the target looks like the source, moved by `label`."""
    source, target = profile.scaling, shift.scaling
    varies = np.isfinite(source.std) & np.isfinite(target.std)
    source_std, target_std = np.where(varies, source.std, 1), np.where(varies, target.std, 1)
    stretch = target_std / source_std
    expected = source.mean + label * profile.slope * source_std
    return Scaling((target.mean + (steps.mean - expected) * stretch).astype(np.float32), steps.std * stretch)


@dataclass
class _Adaptation:
    source: Scorer
    target: Store
    settings: AutoSettings
    seed: int
    correction: Correction = field(default_factory=Correction)
    changes: list[str] = field(default_factory=list)
    displaced: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pooled = self.target.pooled()
        self.usable = [m for m, s in self.pooled.features.items() if s.present.sum() >= self.settings.least_samples]
        profiles = self.source.profiles
        self.shifts = {m: measure_shift(profiles[m], self.pooled.features[m]) for m in self.usable if m in profiles}

    def polarity(self, store: Store) -> np.ndarray:
        """The network's, after repairs."""
        scorer = replace(self.source, correction=Correction(self.correction.repairs, self.correction.muted))
        return polarity_of(scorer.outputs(store)["prediction"]).astype(np.float64)

    def noisy_modalities(self) -> list[str]:
        profiles = self.source.profiles
        return [
            m for m, shift in self.shifts.items() if profiles[m].coherence > _STRUCTURED and shift.coherence < _NOISE
        ]

    def is_same_domain(self) -> bool:
        """Whether some modality, which isn't noise, looks as it did in the source."""
        sound = (shift for name, shift in self.shifts.items() if name not in self.noisy_modalities())
        return any(shift.rest < _SAME_DOMAIN and not _is_displaced(shift, True) for shift in sound)

    def repair(self) -> None:
        profiles, same_domain, muted = self.source.profiles, self.is_same_domain(), self.noisy_modalities()
        self.changes += [f"Stopped using {m}: its features have lost their structure, as noise would." for m in muted]
        self.shifts = {name: shift for name, shift in self.shifts.items() if name not in muted}
        label = label_shift(profiles, self.shifts, len(self.target))
        self.displaced = [name for name, shift in self.shifts.items() if _is_displaced(shift, same_domain)]
        repairs = {}
        for name in self.displaced if self.settings.repair else []:
            scaling = repaired_scaling(self.source.scalings[name], profiles[name], self.shifts[name], label)
            rescaled = not 1 / _RESCALED < self.shifts[name].stretch < _RESCALED
            if same_domain or rescaled or self._moves_scores(name, scaling):
                repairs[name] = scaling
                self.changes.append(f"Standardised {name} anew: it was rescaled or offset.")
        self.correction = Correction(repairs, tuple(muted))
        if same_domain:
            self.shifts |= {name: replace(self.shifts[name], rest=0.0) for name in repairs}

    def _moves_scores(self, name: str, scaling: Scaling) -> bool:
        """In a new domain a repair is a guess. It is worth its risk only if the scores are clearly off without it."""
        store = self.target.select(some_present(self.target.features[name])).only([name])
        before, after = (
            polarity_of(replace(self.source, correction=Correction(repairs)).outputs(store)["prediction"])
            for repairs in ({}, {name: scaling})
        )
        spread = max(after.std(), 1e-6)
        return bool(abs(before.mean() - after.mean()) > 0.25 * spread or not 2 / 3 < before.std() / spread < 1.5)

    def choose_lead(self) -> str | None:
        profiles = self.source.profiles
        reliable = [name for name in self.shifts if profiles[name].reliability >= _LEAST_RELIABILITY]
        return max(
            reliable, key=lambda m: profiles[m].reliability * self.pooled.features[m].present.mean(), default=None
        )

    def smooth(self, lead: str, own: np.ndarray) -> None:
        sequences = self.pooled.features[lead]
        scaling, scores = self.shifts[lead].scaling, own[sequences.present]
        features = pooled_matrix(sequences, scaling)[sequences.present]
        share = self.settings.smoothing * _strangeness(self.shifts[lead]) * len(scores) / (len(scores) + 100)
        if share < 0.05 or scores.std() < 1e-6:
            return
        covariance = features.T @ features / len(features) + self.settings.penalty * np.eye(scaling.width)
        weights = np.linalg.solve(covariance, features.T @ (scores - scores.mean()).astype(np.float32))
        weights *= share / (1 - share) * scores.std() / max((features @ weights).std(), 1e-9)
        levels = np.linspace(0, 1, _KNOTS)
        knots = np.stack([np.quantile(scores + features @ weights, levels), np.quantile(scores, levels)])
        # Later samples may be more extreme than any seen here, so the map goes on in a straight line.
        beyond = 100 * np.ptp(knots, axis=1, keepdims=True)
        knots = np.hstack([knots[:, :1] - beyond, knots, knots[:, -1:] + beyond])
        self.correction = replace(self.correction, smoothing=Readout(scaling, weights.astype(np.float32)), knots=knots)
        self.changes.append(f"Smoothed the {lead} score along the directions in which the new data varies.")

    def weigh_others(self, lead: str, own: np.ndarray) -> None:
        """Keep the source's reading of the other modalities as far as it still agrees with the lead."""
        others = [name for name in self.shifts if name != lead]
        both = self.pooled.features[lead].present & self.pooled.has_any(others)
        strange = _strangeness(self.shifts[lead])
        # If nothing has visibly moved, a disagreement doesn't show which side is wrong.
        if both.sum() < self.settings.least_samples or not (strange or set(others) & set(self.correction.repairs)):
            return
        doubt = 2 * (1 - strange) / np.sqrt(both.sum())
        expected = self.source.profiles[lead].agreement
        if expected is None:
            return
        agreement = correlation(own[both], self.polarity(self.target.only(others))[both])
        weight = float(np.clip((agreement + doubt) / max(expected, 0.1), 0, 1))
        weight = max(weight, 1 - strange) if not set(others) & set(self.correction.repairs) else weight
        if weight < 0.9:
            self.correction = replace(self.correction, others=weight)
            self.changes.append(
                f"Kept {weight:.0%} of the old reading of {' and '.join(others)}, for disagreeing with {lead}."
            )

    def reteach(self, lead: str, teacher: np.ndarray) -> None:
        strange = _strangeness(self.shifts[lead])
        reliability = self.source.profiles[lead].reliability * (1 - strange * (1 - _SURVIVING_RELIABILITY))
        # Noise in the teacher shrinks the fit by ρ², and the lead already carries ρ² of what it says.
        full_weight = self.settings.reteaching * min(1 / reliability**2 - 1, 3)
        for name in self.usable:
            known = name in self.source.profiles
            weight = full_weight * (max(1 - self.correction.others, strange) if known else 1)
            both = self.pooled.features[lead].present & self.pooled.features[name].present
            if name == lead or weight < 0.05 or both.sum() < self.settings.least_samples:
                continue
            readout = self._taught(self.pooled.select(both), name, teacher[both], weight)
            if readout is not None:
                self.correction = replace(self.correction, readouts={**self.correction.readouts, name: readout})
                self.changes.append(f"{'Re-taught' if known else 'Learned'} {name} from the {lead} score.")

    def _taught(self, paired: Store, name: str, teacher: np.ndarray, weight: float) -> Readout | None:
        """None unless the fit holds on groups that it has not seen."""
        scaling = Scaling.fit(paired.features[name])
        features = torch.from_numpy(pooled_matrix(paired.features[name], scaling))
        folds = torch.from_numpy((shuffled_positions(paired.groups, self.seed) * FOLDS).astype(np.int64))
        targets, ones = torch.from_numpy(teacher - teacher.mean())[:, None], torch.ones(len(paired))
        fit = Ridge(products(features, None, folds, ones)).fit(products(features, targets, folds, ones))
        held_out = fit.out_of_fold(features, folds) - fit.held_out[folds, -1]
        evidence = correlation(held_out[:, 0].numpy(), teacher)
        if evidence < max(2 / np.sqrt(len(paired)), 0.08):
            return None
        # A modality that echoes the lead closely has little to add, and the weight would only inflate scores.
        weight = min(weight, 0.6 / evidence * (1 - evidence))
        return Readout(scaling, (weight * fit.weights[:-1, 0]).float().numpy())

    def why_unchanged(self) -> str:
        if not self.shifts:
            return f"None of the model's modalities is present in {self.settings.least_samples} samples."
        if not any(map(_strangeness, self.shifts.values())):
            return "This data looks like the model's training data, so there is nothing to gain."
        return "The features have shifted, but nothing in them shows how to do better. A few labels would."

    def run(self) -> None:
        self.repair()
        lead = self.choose_lead()
        if lead is None or self.correction.muted:
            return
        own = self.polarity(self.target.only([lead]))
        self.correction = replace(
            self.correction, lead=lead, lead_mean=float(own[self.pooled.features[lead].present].mean())
        )
        if lead not in self.displaced and not self.source.fingerprints[lead].is_tuned:
            self.smooth(lead, own)
        self.weigh_others(lead, own)
        self.reteach(lead, self.correction.lead_score(reader_of(self.pooled), torch.from_numpy(own)).numpy())


def adapt(scorer: Scorer, target: Store, settings: AutoSettings, run: Run) -> Adapted:
    if len(target) < settings.least_samples:
        return Adapted(scorer, [], f"{len(target)} samples are too few to adapt on; it takes {settings.least_samples}.")
    # The profiles describe the network's own training data, so an earlier correction is replaced and not built on.
    adaptation = _Adaptation(scorer.corrected(None, target), target, settings, run.seed)
    noisy = adaptation.noisy_modalities()
    sound = [scorer.profiles[name].reliability for name in adaptation.shifts if name not in noisy]
    if noisy and not (adaptation.is_same_domain() and max(sound) >= _RELIABLE_ALONE):
        return Adapted(scorer, [], f"The {noisy[0]} features look like noise, and nothing else here can be relied on.")
    adaptation.run()
    if not adaptation.changes:
        return Adapted(adaptation.source, [], adaptation.why_unchanged())
    adapted = scorer.corrected(adaptation.correction, target)
    some = target.select(evenly_spaced(np.arange(len(target)), _SAMPLES_FOR_COLLAPSE))
    before, after = adaptation.polarity(some), polarity_of(adapted.outputs(some)["prediction"])
    if failure := collapse(before, after):
        return Adapted(scorer, [], f"Adaptation was tried and discarded: {failure}")
    return Adapted(adapted, adaptation.changes)


AUTO = Adapter(AutoSettings, adapt, moves=None, learns_modalities=True, discards_collapse=True)
