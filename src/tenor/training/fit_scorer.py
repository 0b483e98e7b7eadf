"""From a labelled store to a calibrated scorer."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch

from tenor.data.fingerprint import digest
from tenor.data.scaling import Scaling
from tenor.data.splits import shuffled_positions
from tenor.data.store import Store
from tenor.methods import find_method
from tenor.nn.network import Shape, Task
from tenor.nn.optimisation import Run, seeded
from tenor.nn.trainer import Labelled, Trainer
from tenor.scoring.calibration import (
    LEAST_SAMPLES,
    Calibration,
    class_thresholds,
    conformal_reach,
    neutral_band,
    pattern_name,
)
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import Profile, coherence, correlation, pooled_matrix, some_present
from tenor.system.errors import TenorError
from tenor.system.wording import option
from tenor.training.tune_encoder import TuningSettings, tune, with_tuned_text

_LEAST_TRAINING_SAMPLES = 4
_MOST_MODALITIES_IN_PATTERNS = 5


def training_splits(store: Store) -> tuple[Store, Store]:
    """Labelled training and validation samples. Validation is cut from training, by group, if there is none."""
    store.known_range()
    usable = ~np.isnan(store.labels) & store.has_any()
    train, valid = store.select(usable & store.in_split("train")), store.select(usable & store.in_split("valid"))
    if len(train) < _LEAST_TRAINING_SAMPLES:
        raise TenorError(
            f"Training needs at least {_LEAST_TRAINING_SAMPLES} labelled samples with features in the split 'train', "
            f"and found {len(train)}."
        )
    if not len(valid):
        positions = shuffled_positions(train.groups)
        held = positions >= min(0.85, positions.max())
        train, valid = train.select(~held), train.select(held)
    return train, valid


def fit_scorer(
    store: Store,
    method: str,
    task: Task | None,
    settings: Mapping[str, Any] | None,
    run: Run,
    device: torch.device,
    tuning: TuningSettings | None = None,
) -> Scorer:
    """With `tuning`, the store's text features are those of the encoder's frozen part."""
    network_type = find_method(method)
    parsed = network_type.settings_type.parse(settings, method)
    task = task or ("classification" if store.labels_are_classes else "regression")
    if task not in ("regression", "classification"):
        raise TenorError(f"{option('task')} is regression or classification, not '{task}'.")
    train, valid = training_splits(store)
    updates = tune(train, valid, task, tuning, run, device) if tuning else {}
    if updates:
        train, valid = (with_tuned_text(part, updates, device, network_type.pooled) for part in (train, valid))
    train = train.only(name for name, sequences in train.features.items() if sequences.present.any())
    valid = valid.only(train.features)
    if network_type.pooled:
        train, valid = train.pooled(), valid.pooled()
    with seeded(run.seed, "initialisation"):
        network = network_type(Shape(train.widths, task), parsed).to(device)
    record = {"step": "train", "method": method, "seed": run.seed, "train": len(train), "valid": len(valid)}
    record |= {"tuning": tuning.model_dump()} if tuning else {}
    scalings = {name: Scaling.fit(sequences) for name, sequences in train.features.items()}
    scorer = Scorer(
        method, network, scalings, train.fingerprints, store.known_range(), history=(record,), text_updates=updates
    )
    run.identity = digest(train.checksum(), valid.checksum(), task)
    fitted, held_out = (Labelled(scorer.feed(part), part.common_labels()) for part in (train, valid))
    with seeded(run.seed, "fit"):
        network.fit(Trainer(fitted, held_out, run))
    return replace(calibrate(scorer, valid), profiles={name: _profile(scorer, name, train, valid) for name in scalings})


def _profile(scorer: Scorer, name: str, train: Store, valid: Store) -> Profile:
    rows = some_present(train.features[name])
    pooled, labels = train.features[name].select(rows).pooled(), train.common_labels()[rows]
    scaling = Scaling.fit(pooled)
    features = pooled_matrix(pooled, scaling)
    slope = features.T @ ((labels - labels.mean()) / len(labels) / max(labels.var(), 1e-6)).astype(np.float32)
    reliability, agreement = 0.0, None
    if len(valid := valid.select(valid.has_any([name]))):
        alone, paired = scorer.score(valid.only([name])).score, valid.without(name).has_any()
        # Validation data from a few speakers can flatter a modality that didn't even fit its training data.
        fitted = correlation(scorer.score(train.select(rows).only([name])).score, labels)
        reliability = min(correlation(alone, valid.common_labels()), fitted)
        if paired.sum() >= LEAST_SAMPLES:
            agreement = correlation(alone[paired], scorer.score(valid.select(paired).without(name)).score)
    return Profile(scaling, slope, np.zeros_like(slope)[None], coherence(features, slope), reliability, agreement)


def calibrate(scorer: Scorer, valid: Store) -> Scorer:
    """Interval widths for every pattern of modalities that the validation samples can be cut down to."""
    names, labels = list(scorer.scalings), valid.common_labels()
    patterns = {tuple(np.compress(row, names).tolist()) for row in np.unique(valid.presence(names), axis=0)}
    sizes = range(len(names) + 1 if len(names) <= _MOST_MODALITIES_IN_PATTERNS else 2)
    patterns |= {pattern for size in sizes for pattern in combinations(names, size)}
    reach = {}
    for pattern in sorted(patterns):
        has = valid.has_all(pattern)
        if has.sum() >= LEAST_SAMPLES:
            scores = scorer.score(valid.select(has).only(pattern))
            reach[pattern_name(pattern)] = conformal_reach(np.abs(scores.score - labels[has]) / scores.expected_error)
    calibration = Calibration(reach, neutral_band(scorer.score(valid).score, labels))
    # On frozen features, the papers' methods take the likeliest class, as published.
    if scorer.network.shape.task == "classification" and scorer.text_updates:
        calibration = replace(calibration, thresholds=class_thresholds(scorer.outputs(valid)["prediction"], labels))
    return replace(scorer, calibration=calibration)
