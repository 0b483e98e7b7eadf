"""Learning from a few classes: two logistic regressions on top of the model's own evidence.

One is for the side, on the polar samples, and one for being polar at all. Each has normal priors, centred on leaving
the model as it is, and weighs a class by the inverse root of its size.
"""

from dataclasses import replace

import numpy as np

from tenor.adapters.from_scores import with_intervals_for
from tenor.data.labels import CLASSES, classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.scoring.refinement import Lesson, Refinement, with_more_weights
from tenor.scoring.scorer import Scorer, answer_of
from tenor.scoring.source_profile import pooled_matrix

# The priors' standard deviations. The last is of the whole sum over one modality's features.
_OFFSET, _GAIN, _BIAS, _READOUT = 1.0, 0.15, 0.5, 1.5
_TYPICAL_EVIDENCE = 2.5  # a network that is surer than this gets wider priors, or few labels could not move it
_NEUTRAL, _POSITIVE = CLASSES.index("neutral"), CLASSES.index("positive")


def _most_probable(design: np.ndarray, offsets: np.ndarray, is_yes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A logistic regression's coefficients, each with a standard normal prior."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offsets + design @ coefficients
        loss = weights @ (np.logaddexp(0, logits) - is_yes * logits) + coefficients @ coefficients / 2
        return loss, design.T @ (weights * (expit(logits) - is_yes)) + coefficients

    return minimize(loss_and_gradient, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x


def _added(earlier: Lesson, coefficients: np.ndarray, scalings: dict[str, Scaling]) -> Lesson:
    """The one lesson that does what the earlier one and then this one would."""
    gain, bias, weights = float(coefficients[0]), float(coefficients[1]), coefficients[2:]
    readouts = {
        name: replace(readout, weights=(1 + gain) * readout.weights) for name, readout in earlier.readouts.items()
    }
    readouts = with_more_weights(readouts, weights, scalings)
    return Lesson((1 + gain) * (1 + earlier.gain) - 1, (1 + gain) * earlier.bias + bias, readouts)


def _with_offset(scorer: Scorer, known: Store, classes: np.ndarray) -> Scorer:
    """Harsher raters move both of a classifier's boundaries one way, which neither regression can do alone."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    logits, earlier = scorer.outputs(known)["prediction"], scorer.refinement or Refinement()

    def loss(offset: float) -> float:
        log_chances = log_softmax(logits + offset * np.array([-1, 0, 1]), 1)
        return float((offset / _OFFSET) ** 2 / 2 - log_chances[np.arange(len(classes)), classes].sum())

    return scorer.refined(replace(earlier, offset=earlier.offset + float(minimize_scalar(loss).x)), known.fingerprints)


def learn_classes(scorer: Scorer, known: Store, scalings: dict[str, Scaling]) -> Scorer:
    """For a network that gives chances."""
    classes = classes_of(known.common_labels())
    scorer = _with_offset(scorer, known, classes) if scorer.network.shape.task == "classification" else scorer
    evidence = answer_of(scorer.outputs(known)).evidence.numpy()
    weights = (np.bincount(classes) + 1.0)[classes] ** -0.5
    weights /= weights.mean()
    features = [pooled_matrix(known.features[name], scaling) for name, scaling in scalings.items()]
    widths = np.concatenate([[_BIAS], *(np.full(s.width, _READOUT / s.width**0.5) for s in scalings.values())])
    questions = [(classes == _POSITIVE, classes != _NEUTRAL), (classes != _NEUTRAL, np.ones(len(known), bool))]
    refinement, lessons = scorer.refinement or Refinement(), []
    for kind, (is_yes, counts) in enumerate(questions):
        priors = np.append(_GAIN, widths * max(np.abs(evidence[:, kind]).mean() / _TYPICAL_EVIDENCE, 1))
        design = np.column_stack([evidence[:, kind], np.ones(len(known)), *features]) * priors
        coefficients = priors * _most_probable(design, evidence[:, kind], is_yes, weights * counts)
        lessons.append(
            _added(refinement.lessons[kind] if refinement.lessons else Lesson(0, 0, {}), coefficients, scalings)
        )
    return with_intervals_for(scorer.refined(replace(refinement, lessons=tuple(lessons)), known.fingerprints), known)
