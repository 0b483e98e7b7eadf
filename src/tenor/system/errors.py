"""Errors that a user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TenorError(Exception):
    """A mistake in the input or the request. The message says how to fix it."""


class UnreadableMedia(TenorError):
    """One media file can't be used. Other rows are not affected."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Could not read {self.path}: {self.cause.rstrip('.')}."


class PretrainedUnavailable(TenorError):
    """A pretrained file is not on this machine and could not be fetched."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports that an optional extra supplies."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TenorError(f"This needs {error.name}. In Tenor's folder, run: pip install '.[{name}]'") from error


def some_of(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
