"""Refining a model with a few labelled samples, and choosing which samples to label."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tenor.calibration import Calibration, conformal_reach, neutral_band
from tenor.correction import Correction, Readout, polarity_of
from tenor.data.labels import LIMIT, LabelRange, classes_of
from tenor.data.readers.manifest import manifest_columns, read_manifest
from tenor.data.readers.tables import from_frame, read_table
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.errors import TenorError, some_of
from tenor.progress import log
from tenor.scorer import Scorer
from tenor.source_profile import pooled_matrix, some_present

LEAST_LABELS = 16
# How far a new domain is expected to move the offset, the log of the slope, and the neutral logit.
_PRIOR_WIDTHS = np.array([0.5, 0.3, 1.0])
_PENALTIES = np.logspace(-1, 2, 7)
_MOST_LABELS_FOR_FEATURES = 4000


def attach_labels(target: Store, table: Any, stated: LabelRange | None, model_range: LabelRange) -> Store:
    """The target's samples that a table of `id` and `label` names, with those labels.

    So few labels don't reveal their scale. It is the stated one, or else the model's.
    """
    if isinstance(table, str | os.PathLike):
        read = read_table(Path(table), manifest_columns())
    else:
        rows = (
            {"id": list(table), "label": list(table.values())}
            if isinstance(table, Mapping) and "id" not in table
            else table
        )
        read = from_frame(rows, manifest_columns(), "the labels")
    if "label" not in read.frame.columns or not {"id", "clip_id"} & set(read.frame.columns):
        raise TenorError(f"{read.origin} needs the columns id and label; it has {some_of(read.frame.columns)}.")
    given = read_manifest(read, Path.cwd()).labelled()
    # The segments of a recording share its id, and differ in their start.
    keys = ["id", *(["start"] if "start" in given.samples.columns and "start" in target.samples.columns else [])]
    labels = given.samples.select(*keys, "label").unique(maintain_order=True)
    if len(repeated := labels.filter(labels.select(keys).is_duplicated())):
        raise TenorError(f"{read.origin} gives different labels for the id {repeated['id'][0]}.")
    if len(strays := labels.join(target.samples, keys, how="anti", nulls_equal=True)):
        log.warning("%d labelled ids are not among the samples: %s.", len(strays), some_of(strays["id"]))
    samples = target.samples.join(labels, keys, how="left", nulls_equal=True, maintain_order="left")
    known = Store(samples, target.features, target.fingerprints, given.label_range, given.labels_are_classes).labelled()
    if len(known) < LEAST_LABELS:
        raise TenorError(f"{read.origin} labels {len(known)} of the samples; it takes at least {LEAST_LABELS}.")
    if known.labels_are_classes or stated:
        return known.with_range(stated)
    if target.label_range is None and np.nanmin(known.labels) >= sum(model_range) / 2:
        raise TenorError(
            f"No label in {read.origin} is negative, so their scale is unclear. Pass --label-range LOW HIGH."
        )
    scale = target.label_range or model_range
    log.info("Reading the labels on a scale from %g to %g. Pass --label-range if theirs is another.", *scale)
    return known.with_range(scale)


def _fit_line(prediction: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The most probable offset, log-slope and neutral offset, under a prior that leaves the model as it is."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    polarity = polarity_of(prediction).astype(np.float64)
    error = max(np.abs(polarity - labels).mean(), 0.1)

    def cost(line: np.ndarray) -> float:
        moved = np.exp(line[1]) * polarity + line[0]
        if prediction.shape[1] == 1:
            misfit = np.hypot(moved - labels, 0.3 * error).sum() / error
        else:
            logits = prediction + (moved - polarity)[:, None] * [-1, 0, 1] + [0, line[2], 0]
            misfit = -log_softmax(logits, 1)[np.arange(len(labels)), classes_of(labels)].sum()
        return float(misfit + np.square(line / _PRIOR_WIDTHS).sum() / 2)

    return minimize(cost, np.zeros(3)).x


def _fit_features(features: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Ridge weights for what the line leaves, and their leave-one-out errors, if those are clearly smaller."""
    values, vectors = np.linalg.eigh(features @ features.T)
    fits = []
    for penalty in _PENALTIES:
        dual = vectors @ (vectors.T @ residuals / (values + penalty))
        fits.append((dual, dual / (np.square(vectors) @ (1 / (values + penalty)))))
    dual, errors = min(fits, key=lambda fit: np.square(fit[1]).mean())
    gains = np.square(residuals) - np.square(errors)
    return (features.T @ dual, errors) if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) else None


