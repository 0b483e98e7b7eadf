"""Scoring text with Tenor against encoding it with sentence-transformers: the same encoder, in one run.

    python benchmarks/text_speed.py DATA [--count 400]        (needs the `bench` extra)

Tenor's time is the whole of `predict`, with an empty cache. Each is run twice in turn, and its better time counts.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

import tenor
from tenor.data.readers.inputs import read_input
from tenor.extractors.text import normalise

CORPORA = {
    "MOSI": "mosi/label.csv",
    "MOSEI": "mosei/label.csv",
    "CH-SIMS": "sims/label.csv",
    "GitHub": "software/github.csv",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=400)
    arguments = parser.parse_args()
    model = tenor.load(device="cpu")
    encoder = model.scorer.fingerprints["text"]
    peer = SentenceTransformer(encoder.name, revision=encoder.commit, device="cpu")
    print(
        "| texts | sentence-transformers, s | Tenor, s | ratio | largest difference in score |\n" + "| --- " * 5 + "|"
    )
    for name, manifest in CORPORA.items():
        texts = [normalise(text or "") for text in read_input(arguments.data / manifest).split("test").texts]
        # sentence-transformers cuts off longer texts, where Tenor reads on, so those would not compare.
        fitting = [
            text for text in dict.fromkeys(texts) if 2 < len(peer.tokenizer(text).input_ids) <= peer.max_seq_length
        ]
        texts, times = fitting[: arguments.count], []
        for _ in range(2):
            with tempfile.TemporaryDirectory() as cache:
                os.environ["TENOR_CACHE"] = cache
                model.predict(text="warm up")
                started = time.perf_counter()
                embeddings = peer.encode(texts)
                middle = time.perf_counter()
                ours = model.predict(text=texts)["score"].to_numpy()
                times.append((middle - started, time.perf_counter() - middle))
                store = read_input({"text": texts}, {"text": embeddings})
                theirs = model.predict(replace(store, fingerprints={"text": encoder}))["score"].to_numpy()
        (slow, fast), gap = np.min(times, axis=0), np.abs(ours - theirs).max()
        print(
            f"| {len(texts)} of {name} | {slow:.1f} | {fast:.1f} | {slow / fast:.2f}× | {gap:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
