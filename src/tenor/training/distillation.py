"""A teacher's view of the training texts, mixed into their labels."""

from dataclasses import dataclass, replace

import torch

from tenor.data.store import Store
from tenor.extractors.text.encoder import encode_texts
from tenor.nn.hurdle import Targets
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError

_TEACHERS_SHARE = 0.6


@dataclass(frozen=True)
class Teacher:
    scorer: Scorer
    cached: bool  # whether its features of the texts may be kept

    def taught(self, targets: Targets, store: Store) -> Targets:
        """Chances are mixed with the teacher's. Its score grades the texts that have only a class."""
        scorer = self.scorer
        encoder = scorer.fingerprints.get("text")
        if encoder is None or encoder.extractor != "text":
            raise TenorError("A teacher must be a model that reads words.")
        pooled, updates = scorer.network.pooled, scorer.text_updates
        features = encode_texts(store.texts, encoder, scorer.device, pooled, self.cached, updates)
        outputs = scorer.outputs(store.with_modality("text", features, encoder))
        scores = torch.from_numpy(outputs["score"]).to(targets.scores)
        graded = torch.ones_like(targets.graded)
        given = outputs.get("chances")
        chances = Targets.of(scores, graded).chances if given is None else torch.from_numpy(given).to(scores)
        # The loss adds each corpus's priors to the student's chances, so the teacher's get them too.
        chances = (chances.log() + targets.log_priors).softmax(1)
        return replace(
            targets,
            chances=targets.chances.lerp(chances, _TEACHERS_SHARE),
            scores=torch.where(targets.graded, targets.scores.lerp(scores, _TEACHERS_SHARE), scores),
            graded=graded,
        )
