"""Refining a model with a few labelled samples, if they help."""

from dataclasses import replace

import numpy as np

from tenor.adapters.base import Adapted, HeldOut
from tenor.adapters.from_classes import learn_classes
from tenor.adapters.from_scores import learn_scores
from tenor.data.labels import classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.evaluation.metrics import f1
from tenor.scoring.refinement import Refinement
from tenor.scoring.scorer import Scorer, Scores

_FOLDS = 5


def _scalings(scorer: Scorer, target: Store) -> dict[str, Scaling]:
    """The target's own statistics, except where earlier labels were learned under others."""
    muted = scorer.correction.muted if scorer.correction else ()
    earlier = (scorer.refinement or Refinement()).all_readouts
    return {
        name: earlier[name].scaling if name in earlier else Scaling.fit(steps.pooled())
        for name, steps in target.without(*muted).features.items()
    }


def refine(source: Scorer, adapted: Adapted, target: Store, known: Store) -> Adapted:
    """The adapted model with what the labels teach. If that is no better on held-out labels, the source."""
    scorer, labels = adapted.scorer, known.common_labels()
    by_class = known.labels_are_classes or scorer.network.shape.task == "classification"
    learn = learn_classes if by_class and "chances" in scorer.outputs(known) else learn_scores
    scalings = _scalings(scorer, target)

    def answers(scores: Scores) -> np.ndarray:
        return scores.classes if by_class else scores.score

    def measured(guesses: np.ndarray) -> float:
        if by_class:
            return float(f1(classes_of(labels), guesses, np.ones((1, len(labels))), macro=True)[0])
        return float(np.abs(guesses - labels).mean())

    before = answers(source.score(known))
    after, folds = np.empty_like(before), np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    for held in np.unique(folds)[:, None] == folds:
        after[held] = answers(learn(scorer, known.select(~held), scalings).score(known.select(held)))
    held_out = HeldOut(len(known), "macro-F1" if by_class else "mean error on ±3", measured(before), measured(after))
    if not (held_out.after > held_out.before if by_class else held_out.after < held_out.before):
        return Adapted(source, [], "The labels showed no gain.", held_out=held_out)
    changes = [*adapted.changes, f"Learned from {len(known):,} labels."]
    return replace(adapted, scorer=learn(scorer, known, scalings), changes=changes, kept_source=None, held_out=held_out)
