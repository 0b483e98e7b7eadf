"""A row per sentence."""

from dataclasses import replace

import numpy as np
import polars as pl

from tenor.api.features import features_for
from tenor.api.inputs import Input
from tenor.data.readers.manifest import MEDIA, TEXT_AS_READ
from tenor.data.store import Store, concatenate
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import can_extract
from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.extractors.text.sentences import split_sentences
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError
from tenor.system.wording import option


def _sentences(text: str | None) -> list[str | None]:
    """A text past the limit stays whole, and gets its error."""
    return [*split_sentences(text)] or [text] if text and len(text) <= MAX_CHARACTERS else [text]


def features_by_sentence(scorer: Scorer, read: Input, extraction: Extraction) -> Store:
    """Where a row has several sentences, each is scored by its words alone: its part of the voice isn't known."""
    encoder = scorer.fingerprints.get("text")
    if encoder is None or not can_extract(encoder) or "text" in read.ignored(scorer.fingerprints):
        raise TenorError(f"{option('sentences')} needs a model that reads words, and the text not to be ignored.")
    has_more = bool(read.store.features or set(MEDIA) & set(read.store.samples.columns))
    store = features_for(scorer, read, extraction) if has_more else read.store
    sentences = list(map(_sentences, store.texts))
    counts = np.array([len(row) for row in sentences])
    store = store.select(np.arange(len(store)).repeat(counts))
    words = pl.Series("text", [sentence for row in sentences for sentence in row], pl.String)
    store = replace(store, samples=store.samples.drop(TEXT_AS_READ, strict=False).with_columns(words))
    if not has_more:
        return features_for(scorer, replace(read, store=store), extraction)
    is_part = (counts > 1).repeat(counts)
    parts = Store(store.samples.filter(is_part).select("id", "text"), {}, {})
    encoded = extraction.run(parts, {"text": encoder}) if len(parts) else parts
    joined = concatenate([store.select(~is_part), encoded])
    return replace(joined.select(np.argsort(np.argsort(is_part, kind="stable"))), samples=store.samples)
