"""Choosing where to compute."""

import torch

from tenor.system.errors import TenorError
from tenor.system.wording import option


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or CUDA when there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(str(name))
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise TenorError(f"The device '{name}' isn't available here. Try {option('device', 'cpu')}.") from error
    return device
