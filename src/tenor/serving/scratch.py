"""The server's private folder, where uploads lie while they are scored."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "tenor-serve-"


class Scratch:
    """A server holds its folder's lock while it lives, so the next to start can tell that it was killed."""

    def __init__(self) -> None:
        _clear_abandoned()
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self.path = Path(self._folder.name)
        self._lock = FileLock(self.path / "lock", thread_local=False)
        self._lock.acquire()
        self.uploads = self.path / "uploads"
        self.uploads.mkdir()

    def close(self) -> None:
        self._lock.release()
        self._folder.cleanup()


def _clear_abandoned() -> None:
    # `uploads` is made after the lock is taken, so a server that is just starting is not mistaken for a dead one.
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or another user's
            if not folder.is_symlink() and (folder / "uploads").is_dir():
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
