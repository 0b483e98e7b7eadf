"""Text to token states, with any Hugging Face encoder."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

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
from tenor.extractors.text.backbone import Backbone, Updates
from tenor.extractors.text.lexicon import lexical_evidence
from tenor.extractors.text.padded_encoder import PaddedEncoder
from tenor.extractors.text.prose import own_prose
from tenor.extractors.text.spelling import normalise, spell_emoji
from tenor.extractors.text.tokenizer import load_tokenizer
from tenor.system.errors import TenorError
from tenor.system.progress import progress
from tenor.system.threads import in_parallel, thread_count

MAX_CHARACTERS = 100_000
POOLING = "pooling"  # among the updates, if the encoder learned to pool its states
_TOKENS_PER_PASS = (48, 384)  # the fewest that are worth a thread, and the most that stay in its cache
_TOKENS_PER_GPU_PASS = 8192
_TEXTS_PER_SORT = 4096
# Part of what 8-bit features are: a change needs a change of their fingerprints.
_PROBE = "I liked it, but it was far too long. 还不错。"

_Queued = tuple[int, list[int]]  # a window, after the index of its text


def as_read(text: str | None, fingerprint: Fingerprint) -> str:
    """What the encoder is given. A fingerprint without the option `prose` reads the whole text, markup and all."""
    return normalise(own_prose(text) if text and fingerprint.options.get("prose") else text or "")


class TextEncoder:
    def __init__(self, fingerprint: Fingerprint, device: torch.device, updates: Updates | None = None) -> None:
        self._folder = pretrained.model_folder(fingerprint)
        self._device = device
        self._options, self._updates = fingerprint.options, updates or {}
        self._config = self._json("config.json")
        self.is_packed = packed_bert.supports(self._folder, self._config)
        if self.is_packed and "layers" in self._options:
            self._config["num_hidden_layers"] = self._options["layers"]
        self._stops_at_tokens = _is_untuned(fingerprint)
        self.depth: int = self._options.get("depth", 0)  # how many layers are frozen under tuned ones
        self.longest_window = min(self._config.get("max_position_embeddings", 514) - 2, 512)
        # Sentence encoders learned on shorter windows than their positions allow.
        own_window = self._json("sentence_bert_config.json").get("max_seq_length")
        self._window = self._options.get("window") or own_window or self.longest_window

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
            probe, bits = self.windows(self.tokenize([_PROBE])[0]), self._options.get("bits", 32)
            return packed_bert.PackedBert(self._folder, self._config, self._device, bits, self._updates, probe)
        return PaddedEncoder(self._folder, self._device, self._updates)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        if self._options.get("prose"):
            texts = [spell_emoji(text, self._knows) for text in texts]
        return [encoded.ids for encoded in self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def _knows(self, symbol: str) -> bool:
        """Whether one token stands for it, and not the unknown token or its bytes."""
        ids = self._tokenizer.encode(symbol, add_special_tokens=False).ids
        return bool(ids) and self._tokenizer.decode(ids[-1:]).strip() == symbol

    def unknown_token(self) -> int:
        for spelling in ("[UNK]", "<unk>", "<|endoftext|>"):
            if (token := self._tokenizer.token_to_id(spelling)) is not None:
                return int(token)
        raise TenorError("This text encoder has no unknown token, so its words can't be erased.")

    def windows(self, tokens: list[int]) -> list[list[int]]:
        """A long text in equal windows, so that none is a stub without context."""
        before, after = self._special_tokens
        count = -(-len(tokens) // (self._window - len(before) - len(after)))
        cuts = [len(tokens) * part // max(count, 1) for part in range(count + 1)]
        return [[*before, *tokens[cuts[part] : cuts[part + 1]], *after] for part in range(count)]

    def encode(self, texts: list[list[int]]) -> Iterator[dict[int, np.ndarray]]:
        """Yield, a cache-sized pass at a time, the steps (steps, width) of finished texts by their index."""
        if self._stops_at_tokens:
            yield {index: np.array(tokens, np.float32)[:, None] for index, tokens in enumerate(texts)}
            return
        cut = [self.windows(tokens) for tokens in texts]
        yield {index: np.zeros((0, 0), np.float32) for index, windows in enumerate(cut) if not windows}
        order = sorted((index for index, windows in enumerate(cut) if windows), key=lambda index: len(cut[index][0]))
        passes = _passes([(index, window) for index in order for window in cut[index]], self._device)
        results = in_parallel(partial(_states, self.backbone), passes) if passes else []
        parts: dict[int, list[Tensor]] = {index: [] for index in order}
        for members, states in zip(passes, results, strict=True):
            for (index, _), part in zip(members, states, strict=True):
                parts[index].append(part)
            finished = {index for index, _ in members if len(parts[index]) == len(cut[index])}
            yield {index: self._steps(torch.cat(parts.pop(index)), texts[index]) for index in finished}

    def _steps(self, states: Tensor, tokens: list[int]) -> np.ndarray:
        if POOLING not in self._updates:
            return states.numpy()
        pooled = attention_pool(states, torch.from_numpy(self._updates[POOLING]).float())
        return np.append(pooled.numpy(), lexical_evidence(tokens, self._updates))[None]


def _passes(queue: list[_Queued], device: torch.device) -> list[list[_Queued]]:
    """Runs of windows with about as many tokens each, and one for every thread if there are tokens enough."""
    ends = np.cumsum([len(window) for _, window in queue])
    share = np.clip(ends.max(initial=0) // thread_count(), *_TOKENS_PER_PASS)
    size = share if device.type == "cpu" else _TOKENS_PER_GPU_PASS
    cuts = [0, *np.flatnonzero(np.diff((ends - 1) // size)) + 1, len(queue)]
    return [queue[start:stop] for start, stop in pairwise(cuts) if start < stop]


@torch.no_grad()
def _states(backbone: Backbone, members: list[_Queued]) -> tuple[Tensor, ...]:
    windows = [window for _, window in members]
    lengths = [len(window) for window in windows]
    return backbone.upper(backbone.lower(windows, 0), lengths, 0).cpu().split(lengths)


def attention_pool(states: Tensor, pooling: Tensor) -> Tensor:
    """A text's states (tokens, width) to (width,), so that its verdict can outweigh the rest.

    A token's weight is softmax(pooling · [state, place]), where its place runs from 0 to 1 through the text.
    """
    places = torch.linspace(0, 1, len(states), device=states.device)
    return (states @ pooling[:-1] + places * pooling[-1]).softmax(0) @ states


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


def untuned(whole: Fingerprint, tuned_layers: int, kept_layers: int | None, bits: int, pools: bool) -> Fingerprint:
    """The encoder as tuning will shape it. Until then, its features are just the tokens' ids."""
    encoder = TextEncoder(whole, torch.device("cpu"))
    if kept_layers and not (encoder.is_packed and kept_layers <= encoder.layers):
        raise TenorError(f"Only a BERT or RoBERTa can keep {kept_layers} of its layers, and only if it has as many.")
    options = {
        "depth": max((kept_layers or encoder.layers) - tuned_layers, 0),
        "bits": bits if encoder.is_packed else 32,
    }
    options |= {"layers": kept_layers} if kept_layers else {}
    options |= {"window": encoder.longest_window} if pools else {}
    return replace(whole, options=whole.options | options)


def without_updates(tuned: Fingerprint) -> Fingerprint:
    """What `untuned` gave, before this encoder was tuned."""
    return replace(tuned, options={name: value for name, value in tuned.options.items() if name != "tuning"})


def _is_untuned(fingerprint: Fingerprint) -> bool:
    return "depth" in fingerprint.options and not fingerprint.is_tuned


def tuned(untuned: Fingerprint, updates: Updates) -> Fingerprint:
    """The encoder with these updates."""
    content = hashlib.sha256(b"".join(updates[name].tobytes() for name in sorted(updates))).hexdigest()[:32]
    return replace(untuned, options=untuned.options | {"tuning": content})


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
    spelled = [as_read(text, fingerprint) for text in texts]
    pooled = pooled and not _is_untuned(fingerprint)  # tuning will need every token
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
