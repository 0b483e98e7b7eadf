"""A whole picture, through SigLIP, and what it shares with the face extractor."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tenor.extractors import decoding, pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.decoding import Clip


class PictureExtractor(MediaExtractor[np.ndarray]):
    batch_size = 4
    model_class: ClassVar[str] = "SiglipVisionModel"

    @cached_property
    def _encoder(self) -> Any:
        folder, layers = pretrained.model_folder(self.fingerprint), self.fingerprint.options.get("layers")
        lower_part = {"num_hidden_layers": layers} if layers else {}
        return pretrained.load_transformers(self.model_class, folder, **lower_part).to(self.device)

    def _square(self, pixels: np.ndarray) -> np.ndarray:
        side = min(int(self.fingerprint.options["side"]), 512)
        return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).convert("RGB"))

    def _embed(self, pixels: Tensor) -> Tensor:
        """(pictures, 3, side, side), from 0 to 1, to (pictures, width)."""
        return self._encoder(pixel_values=2 * pixels - 1).pooler_output

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        yield self._square(decoding.picture(clip.path))

    @torch.inference_mode()
    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        pixels = torch.from_numpy(np.stack(pieces)).to(self.device).permute(0, 3, 1, 2) / 255
        return list(self._embed(pixels)[:, None].cpu().numpy())
