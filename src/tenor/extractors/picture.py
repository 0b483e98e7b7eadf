"""A whole picture, through a pretrained image encoder."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from tenor.extractors import media, pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.media import Clip


@lru_cache(maxsize=2)
def _load_encoder(folder: Path, device: torch.device) -> Any:
    return pretrained.load_transformers("SiglipVisionModel", folder).to(device)


class PictureExtractor(MediaExtractor):
    batch_size = 16

    @cached_property
    def _folder(self) -> Path:
        return pretrained.model_folder(self.fingerprint)

    def _square(self, pixels: np.ndarray) -> np.ndarray:
        side = min(int(self.fingerprint.options["side"]), 512)
        return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).convert("RGB"))

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        yield self._square(media.picture(clip.path))

    @torch.inference_mode()
    def encode(self, pieces: list[np.ndarray]) -> list[np.ndarray]:
        encoder = _load_encoder(self._folder, self.device)
        pixels = torch.from_numpy(np.stack(pieces)).to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
        return list(encoder(pixel_values=pixels, interpolate_pos_encoding=True).pooler_output[:, None].cpu().numpy())
