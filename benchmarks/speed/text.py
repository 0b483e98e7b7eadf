"""Text.

sentence-transformers runs the same encoder, with the bundled model's tuning merged in, in 32 bits, and only encodes.
Tenor's time is all of `predict`. The texts are up to 1,000 of each test split that fit the peer's 128 tokens.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from corpora import MANIFESTS, sentences, test_split
from measure import Cost, best, call, command, forget_features, report, report_growth
from sentence_transformers import SentenceTransformer

import tenor
from tenor.data.fingerprint import Fingerprint
from tenor.data.readers.inputs import read_input
from tenor.extractors.text.backbone import Updates, add_update
from tenor.extractors.text.encoder import POOLING, attention_pool, normalise, text_encoder
from tenor.extractors.text.lexicon import lexical_evidence
from tenor.extractors.text.packed_bert import LINEARS

PEER = "sentence-transformers"


@torch.no_grad()
def tuned_peer(encoder: Fingerprint, updates: Updates) -> SentenceTransformer:
    peer = SentenceTransformer(encoder.name, revision=encoder.commit, device="cpu")
    for depth, layer in enumerate(peer[0].auto_model.encoder.layer):
        for role, names in LINEARS.items():
            weights = [layer.get_submodule(name).weight for name in names]
            merged = add_update(f"{depth}.{role}", torch.cat(weights), updates)
            for weight, part in zip(weights, merged.chunk(len(names)), strict=True):
                weight.copy_(part)
    return peer


def against_peer(data: Path) -> str:
    model, accuracies = tenor.load(device="cpu"), []
    encoder, updates = model.scorer.fingerprints["text"], model.scorer.text_updates
    pooling = torch.from_numpy(updates[POOLING]).float()
    peer, one = tuned_peer(encoder, updates), "This release fixed nothing."
    ours = best(20, lambda: call(lambda: model.predict(text=one, cache=False)))
    report("one sentence, warm", "Python", ours, PEER, best(20, lambda: call(lambda: peer.encode(one))).seconds)
    for name in MANIFESTS:
        store = test_split(data, name)
        labels = {normalise(text or ""): label for text, label in zip(store.texts, store.labels, strict=True)}
        texts = [text for text in labels if 2 < len(peer.tokenizer(text).input_ids) <= peer.max_seq_length][:1000]
        theirs, ours = (
            call(lambda t=texts: peer.encode(t, output_value="token_embeddings")),
            call(lambda t=texts: model.predict(text=t)),
        )
        report(f"{len(texts):,} of {name}", "Python", ours, PEER, theirs.seconds)
        tokens = text_encoder(encoder, model.scorer.device, updates).tokenize(texts)
        pooled_states = [
            np.append(attention_pool(states, pooling).numpy(), lexical_evidence(ids, updates))
            for states, ids in zip(theirs.result, tokens, strict=True)
        ]
        embedded = replace(read_input({"text": texts}, {"text": pooled_states}), fingerprints={"text": encoder})
        scores = np.stack([ours.result["score"], model.predict(embedded)["score"]])
        truth = np.array([labels[text] for text in texts])
        accuracies.append(((scores > 0) == (truth > 0))[:, truth != 0])
    pooled = np.hstack(accuracies)
    ours, theirs = 100 * pooled.mean(1)
    return (
        f"Non0 accuracy over those {pooled.shape[1]:,} texts that have a side: Tenor {ours:.2f}, {PEER} {theirs:.2f}."
    )


def fast_model(data: Path) -> None:
    models = [tenor.load(name, "cpu") for name in ("fast", "general")]
    for model in models:
        model.predict(text="Ready.", cache=False)
    for name in ("MOSEI", "GitHub"):
        texts = test_split(data, name).texts[:1000]
        fast, general = (call(lambda m=model, t=texts: m.predict(text=t, cache=False)) for model in models)
        report(f"1,000 of {name}, the model `fast`", "Python", fast, "`general`", general.seconds)


def run(data: Path, folder: Path) -> None:
    accuracy = against_peer(data)
    fast_model(data)

    def bulk(count: int) -> Cost:
        forget_features()
        pl.DataFrame({"text": sentences(data, count)}).write_csv(folder / "texts.csv")
        return command("predict", folder / "texts.csv", "--out", folder / "scores.csv", "--force")

    report_growth("{} distinct sentences", "command", 10_000, bulk)
    print(f"\n{accuracy}")
