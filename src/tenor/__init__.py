"""Tenor: multimodal sentiment analysis that survives missing modalities and new domains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenor.api import adapt, evaluate, extract, load, suggest, train
    from tenor.benchmarking.runner import benchmark
    from tenor.data.store import Store
    from tenor.errors import TenorError
    from tenor.inspection import inspect
    from tenor.model import Model
    from tenor.serving import serve
    from tenor.stream import Stream

__version__ = "0.1.0"
__all__ = [
    "Model", "Store", "Stream", "TenorError",
    "adapt", "benchmark", "evaluate", "extract", "inspect", "load", "serve", "suggest", "train",
]  # fmt: skip

_HOMES = {
    "Model": "model",
    "Store": "data.store",
    "Stream": "stream",
    "TenorError": "errors",
    "benchmark": "benchmarking.runner",
    "inspect": "inspection",
    "serve": "serving",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `tenor --help` doesn't wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'tenor' has no attribute '{name}'")
    return getattr(import_module(f"tenor.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
