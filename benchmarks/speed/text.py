"""Text.

ONNX Runtime runs the same encoder, with the bundled model's tuning merged in, in fused operators and dynamic int8, in
batches sorted by length, of the size that suits it best. It only tokenizes and encodes; Tenor's time is all of
`predict`, without its cache. The texts are up to 1,000 of each test split that have at most 128 tokens.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_peer
import torch
from corpora import test_split
from measure import best, call, in_all, in_turns, report

import tenor
from tenor.data.readers.inputs import read_input
from tenor.extractors.text.encoder import POOLING, as_read, attention_pool, text_encoder
from tenor.extractors.text.lexicon import lexical_evidence

PEER = "ONNX Runtime"
_BATCH_SIZES, _PARTS = (4, 8, 16, 32), 2


def scores_from(model: tenor.Model, texts: list[str], states: list[np.ndarray]) -> np.ndarray:
    """What the model makes of the peer's token states."""
    encoder, updates = model.scorer.fingerprints["text"], model.scorer.text_updates
    pooling = torch.from_numpy(updates[POOLING]).float()
    tokens = text_encoder(encoder, model.scorer.device, updates).tokenize(texts)
    pooled = [
        np.append(attention_pool(torch.from_numpy(steps), pooling).numpy(), lexical_evidence(ids, updates))
        for steps, ids in zip(states, tokens, strict=True)
    ]
    embedded = replace(read_input({"text": texts}, {"text": pooled}), fingerprints={"text": encoder})
    return model.predict(embedded)["score"].to_numpy()


def quickest_batch_size(peer: onnx_peer.OnnxEncoder, texts: list[str]) -> int:
    return min(_BATCH_SIZES, key=lambda size: call(lambda: peer.encode(texts, size)).seconds)


def run(data: Path, folder: Path) -> None:
    general, fast = tenor.load("general", "cpu"), tenor.load("fast", "cpu")
    encoder = general.scorer.fingerprints["text"]
    onnx_peer.convert(encoder, general.scorer.text_updates, folder / "peer.onnx")
    peer, one = onnx_peer.OnnxEncoder(encoder, folder / "peer.onnx"), "This release fixed nothing."
    fast.predict(text=one, cache=False)
    # Each gets a run of calls to itself, since the peer's threads spin on for a while after its last.
    ours, theirs = in_turns(
        3,
        lambda: best(30, lambda: call(lambda: general.predict(text=one, cache=False))),
        lambda: best(30, lambda: call(lambda: peer.encode([one], 1))),
    )
    report("one sentence, warm", "Python", ours, PEER, theirs.seconds)

    rights = []
    for name in ("MOSEI", "CH-SIMS", "GitHub"):
        store = test_split(data, name)
        labels = {as_read(text, encoder): label for text, label in zip(store.texts, store.labels, strict=True)}
        texts = [text for text in labels if 2 < len(peer.tokenizer.encode(text).ids) <= 128][:1000]
        size = quickest_batch_size(peer, texts[::5])
        works = (
            lambda part: general.predict(text=part, cache=False)["score"],
            lambda part: fast.predict(text=part, cache=False)["score"],
            lambda part, size=size: peer.encode(part, size),
        )
        parts = [part.tolist() for part in np.array_split(texts, _PARTS)]
        costs = [[call(lambda work=work, part=part: work(part)) for work in works] for part in parts]
        ours, quick, theirs = map(in_all, zip(*costs, strict=True))
        report(f"{len(texts):,} of {name}", "Python", ours, PEER, theirs.seconds)
        report(f"{len(texts):,} of {name}, with `fast`", "Python", quick, PEER, theirs.seconds)
        scores = np.stack([ours.result, scores_from(general, texts, theirs.result)])
        truth = np.array([labels[text] for text in texts])
        rights.append(((scores > 0) == (truth > 0))[:, truth != 0])
    ours, theirs = 100 * (pooled := np.hstack(rights)).mean(1)
    print(
        f"\nNon0 accuracy over the {pooled.shape[1]:,} texts that have a side: Tenor {ours:.1f}, {PEER} {theirs:.1f}."
    )
