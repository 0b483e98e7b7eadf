"""Where Tenor keeps files, and how it writes them without losing any."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_dir

from tenor.errors import TenorError

PathLike = str | os.PathLike[str]

BUNDLED_MODEL = Path(__file__).with_name("bundled.tenor")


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
        raise TenorError(f"{target} exists already. Pass --force to replace it.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a draft file that replaces `path` only once it is whole and on disk."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A fixed name lets a rerun clear whatever a killed writer left behind.
    drafts = target.with_name(f".{target.name}.partial")
    with FileLock(drafts / "lock"):
        try:
            draft = drafts / f"draft{target.suffix}"
            draft.unlink(missing_ok=True)
            draft.touch()
            # Some writers swap in a private file of their own, whatever the user's umask says.
            permissions = (target if target.exists() else draft).stat().st_mode
            yield draft
            draft.chmod(permissions)
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            os.replace(draft, target)
        except OSError as error:
            raise TenorError(f"Could not write {path}: {error.strerror or error}.") from error
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")
