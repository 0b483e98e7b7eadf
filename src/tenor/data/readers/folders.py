"""Listing a folder's files."""

import os
from pathlib import Path

from tenor.system.progress import log


def visible_files(folder: Path) -> list[Path]:
    """Every file below the folder, less hidden ones such as the ._ files that macOS adds.

    Links are followed, into each folder once. A dangling one is listed, so that reading it gives an error.
    """

    def unreadable(error: OSError) -> None:
        log.warning("Left out %s: %s.", error.filename, error.strerror)

    found, visited, waiting = [], set(), [folder]
    # Linked folders wait their turn, so that a folder which is also there under its own name goes by that.
    for top in waiting:
        for parent, subfolders, names in os.walk(top, onerror=unreadable):
            if (real := os.path.realpath(parent)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            waiting += [path for name in subfolders if (path := Path(parent, name)).is_symlink()]
            found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)
