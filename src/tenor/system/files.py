"""Where Tenor keeps files, and how it writes them without losing any."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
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


def check_output(path: PathLike, force: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    target = Path(path)
    if not target.exists():
        return
    if target.is_dir():
        raise TenorError(f"{target} is a folder. Name a file to write.")
    for source in inputs:
        if isinstance(source, str | os.PathLike) and os.path.exists(source) and target.samefile(source):
            raise TenorError(f"{target} is an input of this command. Choose another output.")
    if not force:
        raise TenorError(f"{target} exists already. Pass {option('force')} to replace it.")


def _clear_abandoned_drafts(target: Path) -> None:
    """A writer holds its folder's lock from before it makes a draft, so a free lock means that it was killed."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.partial/draft*"):
        with suppress(OSError), FileLock(draft.with_name("lock"), timeout=0):
            shutil.rmtree(draft.parent, ignore_errors=True)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a draft file that replaces `path` only once it is whole and on disk."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial") / f"draft{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        draft.parent.mkdir(parents=True)
        _clear_abandoned_drafts(target)
        with FileLock(draft.with_name("lock")):
            draft.touch()
            # Some writers swap in a private file of their own, whatever the user's umask says.
            permissions = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.chmod(permissions)
            os.replace(draft, target)
    except OSError as error:
        raise TenorError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")
