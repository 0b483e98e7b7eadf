"""How something is said: the states of a speech encoder, five steps a second."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F

from tenor.extractors import pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import SAMPLE_RATE, Clip
from tenor.extractors.sound import speech
from tenor.extractors.sound.whisper import Whisper, load_whisper

_STATES_PER_STEP = 10


class VoiceExtractor(MediaExtractor):
    @cached_property
    def _whisper(self) -> Whisper:
        return load_whisper(pretrained.model_folder(self.fingerprint), self.device)

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        """Short, equal windows. The states encode their position, so their mean would drift with a clip's length."""
        longest = max(self.fingerprint.options["seconds"], 1) * SAMPLE_RATE
        for samples in speech.utterances(clip):
            yield from np.array_split(samples, -(-len(samples) // longest))

    @torch.inference_mode()
    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        steps = []
        for samples in pieces:
            states = self._whisper.encode([samples], len(samples), self.fingerprint.options["layers"])
            steps.append(F.avg_pool1d(states[0].T, _STATES_PER_STEP, ceil_mode=True).T.cpu().numpy())
        return steps
