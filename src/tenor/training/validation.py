"""Validation metrics in the middle of training, when nothing is calibrated yet."""

import numpy as np
import torch
from torch import Tensor, nn

from tenor.data.batch import Feed
from tenor.data.labels import LIMIT
from tenor.data.store import Store
from tenor.evaluation.metrics import Truth
from tenor.nn import hurdle
from tenor.nn.losses import score_of
from tenor.nn.network import Network, Task
from tenor.nn.optimisation import Measures
from tenor.scoring.source_profile import evenly_spaced
from tenor.training.tune_encoder import Tuner

_TEXTS_WHILE_TUNING = 128
_TEXTS_PER_PASS = 16


def _metrics(valid: Store, prediction: Tensor) -> Measures:
    """Of (samples, 1) scores on the common scale, or of (samples, 3) logits."""
    truth = Truth(valid.labels, valid.known_range(), valid.labels_are_classes)
    values = truth.metrics(score_of(prediction).clamp(-LIMIT, LIMIT).numpy(), prediction.argmax(1).numpy())
    names = ("mae", "corr", "non0_acc") if prediction.shape[1] == 1 else ("class_acc", "macro_f1")
    return {f"valid_{name}": float(values[name][0]) for name in names if name in values}


def network_metrics(whole: Network, valid: Feed, trained: nn.Module) -> Measures:
    """Of the network that a stage trains, such as a teacher, or of the whole if the stage trains only a part."""
    network = trained if isinstance(trained, Network) else whole
    modes = {module: module.training for module in network.modules()}
    network.eval()
    prediction = valid.map(lambda batch: {"prediction": network(batch).prediction})["prediction"]
    for module, mode in modes.items():
        module.training = mode
    return _metrics(valid.store, torch.from_numpy(prediction))


def encoder_metrics(valid: Store, task: Task, tuner: nn.Module) -> Measures:
    """Of an encoder that is being tuned, under its own head, on some of the validation texts."""
    assert isinstance(tuner, Tuner)
    if not len(rows := evenly_spaced(np.flatnonzero(valid.has_any(["text"])), _TEXTS_WHILE_TUNING)):
        return {}
    passes = np.array_split(rows, -(-len(rows) // _TEXTS_PER_PASS))
    evidence = torch.cat([tuner.evidence_of(valid.features["text"].select(part)) for part in passes]).cpu()
    prediction = hurdle.score(evidence)[:, None] if task == "regression" else hurdle.log_chances(evidence)
    return _metrics(valid.select(rows), prediction)
