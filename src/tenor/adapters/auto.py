"""`auto`: adaptation without labels, source data or gradient steps. docs/adapting.md has the evidence for each step."""

import numpy as np

from tenor.adapters.auto_steps import STEPS, AutoSettings, Situation
from tenor.adapters.base import Adapted, Adapter
from tenor.data.store import Store
from tenor.nn.optimisation import Run
from tenor.scoring.correction import Correction
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import Profile, Shift, measure_shift


def _is_noise(profile: Profile, shift: Shift, samples: int, settings: AutoSettings) -> bool:
    """Its features varied together along the label's direction, and now do no more so than independent ones would."""
    by_chance = 1 + settings.standard_errors * np.sqrt(2 / samples)
    return bool(shift.coherence < np.exp(-settings.displaced) and shift.coherence * profile.coherence < by_chance)


def _can_do_without(noisy: list[str], at: Situation) -> bool:
    """Only in the source's own domain, and if what is left is at least half as reliable."""
    left, lost = (max(at.source.profiles[m].reliability for m in names) for names in (at.shifts, noisy))
    return 2 * left >= lost and not any(map(at.novelty, at.shifts))


def _changes(correction: Correction, at: Situation) -> list[str]:
    changes = [f"Stopped using {name}, whose features have turned to noise." for name in correction.muted]
    for name in correction.repairs:
        changes.append(
            f"Repaired {name}, whose features were rescaled or offset."
            if at.is_displaced(name)
            else f"Allowed for the recording conditions of {name}."
        )
    if correction.smoothing:
        changes.append(f"Reordered the {correction.lead} scores, by what varies most in the new data.")
    if correction.others != 1:
        changes.append(f"Gave the old reading of all but {correction.lead} {correction.others:.0%} of its weight.")
    changes += [f"Learned to read {name} from the {correction.lead} scores." for name in correction.readouts]
    if correction.opinion:
        changes.append("Made it slower to answer neutral, which is what it falls back on in an unfamiliar domain.")
    return changes


def adapt(scorer: Scorer, target: Store, settings: AutoSettings, run: Run) -> Adapted:
    # The profiles describe the network's own training data, so an earlier correction is replaced and not built on.
    source, profiles = scorer.corrected(None, target), scorer.profiles
    counts = {name: int(steps.present.sum()) for name, steps in target.features.items() if name in profiles}
    shifts = {m: measure_shift(profiles[m], target.features[m]) for m in counts if counts[m] >= settings.least_samples}
    if not shifts:
        return Adapted(scorer, [], f"It takes {settings.least_samples} samples of one of its modalities to adapt on.")
    noisy = [name for name, shift in shifts.items() if _is_noise(profiles[name], shift, counts[name], settings)]
    at = Situation(source, target, {m: shift for m, shift in shifts.items() if m not in noisy}, settings, run.seed)
    if noisy and not (at.shifts and _can_do_without(noisy, at)):
        return Adapted(scorer, [], f"The {noisy[0]} features look like noise, and nothing else here can be relied on.")
    correction = Correction(muted=tuple(noisy))
    for step in STEPS:
        correction = step(correction, at)
    if changes := _changes(correction, at):
        return Adapted(scorer.corrected(correction, target), changes)
    if any(map(at.novelty, at.shifts)):
        return Adapted(source, [], "The data is new to it, but doesn't show how to do better. A few labels would.")
    return Adapted(source, [], "This data looks like its training data, so there is nothing to gain.")


AUTO = Adapter(AutoSettings, adapt, moves=None, learns_modalities=True, repairs=True)
