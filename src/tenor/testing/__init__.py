"""The contracts that every method and adapter must keep, Tenor's own included. They need no test framework."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from tenor.adapters import AdapterLike, find_adapter
from tenor.methods import MethodLike, find_method
from tenor.system.progress import log
from tenor.testing.adapter_contracts import ADAPTER_CONTRACTS, SOURCES, AdapterTrial
from tenor.testing.method_contracts import METHOD_CONTRACTS, MethodTrial

__all__ = ["check_adapter", "check_method"]


def check_method(method: MethodLike, settings: Mapping[str, Any] | None = None) -> None:
    """Raise an AssertionError that names each contract that the method breaks. Small `settings` make it quicker."""
    trial = MethodTrial(find_method(method), settings or {})
    _check_all((contract.__name__, partial(contract, trial)) for contract in METHOD_CONTRACTS)


def check_adapter(adapter: AdapterLike, settings: Mapping[str, Any] | None = None) -> None:
    """Likewise for an adapter, which is tried on small models of three methods."""
    find_adapter(adapter)
    _check_all(
        (f"{contract.__name__}, on {method}", partial(contract, AdapterTrial(adapter, settings or {}, method)))
        for method in SOURCES
        for contract in ADAPTER_CONTRACTS
    )


def _check_all(checks: Iterable[tuple[str, Callable[[], None]]]) -> None:
    broken: dict[str, Exception] = {}
    was_disabled, log.disabled = log.disabled, True  # its notices would be about the made-up data
    try:
        for name, check in checks:
            try:
                check()
            except Exception as error:  # a crash breaks a contract too, and the other ones are still worth knowing
                broken[name] = error
    finally:
        log.disabled = was_disabled
    if broken:
        lines = [
            f"- {name.replace('_', ' ')}: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
            for name, error in broken.items()
        ]
        raise AssertionError("\n".join(["These contracts are broken:", *lines])) from next(iter(broken.values()))
