"""A whole picture, through SigLIP, and what it shares with the face extractor."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tenor.extractors import decoding, pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import Clip
from tenor.extractors.sight import encoders


class PictureExtractor(MediaExtractor[np.ndarray]):
    batch_size = 2

    @cached_property
    def _folder(self) -> Path:
        return pretrained.model_folder(self.fingerprint)

    @property
    def _side(self) -> int:
        return min(int(self.fingerprint.options["side"]), 512)

    def _square(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels).resize((self._side,) * 2, Image.Resampling.BICUBIC).convert("RGB"))

    def _embed(self, pixels: Tensor) -> Tensor:
        """(pictures, 3, side, side), from 0 to 1, to (pictures, width)."""
        return encoders.load_siglip(self._folder, self.device)(2 * pixels - 1)

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        yield self._square(decoding.picture(clip.path))

    @torch.inference_mode()
    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        pixels = torch.from_numpy(np.stack(pieces)).to(self.device).permute(0, 3, 1, 2) / 255
        return list(self._embed(pixels)[:, None].cpu().numpy())
