"""From a labelled store to a calibrated scorer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tenor.data.fingerprint import digest
from tenor.data.labels import folding
from tenor.data.scaling import Scaling
from tenor.data.splits import held_for_validation, shuffled_positions
from tenor.data.store import Store
from tenor.extractors.text.backbone import Updates
from tenor.methods import MethodLike, code_of, find_method, name_of
from tenor.nn.network import Shape, Task
from tenor.nn.optimisation import Run, seeded
from tenor.nn.supervision import corpora_of, visits_of
from tenor.nn.trainer import Labelled, Trainer
from tenor.scoring.calibration import LEAST_SAMPLES
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import Profile, coherence, correlation, evenly_spaced, pooled_matrix, some_present
from tenor.system.errors import TenorError
from tenor.system.progress import log
from tenor.system.wording import option
from tenor.training.calibrate import calibrate
from tenor.training.history import History
from tenor.training.tune_encoder import tune, with_tuned_text
from tenor.training.tuning import Tuning
from tenor.training.validation import encoder_metrics, network_metrics

_LEAST_TRAINING_SAMPLES = 4
_TUNED_TEXTS_FOR_STATISTICS = 2048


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
        held = held_for_validation(train.groups)
        train, valid = train.select(~held), train.select(held)
    return train, valid


def note_folding(labelled: Store, task: Task) -> None:
    """Tenor has three classes, which is easy to miss for someone who has five stars."""
    if not (fold := folding(labelled.labels, labelled.known_range())):
        return
    if task == "classification":
        log.warning(
            "A classifier has three classes, so the labels are folded: %s. A model trained with %s keeps their scale.",
            fold,
            option("task", "regression"),
        )
    elif labelled.known_range()[0] >= 0:  # stars and the like; on a scale around zero, the classes go without saying
        log.info("The score keeps the labels' scale. The class, and its metrics, fold them into three: %s.", fold)


def fit_scorer(
    store: Store,
    method: MethodLike,
    task: Task | None,
    settings: Mapping[str, Any] | None,
    run: Run,
    device: torch.device,
    tuning: Tuning | None = None,
    history: History | None = None,
) -> Scorer:
    """With `tuning`, the store's text features are those of its encoder. `history` is told of each epoch."""
    network_type = find_method(method)
    method, run.watcher = name_of(network_type), history
    parsed = network_type.settings_type.parse(settings, method)
    task = task or ("classification" if store.labels_are_classes else "regression")
    if task not in ("regression", "classification"):
        raise TenorError(f"{option('task')} is regression or classification, not '{task}'.")
    train, valid = training_splits(store)
    counts, head = {"train": len(train), "valid": len(valid)}, None
    updates: Updates = {}
    if tuning:
        if history:
            history.validate = partial(encoder_metrics, valid, task)
        tuned = tune(train, tuning, network_type.pooled, run, device)
        updates, head = tuned.updates, tuned.head
        train = _without_most_tuned_texts(train) if network_type.keeps_tuned_head else train
        train, valid = (with_tuned_text(part, updates, device, network_type.pooled) for part in (train, valid))
    train = train.only(name for name, sequences in train.features.items() if sequences.present.any())
    valid = valid.only(train.features)
    if network_type.pooled:
        train, valid = train.pooled(), valid.pooled()
    with seeded(run.seed, "initialisation"):
        network = network_type(Shape(train.widths, task), parsed).to(device)
    record = {"step": "train", "method": method, "seed": run.seed, **counts}
    record |= {"tuning": tuning.settings.model_dump()} if tuning else {}
    scalings = {name: Scaling.fit(sequences) for name, sequences in train.features.items()}
    scorer = Scorer(
        method, network, scalings, train.fingerprints, store.known_range(), history=(record,), text_updates=updates
    )
    if tuning and tuning.start:
        scorer = replace(scorer, seen_rows=tuning.start.seen_rows)
    # Tenor's methods may share a stage, such as a teacher, whatever their other settings.
    own = [*code, parsed.model_dump()] if (code := code_of(network_type)) else []
    run.identity = digest(train.checksum(), valid.checksum(), task, *own)
    # A tuned model's fusion is fitted to validation samples, and those can't also say how far off it is.
    choosing, calibrating = _halves(valid) if tuning else (valid, valid)
    fitted, held_out = (Labelled(scorer.feed(part), part.common_labels()) for part in (train, choosing))
    if history:
        history.validate = partial(network_metrics, network, scorer.feed(calibrating))
    with seeded(run.seed, "fit"):
        network.fit(Trainer(fitted, held_out, run, head))
    profiles = {name: _profile(scorer, name, train, valid) for name in scalings}
    return replace(calibrate(scorer, calibrating), profiles=profiles)


def _halves(valid: Store) -> tuple[Store, Store]:
    """By group, unless there are too few samples to calibrate on half of them."""
    first = shuffled_positions(valid.groups) < 0.5
    return (valid.select(first), valid.select(~first)) if len(valid) >= 2 * LEAST_SAMPLES else (valid, valid)


def _without_most_tuned_texts(train: Store) -> Store:
    """Encoding them again would take a third as long as tuning did, and only their statistics are needed."""
    kept = visits_of(train) == 0
    kept[evenly_spaced(np.flatnonzero(~kept), _TUNED_TEXTS_FOR_STATISTICS)] = True
    train = train.with_modality("text", train.features["text"].only(kept), train.fingerprints["text"])
    return train.select(train.has_any())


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
    corpora = corpora_of(train)[rows]
    means = [features[corpora == corpus].mean(0) for corpus in np.unique(corpora)] if np.ptp(corpora) else []
    return Profile(
        scaling, slope, np.vstack([np.zeros_like(slope), *means]), coherence(features, slope), reliability, agreement
    )
