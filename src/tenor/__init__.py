"""Tenor: multimodal sentiment analysis that survives missing modalities and new domains."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenor.api.functions import adapt, evaluate, extract, load, suggest
    from tenor.api.inspection import inspect
    from tenor.api.model import Model
    from tenor.api.stream import Stream
    from tenor.api.summary import summary
    from tenor.api.training import train
    from tenor.benchmarking.runner import benchmark
    from tenor.data.store import Store
    from tenor.serving import serve
    from tenor.system.errors import TenorError

# Between operations, PyTorch's threads on Linux spin a hundred times as long by default, and on a busy machine that
# takes most of training's time. OpenMP reads this when PyTorch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__version__ = "0.1.0"
__all__ = [
    "Model", "Store", "Stream", "TenorError",
    "adapt", "benchmark", "evaluate", "extract", "inspect", "load", "serve", "suggest", "summary", "train",
]  # fmt: skip

_HOMES = {
    "Model": "api.model",
    "Store": "data.store",
    "Stream": "api.stream",
    "TenorError": "system.errors",
    "benchmark": "benchmarking.runner",
    "inspect": "api.inspection",
    "serve": "serving",
    "summary": "api.summary",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `tenor --help` doesn't wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'tenor' has no attribute '{name}'")
    return getattr(import_module(f"tenor.{_HOMES.get(name, 'api.functions')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
