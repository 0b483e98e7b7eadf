"""The corpora behind the bundled model, as stores. docs/development.md has their layout."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

import tenor
from tenor.api.features import features_by_recipe
from tenor.api.inputs import Input
from tenor.data.fingerprint import Fingerprint
from tenor.data.store import Store
from tenor.extractors.pipeline import Extraction
from tenor.system.device import choose_device

MANIFESTS = {
    "mosi": "mosi/label.csv",
    "mosei": "mosei/label.csv",
    "sims": "sims/label.csv",
    "so2": "software/so2.csv",
    "github": "software/github.csv",
    "senti4sd": "software/senti4sd.csv",
    "ravdess": "voices/ravdess.csv",
    "emodb": "voices/emodb.csv",
    "posts": "posts/mvsa.csv",
}


def load(source: Any, text_encoder: Fingerprint, **reading: Any) -> Store:
    return features_by_recipe(Input.read(source, reading), "default", text_encoder, Extraction(choose_device(), True))


def load_corpus(data: Path, name: str, text_encoder: Fingerprint) -> Store:
    # The actors all say the same few sentences, so their words would teach nothing.
    return load(data / MANIFESTS[name], text_encoder, without=["text"] if name in ("ravdess", "emodb") else [])


def load_faces(data: Path, modality: str, split: str | None = None, count: int | None = None) -> Store:
    """FER2013 as `vision` or `image`. Each crop is read from a file and searched for a face, as a user's would be."""
    table = pl.read_parquet(data / "faces/fer2013.parquet")
    table = (table.filter(split=split) if split else table)[:count]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{row}.jpg") for row in range(len(table))]
        for file, jpeg in zip(files, table["jpeg"], strict=True):
            file.write_bytes(jpeg)
        manifest = table.drop("jpeg").with_columns(image=pl.Series([str(file) for file in files]))
        store = tenor.extract(manifest, without=list({"vision", "image"} - {modality}))
    return replace(store, samples=store.samples.drop("image"))
