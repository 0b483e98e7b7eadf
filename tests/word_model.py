"""A model that reads raw text in no time, for tests of plumbing. It knows "good" from "bad"."""

from functools import cache

import tenor

TRAINING_ROWS = {"text": [f"{word} {n}" for n in range(30) for word in ("good", "bad")], "label": [2, -2] * 30}


@cache
def word_model(tiny_encoder):
    return tenor.train(TRAINING_ROWS, text_encoder=tiny_encoder, device="cpu")
