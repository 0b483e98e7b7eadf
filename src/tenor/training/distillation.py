"""A teacher's view of the training texts, mixed into their labels."""

from dataclasses import replace

import torch

from tenor.data.store import Store
from tenor.extractors.text.encoder import encode_texts
from tenor.nn.hurdle import Targets
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError

_TEACHERS_SHARE = 0.6


def taught(targets: Targets, store: Store, teacher: Scorer) -> Targets:
    """Chances are mixed with the teacher's. Its score grades the texts that have only a class."""
    encoder = teacher.fingerprints.get("text")
    if encoder is None or encoder.extractor != "text":
        raise TenorError("A teacher must be a model that reads words.")
    features = encode_texts(store.texts, encoder, teacher.device, teacher.network.pooled, True, teacher.text_updates)
    outputs = teacher.outputs(store.with_modality("text", features, encoder))
    scores = torch.from_numpy(outputs["score"]).to(targets.scores)
    graded = torch.ones_like(targets.graded)
    chances = (
        torch.from_numpy(outputs["chances"]).to(scores) if "chances" in outputs else Targets.of(scores, graded).chances
    )
    # The loss adds each corpus's priors to the student's chances, so the teacher's get them too.
    chances = (chances.log() + targets.log_priors).softmax(1)
    return replace(
        targets,
        chances=targets.chances.lerp(chances, _TEACHERS_SHARE),
        scores=torch.where(targets.graded, targets.scores.lerp(scores, _TEACHERS_SHARE), scores),
        graded=graded,
    )
