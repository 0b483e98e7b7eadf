"""Transcripts by Whisper, with the language detected."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from tokenizers import Tokenizer

from tenor.extractors import pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import SAMPLE_RATE, Clip
from tenor.extractors.sound import speech
from tenor.extractors.sound.whisper import Whisper, load_whisper

_FULL_WINDOW = 30
# Whisper learned on 30 s windows. It copes with shorter ones that end in enough silence.
_WINDOWS = (8, 12, 20, _FULL_WINDOW)
_TRAILING_SILENCE = 3
_TOKENS_PER_SECOND = 12


@dataclass(frozen=True)
class _Attempt:
    text: str
    ended: bool
    confidence: float  # mean log-probability of the tokens

    @property
    def loops(self) -> bool:
        encoded, words = self.text.encode(), self.text.casefold().split()
        said_twice = len(words) >= 4 and len(set(pairwise(words))) <= 0.6 * len(words)
        return not self.ended or said_twice or len(encoded) > 2.4 * len(zlib.compress(encoded))


class Transcriber(MediaExtractor):
    """Its "steps" are the transcript's UTF-8 bytes, so that it shares the extractors' cache and driver."""

    batch_size = 4

    @cached_property
    def _whisper(self) -> Whisper:
        return load_whisper(pretrained.model_folder(self.fingerprint), self.device)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self._whisper.folder / "tokenizer.json"))

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        return speech.utterances(clip)

    @torch.inference_mode()
    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        needed = [len(samples) / SAMPLE_RATE + _TRAILING_SILENCE for samples in pieces]
        windows = [next((window for window in _WINDOWS if window >= seconds), _FULL_WINDOW) for seconds in needed]
        texts = [""] * len(pieces)
        for window in _WINDOWS:
            members = [index for index, chosen in enumerate(windows) if chosen == window]
            attempts = self._transcribe([pieces[index] for index in members], window) if members else []
            for index, attempt in zip(members, attempts, strict=True):
                if window < _FULL_WINDOW and (attempt.loops or attempt.confidence < -0.8):
                    windows[index] = _FULL_WINDOW
                elif attempt.ended and attempt.confidence > -1.5:
                    texts[index] = attempt.text
        return [np.frombuffer(f"{text} ".encode(), np.uint8) for text in texts]

    def _transcribe(self, sounds: list[np.ndarray], window: int) -> list[_Attempt]:
        """Greedy decoding. The sounds go together, because each step reads all the decoder's weights."""
        model, config = self._whisper.model, self._whisper.model.generation_config
        heard = torch.cat([self._whisper.encode([samples], window * SAMPLE_RATE) for samples in sounds])
        cache = None

        def step(tokens: torch.Tensor) -> torch.Tensor:
            nonlocal cache
            output = model.model.decoder(tokens, encoder_hidden_states=heard, cache=cache, use_cache=True)
            cache = output.cache
            return model.proj_out(output.last_hidden_state[:, -1])

        def repeated(*tokens: int) -> torch.Tensor:
            return torch.tensor([tokens] * len(sounds), device=self.device)

        languages = torch.tensor(list(config.lang_to_id.values()), device=self.device)
        language = languages[step(repeated(config.decoder_start_token_id))[:, languages].argmax(1, keepdim=True)]
        tokens = torch.cat([language, repeated(config.task_to_id["transcribe"], config.no_timestamps_token_id)], 1)
        end, suppressed = config.eos_token_id, torch.tensor(config.suppress_tokens, device=self.device)
        limits = [min(10 + _TOKENS_PER_SECOND * len(samples) // SAMPLE_RATE, 400) for samples in sounds]
        said: list[list[int]] = [[] for _ in sounds]
        scores = [0.0] * len(sounds)
        while active := [i for i, row in enumerate(said) if end not in row[-1:] and len(row) < limits[i]]:
            logits = step(tokens).index_fill_(1, suppressed, -torch.inf)[:, : end + 1]
            best, tokens = logits.log_softmax(1).max(1, keepdim=True)
            for index in active:
                said[index].append(int(tokens[index]))
                scores[index] += float(best[index])
        return [
            _Attempt(self._tokenizer.decode(row).strip(), row[-1] == end, score / len(row))
            for row, score in zip(said, scores, strict=True)
        ]