def refine(scorer: Scorer, target: Store, known: Store) -> tuple[Scorer, list[str]]:
    labels, correction = known.common_labels(), scorer.correction or Correction()
    offset, steepness, neutral = _fit_line(scorer.outputs(known)["prediction"], labels).tolist()
    slope = float(np.exp(steepness))
    correction = replace(
        correction,
        slope=slope * correction.slope,
        offset=slope * correction.offset + offset,
        neutral_offset=correction.neutral_offset + neutral,
    )
    refined = scorer.corrected(correction, target)
    changes = [f"From {len(known):,} labels: scaled the scores by {slope:.2f} and moved them by {offset:+.2f} (on ±3)."]

    some = known.select(np.arange(len(known))[:_MOST_LABELS_FOR_FEATURES])
    residuals = some.common_labels() - refined.score(some).score
    usable = [name for name, steps in target.features.items() if steps.present.any() and name not in correction.muted]
    readouts = {
        m: correction.readouts.get(m)
        or Readout(Scaling.fit(target.features[m].pooled()), np.zeros(target.widths[m], np.float32))
        for m in usable
    }
    blocks = [pooled_matrix(some.features[m], readouts[m].scaling) / np.sqrt(target.widths[m]) for m in usable]
    optimism = 1.0
    if fit := _fit_features(np.concatenate(blocks, 1, dtype=np.float64), residuals):
        unit = correction.slope * (1 if scorer.network.shape.outputs == 1 else LIMIT / 2)
        for name, weights in zip(usable, np.split(fit[0], np.cumsum([b.shape[1] for b in blocks])[:-1]), strict=True):
            added = weights / np.sqrt(len(weights)) / unit
            readouts[name] = replace(readouts[name], weights=(readouts[name].weights + added).astype(np.float32))
        refined = scorer.corrected(replace(correction, readouts={**correction.readouts, **readouts}), target)
        fitted = some.common_labels() - refined.score(some).score
        optimism = max(float(np.abs(fit[1]).mean() / max(np.abs(fitted).mean(), 1e-6)), 1.0)
        changes.append("Fitted what was left of their errors to the features.")
    return replace(refined, calibration=_recalibrated(refined, known, optimism)), changes


def _recalibrated(scorer: Scorer, known: Store, optimism: float) -> Calibration:
    """Interval widths from the new labels, and a neutral band that moves toward theirs as they grow in number."""
    labels, scores, old = known.common_labels(), scorer.score(known), scorer.calibration
    widths = old.half_widths(list(scorer.scalings), known.presence(scorer.scalings), scores.spread)
    stretch = optimism * conformal_reach(np.abs(scores.score - labels) / widths.clip(min=1e-6))
    share = len(known) / (len(known) + LEAST_LABELS)
    low, high = (1 - share) * np.array(old.neutral) + share * np.array(neutral_band(scores.score, labels))
    reaches = {name: reach * (stretch or 1) for name, reach in old.reach.items()}
    return replace(old, reach=reaches, neutral=(float(low), float(high)))


def most_informative(scorer: Scorer, target: Store, count: int) -> np.ndarray:
    """Rows worth labelling: the most typical sample from each of `count` equal slices of the scores.

    Labels mostly set an offset and a slope, which even cover of the range pins down best. Choosing the most
    uncertain samples would bunch them around zero.
    """
    if count < 1:
        raise TenorError("Ask for at least one sample.")
    rows = np.flatnonzero(target.has_any(scorer.scalings))
    if not len(rows):
        raise TenorError("No sample has a modality that the model reads.")
    store = target.select(rows).pooled()
    steps = max(store.features.values(), key=lambda sequences: sequences.present.sum() * sequences.width)
    features = pooled_matrix(steps, Scaling.fit(steps.select(some_present(steps))))
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-9)
    slices = np.array_split(np.argsort(scorer.score(target.select(rows)).score, kind="stable"), min(count, len(rows)))
    return np.sort([rows[part[(features[part] @ features[part].mean(0)).argmax()]] for part in slices])
