"""What an adaptation found and did."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tenor.adapters.base import Adapted, Adapter, HeldOut
from tenor.adapters.collapse import collapse, rank_agreement
from tenor.data.labels import CLASSES, COMMON_RANGE, LabelRange, convert
from tenor.data.store import Store
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import evenly_spaced, measure_shift

_SAMPLES_FOR_TRUST = 300


@dataclass(frozen=True)
class ModalityReport:
    name: str
    samples: int
    shift: float | None  # in the source's standard deviations, beyond what labels explain; None if it is new
    stretch: float | None  # the ratio of the features' spread to the source's
    trust_before: float  # its share of the say in the scores
    trust_after: float


@dataclass(frozen=True)
class AdaptationReport:
    method: str
    samples: int
    changes: list[str]
    kept_source: str | None  # why the model was left as it was
    collapse: str | None  # what is wrong with the adapted model's scores
    modalities: list[ModalityReport]
    label_range: LabelRange
    before: np.ndarray = field(repr=False)  # each sample's score, on `label_range`
    after: np.ndarray = field(repr=False)
    details: dict[str, np.ndarray] = field(repr=False)
    relabelled: dict[tuple[str, str], int]  # how many samples went from one label to another, the most first
    held_out: HeldOut | None  # if labels were given
    unreadable: int = 0

    @property
    def rank_agreement(self) -> float:
        return rank_agreement(self.before, self.after)


def _trust(scorer: Scorer, target: Store, scores: np.ndarray) -> dict[str, float]:
    """How far the scores move when each modality is taken away, as shares. This needs nothing from the network."""
    if len(target.features) == 1:
        return dict.fromkeys(target.features, 1.0)
    rows = evenly_spaced(np.arange(len(target)), _SAMPLES_FOR_TRUST)
    some = target.select(rows)
    moves = {name: float((scores[rows] - scorer.score(some.without(name)).score).std()) for name in target.features}
    return {name: move / max(sum(moves.values()), 1e-9) for name, move in moves.items()}


def build_report(
    method: str, adapter: Adapter, source: Scorer, adapted: Adapted, target: Store, unreadable: int
) -> AdaptationReport:
    old, new = source.score(target), adapted.scorer.score(target)
    before, after = old.score, new.score
    moves = Counter(
        (CLASSES[was], CLASSES[now]) for was, now in zip(old.classes, new.classes, strict=True) if was != now
    )
    trust_before, trust_after = _trust(source, target, before), _trust(adapted.scorer, target, after)
    modalities = []
    for name, sequences in target.features.items():
        shift = measure_shift(source.profiles[name], sequences) if name in source.profiles else None
        rest, stretch = (shift.rest, shift.stretch) if shift else (None, None)
        modalities.append(
            ModalityReport(name, int(sequences.present.sum()), rest, stretch, trust_before[name], trust_after[name])
        )
    return AdaptationReport(
        method,
        len(target),
        adapted.changes,
        adapted.kept_source,
        None if adapter.repairs else collapse(before, after),
        modalities,
        source.label_range,
        convert(before, COMMON_RANGE, source.label_range),
        convert(after, COMMON_RANGE, source.label_range),
        adapted.details,
        dict(moves.most_common()),
        adapted.held_out,
        unreadable,
    )
