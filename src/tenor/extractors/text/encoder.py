"""Text to token states, with any Hugging Face encoder."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import cachetools
import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.sequences import Sequences, SequenceWriter, mean_step
from tenor.extractors import pretrained
from tenor.extractors.cache import open_cache
from tenor.extractors.text import packed_bert
from tenor.extractors.text.backbone import Backbone, Updates, Windows
from tenor.extractors.text.padded_encoder import PaddedEncoder
from tenor.extractors.text.tokenizer import load_tokenizer
from tenor.system.errors import TenorError
from tenor.system.progress import progress

MAX_CHARACTERS = 100_000
_TOKENS_PER_PASS = 640
_TEXTS_PER_SORT = 4096
# Part of what 8-bit features are: a change needs a change of their fingerprints.
_PROBE = "I liked it, but it was far too long. 还不错。"

W = TypeVar("W", bound=Sized)


def normalise(text: str) -> str:
    """One spelling for texts that read the same. Cased encoders barely know words in capitals."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())
    letters = sum(map(str.isalpha, text))
    if sum(map(str.isupper, text)) > 0.8 * letters:
        text = re.sub(r"(^\W*|[.!?] )\w|\bi\b", lambda start: start[0].upper(), text.lower())
    return text


class TextEncoder:
    def __init__(self, fingerprint: Fingerprint, device: torch.device, updates: Updates | None = None) -> None:
        self._folder = pretrained.model_folder(fingerprint)
        self._device = device
        self._config = self._json("config.json")
        self._bits, self._updates = fingerprint.options.get("bits", 32), updates or {}
        self._stops_early = _is_lower_part(fingerprint)
        self.depth: int = fingerprint.options.get("depth", 0)  # how many layers are frozen under tuned ones
        self.is_packed = packed_bert.supports(self._folder, self._config)
        positions = self._config.get("max_position_embeddings", 514)
        # Sentence encoders were tuned on shorter windows than their positions allow.
        self._window = self._json("sentence_bert_config.json").get("max_seq_length") or min(positions - 2, 512)

    @property
    def layers(self) -> int:
        names = ("num_hidden_layers", "n_layers", "encoder_layers", "num_layers")
        return next((self._config[name] for name in names if name in self._config), 0)

    def _json(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self._folder)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that the encoder expects before and after a text's own."""
        example = self._tokenizer.encode("a")
        own = [position for position, added in enumerate(example.special_tokens_mask) if not added]
        return example.ids[: own[0]], example.ids[own[-1] + 1 :]

    @cached_property
    def backbone(self) -> Backbone:
        if self.is_packed:
            probe = self._windows(self.tokenize([_PROBE])[0])
            return packed_bert.PackedBert(self._folder, self._config, self._device, self._bits, self._updates, probe)
        return PaddedEncoder(self._folder, self._device, self._updates)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoded.ids for encoded in self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def unknown_token(self) -> int:
        for spelling in ("[UNK]", "<unk>", "<|endoftext|>"):
            if (token := self._tokenizer.token_to_id(spelling)) is not None:
                return int(token)
        raise TenorError("This text encoder has no unknown token, so its words can't be erased.")

    def _windows(self, tokens: list[int]) -> list[list[int]]:
        """A long text in equal windows, so that none is a stub without context."""
        before, after = self._special_tokens
        count = -(-len(tokens) // (self._window - len(before) - len(after)))
        cuts = [len(tokens) * part // max(count, 1) for part in range(count + 1)]
        return [[*before, *tokens[cuts[part] : cuts[part + 1]], *after] for part in range(count)]

    def encode(self, texts: list[list[int]]) -> Iterator[dict[int, np.ndarray]]:
        """Yield, pass by pass, the states (tokens, width) of finished texts by their index."""

        def run(windows: Windows) -> Tensor:
            states = self.backbone.lower(windows, self.depth)
            return states if self._stops_early else self.backbone.upper(states, list(map(len, windows)), self.depth)

        return _in_passes([self._windows(tokens) for tokens in texts], run)

    def split_windows(self, texts: Sequence[str | None], states: Sequences) -> list[list[np.ndarray]]:
        """Each text's states, cut into the windows in which they were encoded."""
        tokens = self.tokenize([normalise(text or "") for text in texts])
        ends = (np.cumsum([len(window) for window in self._windows(ids)], dtype=np.int64) for ids in tokens)
        return [np.split(steps, cuts[:-1]) if len(steps) else [] for steps, cuts in zip(states, ends, strict=True)]

    def finish(self, texts: Sequence[str | None], frozen: Sequences, pooled: bool) -> Sequences:
        """The final states, from those that the lower part gave for these texts."""

        def run(windows: list[np.ndarray]) -> Tensor:
            states = torch.from_numpy(np.concatenate(windows)).to(self._device)
            return self.backbone.upper(states, list(map(len, windows)), self.depth)

        return gathered(_in_passes(self.split_windows(texts, frozen), run), len(frozen), pooled)


def _in_passes(texts: list[list[W]], run: Callable[[list[W]], Tensor]) -> Iterator[dict[int, np.ndarray]]:
    """Run all texts' windows, sorted by length, a cache-sized pass at a time."""
    yield {index: np.zeros((0, 0), np.float32) for index, windows in enumerate(texts) if not windows}
    order = sorted((index for index, windows in enumerate(texts) if windows), key=lambda index: len(texts[index][0]))
    queue = [(index, window) for index in order for window in texts[index]]
    passes = np.cumsum([len(window) for _, window in queue]) // _TOKENS_PER_PASS
    parts: dict[int, list[np.ndarray]] = {index: [] for index in order}
    for members in np.split(np.arange(len(queue)), np.flatnonzero(np.diff(passes)) + 1) if queue else []:
        indices, windows = zip(*(queue[member] for member in members), strict=True)
        with torch.no_grad():
            states = run(list(windows)).cpu().numpy()
        for index, part in zip(indices, np.split(states, np.cumsum([len(w) for w in windows])[:-1]), strict=True):
            parts[index].append(part)
        yield {i: np.concatenate(parts.pop(i)) for i in set(indices) if len(parts[i]) == len(texts[i])}


def gathered(passes: Iterator[dict[int, np.ndarray]], count: int, pooled: bool = False) -> Sequences:
    """The results of `encode`, in the texts' order."""
    order, writer = [], SequenceWriter("text")
    with progress(None, "Encoding text", count) as bar:
        for done in passes:
            for row, steps in done.items():
                order.append(row)
                writer.append(mean_step(steps) if pooled else steps)
            bar.update(len(done))
    return writer.finish().select(np.argsort(order))


def lower_part(whole: Fingerprint, tuned_layers: int, bits: int) -> Fingerprint:
    """The encoder without its top layers."""
    encoder = TextEncoder(whole, torch.device("cpu"))
    options = {"depth": max(encoder.layers - tuned_layers, 0), "bits": bits if encoder.is_packed else 32}
    return replace(whole, options=options)


def _is_lower_part(fingerprint: Fingerprint) -> bool:
    return "depth" in fingerprint.options and not fingerprint.is_tuned


def tuned(lower: Fingerprint, updates: Updates) -> Fingerprint:
    """The whole encoder, with these updates to the layers above `lower`."""
    content = hashlib.sha256(b"".join(updates[name].tobytes() for name in sorted(updates))).hexdigest()[:32]
    return replace(lower, options=lower.options | {"tuning": content})


@cachetools.cached(cachetools.LRUCache(3), key=lambda fingerprint, device, updates=None: (fingerprint, device))
def text_encoder(fingerprint: Fingerprint, device: torch.device, updates: Updates | None = None) -> TextEncoder:
    """A tuned fingerprint holds its updates' digest, so it alone says which encoder is meant."""
    if fingerprint.is_tuned and not updates:
        raise TenorError(f"Only the model that made {fingerprint} can encode words with it.")
    return TextEncoder(fingerprint, device, updates if fingerprint.is_tuned else None)


def encode_texts(
    texts: Sequence[str | None],
    fingerprint: Fingerprint,
    device: torch.device,
    pooled: bool = False,
    cached: bool = True,
    updates: Updates | None = None,
) -> Sequences:
    """Token states per text, or their mean if `pooled`. Each pass is cached as it ends, so a rerun resumes."""
    spelled = [normalise(text or "") for text in texts]
    pooled = pooled and not _is_lower_part(fingerprint)  # the layers above will need every token
    encoder_key, suffix = fingerprint.key, "/mean" if pooled else ""
    keys = {text: digest(encoder_key, text) for text in spelled if text}
    with open_cache(cached) as cache:
        new = sorted((text for text, key in keys.items() if key + suffix not in cache and key not in cache), key=len)
        with progress(None, "Encoding text", len(new)) as bar:
            for start in range(0, len(new), _TEXTS_PER_SORT):
                encoder, chunk = text_encoder(fingerprint, device, updates), new[start : start + _TEXTS_PER_SORT]
                for done in encoder.encode(encoder.tokenize(chunk)):
                    cache.put({keys[chunk[i]] + suffix: mean_step(s) if pooled else s for i, s in done.items()})
                    bar.update(len(done))

        def stored(key: str) -> np.ndarray | None:
            states = cache.get(key + suffix)
            if states is None and (states := cache.get(key)) is not None:
                return mean_step(states)
            return states

        return Sequences.of((stored(keys[text]) if text else None for text in spelled), "text")
