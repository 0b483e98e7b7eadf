"""Text to token states, with any Hugging Face encoder."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.sequences import Sequences, mean_step
from tenor.errors import TenorError
from tenor.extractors import packed_bert, pretrained
from tenor.extractors.cache import open_cache
from tenor.progress import progress

MAX_CHARACTERS = 100_000
_TOKENS_PER_PASS = 2048
_TEXTS_PER_SORT = 4096


def normalise(text: str) -> str:
    """One spelling for texts that read the same. Cased encoders barely know words in capitals."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())
    letters = sum(map(str.isalpha, text))
    if sum(map(str.isupper, text)) > 0.8 * letters:
        text = re.sub(r"(^\W*|[.!?] )\w|\bi\b", lambda start: start[0].upper(), text.lower())
    return text


class TextEncoder:
    def __init__(self, fingerprint: Fingerprint, device: torch.device) -> None:
        self._folder = pretrained.model_folder(fingerprint)
        self._device = device
        self._config = self._json("config.json")
        positions = self._config.get("max_position_embeddings", 514)
        # Sentence encoders were tuned on shorter windows than their positions allow.
        self._window = self._json("sentence_bert_config.json").get("max_seq_length") or min(positions - 2, 512)

    def _json(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = _load_tokenizer(self._folder)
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
    def _network(self) -> Callable[[list[list[int]]], Tensor]:
        if packed_bert.supports(self._folder, self._config):
            return packed_bert.PackedBert(self._folder, self._config, self._device)
        model = pretrained.load_transformers("AutoModel", self._folder).to(self._device)
        model = model.get_encoder() if model.config.is_encoder_decoder else model

        def padded(windows: list[list[int]]) -> Tensor:
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(w) for w in windows], True, -1).to(self._device)
            return model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long()).last_hidden_state[ids >= 0]

        return padded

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
        windowed = {index: self._windows(tokens) for index, tokens in enumerate(texts)}
        yield {index: np.zeros((0, 0), np.float32) for index, windows in windowed.items() if not windows}
        order = sorted((i for i in windowed if windowed[i]), key=lambda index: len(windowed[index][0]))
        queue = [(index, window) for index in order for window in windowed[index]]
        passes = np.cumsum([len(window) for _, window in queue]) // _TOKENS_PER_PASS
        parts: dict[int, list[np.ndarray]] = {index: [] for index in order}
        for members in np.split(np.arange(len(queue)), np.flatnonzero(np.diff(passes)) + 1) if queue else []:
            indices, windows = zip(*(queue[member] for member in members), strict=True)
            with torch.inference_mode():
                states = self._network(list(windows)).cpu().numpy()
            for index, part in zip(indices, np.split(states, np.cumsum([len(w) for w in windows])[:-1]), strict=True):
                parts[index].append(part)
            yield {i: np.concatenate(parts.pop(i)) for i in set(indices) if len(parts[i]) == len(windowed[i])}


def _load_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False).backend_tokenizer


_ENCODERS: dict[tuple[str, torch.device], TextEncoder] = {}


def text_encoder(fingerprint: Fingerprint, device: torch.device) -> TextEncoder:
    key = (fingerprint.key, device)
    if key not in _ENCODERS:
        _ENCODERS[key] = TextEncoder(fingerprint, device)
    return _ENCODERS[key]


def encode_texts(
    texts: Sequence[str | None], fingerprint: Fingerprint, device: torch.device, pooled: bool = False
) -> Sequences:
    """Token states per text, or their mean if `pooled`. Each pass is cached as it ends, so a rerun resumes."""
    spelled = [normalise(text or "") for text in texts]
    encoder_key, suffix = fingerprint.key, "/mean" if pooled else ""
    keys = {text: digest(encoder_key, text) for text in spelled if text}
    with open_cache() as cache:
        new = sorted((text for text, key in keys.items() if key + suffix not in cache and key not in cache), key=len)
        with progress(None, "Encoding text", len(new)) as bar:
            for start in range(0, len(new), _TEXTS_PER_SORT):
                encoder, chunk = text_encoder(fingerprint, device), new[start : start + _TEXTS_PER_SORT]
                for done in encoder.encode(encoder.tokenize(chunk)):
                    cache.put({keys[chunk[i]] + suffix: mean_step(s) if pooled else s for i, s in done.items()})
                    bar.update(len(done))

        def cached(key: str) -> np.ndarray | None:
            states = cache.get(key + suffix)
            if states is None and (states := cache.get(key)) is not None:
                return mean_step(states)
            return states

        return Sequences.of((cached(keys[text]) if text else None for text in spelled), "text")
