"""A model that reads raw text in no time, for tests of plumbing. It knows "good" from "bad"."""

from functools import cache

import tenor
from tenor.extractors.recipes import named_encoder

TRAINING_ROWS = {"text": [f"{word} {n}" for n in range(30) for word in ("good", "bad")], "label": [2, -2] * 30}


@cache
def _trained(tiny_encoder):
    return tenor.train(TRAINING_ROWS, text_encoder=tiny_encoder, device="cpu")


def word_model(tiny_encoder):
    named_encoder(tiny_encoder)  # the cache notes where a local encoder lies, and a test may have a cache of its own
    return _trained(tiny_encoder)
