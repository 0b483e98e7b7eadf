"""What a media extractor does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch

from tenor.data.fingerprint import Fingerprint

if TYPE_CHECKING:
    from tenor.extractors.decoding import Clip


class MediaExtractor[Piece]:
    """Reading and encoding are apart, so that pieces of many short clips share one pass.

    Weights load on first use: a clip with no face never needs the face encoder.
    """

    batch_size: ClassVar[int] = 1
    reads_on: ClassVar[bool] = False  # whether a clip is quicker to read straight after the one before it

    def __init__(self, fingerprint: Fingerprint, device: torch.device) -> None:
        self.fingerprint = fingerprint
        self.device = device

    def read(self, clip: Clip) -> Iterator[Piece]:
        """The clip's pieces, such as utterances or face crops. No pieces means that the modality is absent."""
        raise NotImplementedError

    @contextmanager
    def reading(self) -> Iterator[Callable[[Clip], Iterator[Piece]]]:
        """`read`, for one thread to call on clip after clip."""
        yield self.read

    def encode(self, pieces: list[Piece]) -> list[np.ndarray]:
        """Steps (steps, width) for each piece."""
        raise NotImplementedError
