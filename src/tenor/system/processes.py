"""Worker processes that don't outlive their parent."""

import multiprocessing
import os
import threading


def leave_with_parent() -> None:
    """Call it in the worker. A parent that is killed has no chance to stop its workers itself."""
    parent = multiprocessing.parent_process()

    def wait() -> None:
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
