"""Simulated losses that reach the words. Every state of an encoded sentence still carries the other words."""

import numpy as np
import torch

from tenor.data.missing import Missing, sample_random
from tenor.data.store import Store
from tenor.extractors.text.backbone import Updates
from tenor.extractors.text.encoder import as_read, gathered, text_encoder


def lose(store: Store, missing: Missing, seed: int, device: torch.device, updates: Updates | None = None) -> Store:
    """Apply a protocol. Where the words are at hand they are erased before the encoder."""
    fingerprint = store.fingerprints.get("text")
    if not missing.step_rate or fingerprint is None or fingerprint.extractor != "text" or not any(store.texts):
        return missing.apply(store, seed)
    encoder = text_encoder(fingerprint, device, updates)
    tokens = encoder.tokenize([as_read(text, fingerprint) for text in store.texts])
    for row, (id_, kept) in enumerate(zip(store.ids, store.features["text"].present, strict=True)):
        erased = sample_random(seed, "text", id_).random(len(tokens[row])) < missing.step_rate
        tokens[row] = np.where(erased, encoder.unknown_token(), tokens[row]).tolist() if kept else []
    others = Missing({"steps": missing.step_rate}).apply(store, seed)
    store = others.with_modality("text", gathered(encoder.encode(tokens), len(tokens)), fingerprint)
    return Missing({name: rate for name, rate in missing.rates.items() if name != "steps"}).apply(store, seed)
