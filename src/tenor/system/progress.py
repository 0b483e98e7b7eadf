"""Notices and progress bars. Both go to standard error, which keeps results pipeable."""

import logging
import sys
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

log = logging.getLogger("tenor")


@cache
def _bar_type() -> Any:
    from tqdm import tqdm  # here, because `tenor --help` imports this module

    class Bar(tqdm):
        """tqdm's own lock is a semaphore between processes, which a killed worker leaks with a warning."""

    Bar.set_lock(threading.RLock())
    return Bar


def progress(items: Iterable[Any] | None, description: str, total: int | None = None) -> Any:
    """A bar that appears only once the work has proved long, and writes little into a log file."""
    interactive = sys.stderr is not None and sys.stderr.isatty()
    return _bar_type()(
        items,
        desc=description,
        total=total,
        leave=False,
        position=None if interactive else 0,  # a bar below another moves the cursor, which would litter a log
        delay=1 if interactive else 10,
        mininterval=0.1 if interactive else 10,
        maxinterval=60,
    )
