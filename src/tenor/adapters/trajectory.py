"""The weights that a stage had after each epoch. They ride in its record, and so in its checkpoint."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from tenor.nn.optimisation import Record


def weights_of(parameters: Sequence[nn.Parameter]) -> np.ndarray:
    return nn.utils.parameters_to_vector(parameters).detach().cpu().numpy()


def set_weights(parameters: Sequence[nn.Parameter], weights: np.ndarray) -> None:
    nn.utils.vector_to_parameters(torch.tensor(weights, device=parameters[0].device), parameters)


def note_epoch(parameters: Sequence[nn.Parameter], epoch: int) -> Record:
    return {f"weights {epoch}": weights_of(parameters)}


def return_to_epoch(parameters: Sequence[nn.Parameter], record: Record, epoch: int) -> None:
    set_weights(parameters, record[f"weights {epoch}"])
