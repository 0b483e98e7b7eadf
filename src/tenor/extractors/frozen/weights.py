"""A pretrained model's weights, read straight from its files. Importing transformers would take seconds."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tenor.extractors import pretrained
from tenor.extractors.frozen.linear import Linear, frozen_linear
from tenor.system.errors import PretrainedUnavailable, TenorError

Norm = Callable[[Tensor], Tensor]


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (OSError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise PretrainedUnavailable(f"Could not load the model in {path.parent}: {error}") from error


class Weights:
    """It makes layers for `device`, in `bits`. The files stay mapped for as long as it lives, and no longer."""

    def __init__(self, folder: Path, device: torch.device, rename: Callable[[str], str] = str, bits: int = 8) -> None:
        self._folder, self.device, self._bits = folder, device, bits
        files = map(_tensors, pretrained.weight_files(folder))
        self._tensors = {rename(name): tensor for file in files for name, tensor in file.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def mapped(self, name: str) -> Tensor:
        """As it lies in the file."""
        if name not in self._tensors:
            raise TenorError(f"The model in {self._folder} is not whole: it has no weights for {name}.")
        return self._tensors[name]

    def copy(self, name: str) -> Tensor:
        return self.mapped(name).to(self.device, torch.float32, copy=True)

    def affine(self, *names: str) -> tuple[Tensor, Tensor]:
        """The weight (outputs, inputs) and bias of these layers side by side. A convolution's window is flattened."""
        weights = [self.mapped(f"{name}.weight").flatten(1).float() for name in names]
        biases = [
            self._tensors.get(f"{name}.bias", torch.zeros(len(w))) for name, w in zip(names, weights, strict=True)
        ]
        return torch.cat(weights) if len(names) > 1 else weights[0], torch.cat(biases).float()

    def linear(self, *names: str, bits: int | None = None) -> Linear:
        return frozen_linear(*self.affine(*names), self.device, bits or self._bits)

    def norm(self, name: str, epsilon: float = 1e-5) -> Norm:
        weight, bias = self.copy(f"{name}.weight"), self.copy(f"{name}.bias")
        return partial(F.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=epsilon)
