"""The 33 librosa features of CASP and CH-SIMS: zero-crossing rate, 20 MFCCs and 12 constant-Q chroma bins."""

from collections.abc import Iterator

import librosa
import numpy as np

from tenor.extractors import decoding
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import Clip
from tenor.extractors.sound import speech
from tenor.system.threads import without_warnings

_RATE, _HOP = 22_050, 512


class AcousticExtractor(MediaExtractor[np.ndarray]):
    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        for segment in speech.segments(clip):
            samples = np.concatenate([np.zeros(0, np.float32), *decoding.sound(segment, _RATE)])
            if len(samples) >= 4 * _HOP and samples.any():
                yield samples

    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        # librosa warns that a short clip is shorter than its lowest octave's window, and pads it.
        with without_warnings():
            return [
                np.concatenate(
                    [
                        librosa.feature.zero_crossing_rate(samples, hop_length=_HOP),
                        librosa.feature.mfcc(y=samples, sr=_RATE, hop_length=_HOP, htk=True),
                        librosa.feature.chroma_cqt(y=samples, sr=_RATE, hop_length=_HOP),
                    ],
                    dtype=np.float32,
                ).T
                for samples in pieces
            ]
