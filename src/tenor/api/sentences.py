"""A row per sentence."""

from dataclasses import replace

import numpy as np
import polars as pl

from tenor.api.features import features_for
from tenor.api.inputs import Input
from tenor.data.readers.manifest import AS_READ, MEDIA
from tenor.data.store import Store, concatenate
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import can_extract
from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.extractors.text.prose import own_prose
from tenor.extractors.text.sentences import split_sentences
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError
from tenor.system.wording import option


def sentences_of(text: str | None) -> list[str | None]:
    """The sentences of the author's own prose. A text past the limit stays whole, and gets its error."""
    if not text or len(text) > MAX_CHARACTERS:
        return [text]
    # Lines get their handles and addresses back, but no markup that a cut could break open.
    typed = {own_prose(line).strip(): line for line in text.splitlines() if not set(line) & set("<`")}
    prose = "\n".join(typed.get(line.strip(), line) if line.strip() else "" for line in own_prose(text).split("\n"))
    return [*split_sentences(prose)] or [text]


def features_by_sentence(scorer: Scorer, read: Input, extraction: Extraction) -> Store:
    """Where a row has several sentences, each is scored by its words alone: its part of the voice isn't known."""
    encoder = scorer.fingerprints.get("text")
    if encoder is None or not can_extract(encoder) or "text" in read.ignored(scorer.fingerprints):
        raise TenorError(f"{option('sentences')} needs a model that reads words, and the text not to be ignored.")
    has_more = bool(read.store.features or set(MEDIA) & set(read.store.samples.columns))
    store = features_for(scorer, read, extraction) if has_more else read.store
    sentences = list(map(sentences_of, store.texts))
    counts = np.array([len(row) for row in sentences])
    store = store.select(np.arange(len(store)).repeat(counts))
    words = pl.Series("text", [sentence for row in sentences for sentence in row], pl.String)
    store = replace(store, samples=store.samples.drop(AS_READ["text"], strict=False).with_columns(words))
    if not has_more:
        return features_for(scorer, replace(read, store=store), extraction)
    is_part = (counts > 1).repeat(counts)
    parts = Store(store.samples.filter(is_part).select("id", "text"), {}, {})
    encoded = extraction.run(parts, {"text": encoder}) if len(parts) else parts
    joined = concatenate([store.select(~is_part), encoded])
    return replace(joined.select(np.argsort(np.argsort(is_part, kind="stable"))), samples=store.samples)
