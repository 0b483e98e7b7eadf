"""Where Tenor keeps files, and how it writes them without losing any."""

import glob
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_dir

from tenor.system.errors import TenorError
from tenor.system.wording import option

PathLike = str | os.PathLike[str]

BUNDLED_MODELS = {name: Path(__file__).parents[1] / f"bundled/{name}.tenor" for name in ("general", "open", "fast")}


def model_path(model: PathLike | None) -> Path:
    """A model's file. A bundled model's name stands for its file, unless the user has a file of that name."""
    if model is not None and os.path.isfile(model):
        return Path(model)
    name = "general" if model is None or str(model) == "bundled" else str(model)
    return BUNDLED_MODELS.get(name, Path(name))


def cache_folder(*parts: str) -> Path:
    """A folder in the cache. It holds transcripts and features, so only its owner may open it."""
    root = Path(os.environ.get("TENOR_CACHE") or user_cache_dir("tenor")).expanduser()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*parts)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _clear_abandoned(marks: Iterable[Path]) -> None:
    """A folder's owner holds its lock from before it makes the mark, so a free lock means that it was killed."""
    for mark in marks:
        with suppress(OSError), FileLock(mark.with_name("lock"), timeout=0):
            shutil.rmtree(mark.parent, ignore_errors=True)


class Scratch:
    """A private folder, made on first use. It goes when it is cleared, at exit, or after a kill with the next one."""

    def __init__(self) -> None:
        self._made: tuple[Path, weakref.finalize] | None = None

    @property
    def folder(self) -> Path:
        if self._made is None:
            _clear_abandoned(cache_folder("scratch").glob("*/files"))
            root = cache_folder("scratch", uuid.uuid4().hex).absolute()
            lock = FileLock(root / "lock", thread_local=False)
            lock.acquire()
            (root / "files").mkdir()
            self._made = root / "files", weakref.finalize(self, _remove_locked, root, lock)
        return self._made[0]

    def clear(self) -> None:
        if self._made:
            self._made[1]()
        self._made = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()


def _remove_locked(folder: Path, lock: BaseFileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)


PROCESS_SCRATCH = Scratch()


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """One message for whatever keeps an output from being written."""
    try:
        yield
    except OSError as error:
        raise TenorError(f"Could not write {path}: {error.strerror or error}.") from error


def nameless_file_beside(path: PathLike) -> IO[bytes]:
    """On the disk that `path` will be on. Nothing of it is left, even after a kill."""
    folder = next(parent for parent in Path(path).resolve().parents if parent.exists())
    return tempfile.TemporaryFile(dir=folder, buffering=0)


def check_output(path: PathLike, force: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, an output that would destroy something or that can't be written."""
    target = Path(path)
    if os.path.isdir(target):
        raise TenorError(f"{target} is a folder. Name a file to write.")
    with writing(path):
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        nameless_file_beside(target).close()
    if not target.exists():
        return
    for source in inputs:
        if isinstance(source, str | os.PathLike) and os.path.exists(source) and target.samefile(source):
            raise TenorError(f"{target} is an input of this command. Choose another output.")
    if not force:
        raise TenorError(f"{target} exists already. Pass {option('force')} to replace it.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a draft file that replaces `path` only once it is whole and on disk. Its folder goes with it."""
    target = Path(path).resolve()
    stem = f".{target.name[:50]}"  # which leaves room in the longest name allowed
    draft = target.with_name(f"{stem}.{uuid.uuid4().hex[:8]}.partial") / f"draft{target.suffix}"
    try:
        with writing(path):
            if target.exists() and not target.is_file():
                raise OSError("it is not a regular file")
            draft.parent.mkdir(parents=True)
            _clear_abandoned(target.parent.glob(f"{glob.escape(stem)}.*.partial/draft*"))
            with FileLock(draft.with_name("lock")):
                draft.touch()
                # Some writers swap in a private file of their own, whatever the user's umask says.
                permissions = (target if target.exists() else draft).stat().st_mode
                yield draft
                with draft.open("rb+") as written:
                    os.fsync(written.fileno())
                draft.chmod(permissions)
                os.replace(draft, target)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")
