"""Choosing where to compute."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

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


class _Uninitialised(TorchFunctionMode):
    """Skips `nn.init`, which on the meta device imports SymPy, for 0.3 s."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return keywords["tensor"]
        return function(*arguments, **keywords or {})


@contextmanager
def without_weights() -> Iterator[None]:
    """Layers made here take no memory and draw no random numbers. Load their weights with `assign=True`."""
    with torch.device("meta"), _Uninitialised():
        yield
