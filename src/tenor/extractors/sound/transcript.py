"""Transcripts by Whisper. What it loops on, has no room for, or passes over is heard again in smaller parts."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

from tenor.extractors import pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import SAMPLE_RATE, Clip
from tenor.extractors.sound import greedy, speech, whisper
from tenor.extractors.sound.greedy import Decoded
from tenor.extractors.sound.speech import FRAME_RATE, Utterance
from tenor.extractors.sound.words import Passage, Word, to_bytes

_FULL_WINDOW = 30
# Whisper learned on 30 s windows. It copes with shorter ones that end in enough silence.
_WINDOWS = (8, 12, 16, 20, 24, 28, _FULL_WINDOW)
_TRAILING_SILENCE = 3
# Mean log-probabilities of a transcript's tokens.
_WORTH_A_FULL_WINDOW, _UNSURE, _GUESSWORK = -0.8, -1.0, -1.5
_SHORTEST_TO_HALVE = 3.0  # seconds
_LONGEST_WORD = 0.8  # seconds of speech; where more goes by without a token, something was passed over
_WORD_ENDING = 0.25  # seconds that a word may last after its last token
_FIRST_UNSPACED = "\N{THAI CHARACTER KO KAI}"  # in Unicode, the scripts without spaces come from here on


def _says_it_twice(tokens: list[int]) -> bool:
    return len(tokens) >= 6 and len(set(pairwise(tokens))) <= 0.6 * len(tokens)


def _is_doubtful(attempt: Decoded) -> bool:
    return not attempt.ended or attempt.confidence < _WORTH_A_FULL_WINDOW or _says_it_twice(attempt.tokens)


def _passed_over(piece: Utterance, words: list[Word]) -> Iterator[Utterance]:
    """The stretches of speech that have no words. Whisper skips what is said in another language, for one."""
    ends = [piece.start, *(word.last + _WORD_ENDING for word in words)]
    starts = [*(word.first for word in words), piece.start + piece.seconds]
    for end, start in zip(ends, starts, strict=True):
        part = piece.part(*(round((time - piece.start) * FRAME_RATE) for time in (end, start)))
        if (part.chances > speech.SPEECH).sum() > _LONGEST_WORD * FRAME_RATE:
            yield part


class Transcriber(MediaExtractor[Utterance]):
    """Its "steps" are the bytes of passages, so that it shares the extractors' cache and driver."""

    batch_size = 8

    @cached_property
    def _folder(self) -> Path:
        return pretrained.model_folder(self.fingerprint)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self._folder / "tokenizer.json"))

    def read(self, clip: Clip) -> Iterator[Utterance]:
        return speech.utterances(clip)

    def encode(self, pieces: list[Utterance]) -> list[np.ndarray]:
        attempts = self._decode(pieces, insist=True)
        return [to_bytes(self._passages(piece, attempt)) for piece, attempt in zip(pieces, attempts, strict=True)]

    def _decode(self, pieces: list[Utterance], insist: bool = False) -> list[Decoded]:
        """Each in the shortest window that fits. With `insist`, a doubtful result is redone in the full one."""
        needed = [min(piece.seconds + _TRAILING_SILENCE, _FULL_WINDOW) for piece in pieces]
        windows = [next(window for window in _WINDOWS if window >= seconds) for seconds in needed]
        attempts = self._decode_in(pieces, windows)
        again = [
            i for i, attempt in enumerate(attempts) if insist and windows[i] < _FULL_WINDOW and _is_doubtful(attempt)
        ]
        redone = dict(zip(again, self._decode_in([pieces[i] for i in again], [_FULL_WINDOW] * len(again)), strict=True))
        return [redone.get(index, attempt) for index, attempt in enumerate(attempts)]

    @torch.inference_mode()
    def _decode_in(self, pieces: list[Utterance], windows: list[int]) -> list[Decoded]:
        if not pieces:
            return []
        encoder, decoder = (
            whisper.load_encoder(self._folder, self.device),
            whisper.load_decoder(self._folder, self.device),
        )
        heard = [
            encoder(np.pad(piece.samples, (0, window * SAMPLE_RATE - len(piece.samples))))
            for piece, window in zip(pieces, windows, strict=True)
        ]
        return greedy.decode(
            decoder, heard, [piece.seconds for piece in pieces], self.fingerprint.options.get("language")
        )

    def _passages(self, piece: Utterance, attempt: Decoded) -> list[Passage]:
        if attempt.ended:
            passage = self._passage(piece, attempt)
            skipped = [] if passage.doubt else list(_passed_over(piece, passage.words))
            second = [self._passage(*pair) for pair in zip(skipped, self._decode(skipped, insist=True), strict=True)]
            # What Whisper passes over, and can't make out by itself either, is most likely a laugh or a hum.
            return [passage, *(found for found in second if not found.doubt)]
        if piece.seconds < _SHORTEST_TO_HALVE:
            return [self._passage(piece, attempt)]
        frames = len(piece.chances)
        middle = speech.clearest_pause(piece.chances, frames // 4, 3 * frames // 4)
        halves = [piece.part(0, middle), piece.part(middle, frames)]
        halves = [half for half in halves if (half.chances > speech.SPEECH).any()]
        return [passage for pair in zip(halves, self._decode(halves), strict=True) for passage in self._passages(*pair)]

    def _passage(self, piece: Utterance, attempt: Decoded) -> Passage:
        if not attempt.ended or attempt.confidence < _GUESSWORK:
            return Passage([], attempt.language, attempt.language_chance, "lost")
        words = self._words(attempt.tokens, (piece.start + attempt.moments).round(2).tolist())
        return Passage(
            words, attempt.language, attempt.language_chance, "unsure" if attempt.confidence < _UNSURE else None
        )

    def _words(self, tokens: list[int], moments: list[float]) -> list[Word]:
        words: list[Word] = []
        first = 0
        for last, moment in enumerate(moments):
            text = self._tokenizer.decode(tokens[first : last + 1])
            if text.endswith("\N{REPLACEMENT CHARACTER}"):
                continue  # a token may hold only some of a character's bytes
            is_spoken = any(map(str.isalnum, text))
            if not words:
                words.append(Word(f" {text}", moments[first], moment))
            elif text.startswith(" ") or (is_spoken and words[-1].text[-1] >= _FIRST_UNSPACED):
                words.append(Word(text, moments[first], moment))
            else:
                words[-1] = Word(words[-1].text + text, words[-1].first, moment if is_spoken else words[-1].last)
            first = last + 1
        return words
