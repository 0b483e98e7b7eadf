"""How something is said: the states of a speech encoder, five steps a second."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenor.extractors import pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import SAMPLE_RATE, Clip
from tenor.extractors.sound import speech, whisper

_STATES_PER_STEP = 10


class VoiceExtractor(MediaExtractor[np.ndarray]):
    batch_size = 4

    @cached_property
    def _whisper(self) -> whisper.Encoder:
        """In floats: 8 bits move a voice's score by a tenth of the spread between voices."""
        return whisper.load_encoder(pretrained.model_folder(self.fingerprint), self.device, 32)

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        """Short, equal windows. The states encode their position, so their mean would drift with a clip's length."""
        longest = max(self.fingerprint.options["seconds"], 1) * SAMPLE_RATE
        for utterance in speech.utterances(clip):
            yield from np.array_split(utterance.samples, -(-len(utterance.samples) // longest))

    @torch.inference_mode()
    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        return [F.avg_pool1d(self._states(p).T, _STATES_PER_STEP, ceil_mode=True).T.cpu().numpy() for p in pieces]

    def _states(self, samples: np.ndarray) -> Tensor:
        """(50 a second, width): the last of the layers that are run, or each layer named in `moments`.

        Those come with their standard deviation over the window, since a mean loses how much a voice moves.
        """
        options = self.fingerprint.options
        layers = list(islice(self._whisper.layer_states(samples), options["layers"]))
        chosen = [layers[number - 1] for number in options.get("moments", [])]
        moments = [part for states in chosen for part in (states, states.std(0, correction=0).expand_as(states))]
        return torch.cat(moments or layers[-1:], 1)
