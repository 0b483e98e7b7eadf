"""Write CMU-MOSI's 229 word-aligned validation clips as a store, for plans/pamd_word_aligned.toml.

    python benchmarks/word_aligned_store.py DATA FOLDER

They come from ten videos, which are split seven, one and two.
"""

import sys
from pathlib import Path

import numpy as np

import tenor

if __name__ == "__main__":
    data, folder = map(Path, sys.argv[1:])
    clips = np.load(data / "mosi/valid_only_word_aligned.npz")
    words, audio, vision = (
        np.split(clips[key], np.cumsum(clips["lengths"])[:-1]) for key in ("words", "covarep74", "facet47")
    )
    videos = [id_.partition("$")[0] for id_ in clips["id"]]
    splits = dict(zip(sorted(set(videos)), ["train"] * 7 + ["valid"] + ["test"] * 2, strict=True))
    manifest = {
        "id": clips["id"],
        "text": [" ".join(clip).upper() for clip in words],
        "label": clips["label"],
        "group": videos,
        "split": [splits[video] for video in videos],
    }
    tenor.extract(manifest, feature={"audio": audio, "vision": vision}).save(folder / "mosi-by-word")
