"""A process for long work. It can be stopped, and takes the blow if a file crashes a decoder.

It keeps the server's priority. At a lower one it would yield to every other program too, and starve on a busy machine.
"""

import logging
import multiprocessing
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import polars as pl
from starlette.exceptions import HTTPException
from tqdm import tqdm

from tenor.api.functions import load
from tenor.api.model import Model
from tenor.serving.refusals import logged_fault, place_of
from tenor.serving.streaming import Emit, Event
from tenor.system.errors import TenorError
from tenor.system.processes import leave_with_parent
from tenor.system.progress import log

Work = Callable[[Model, Emit], None]

# Abandoned work stops at its next event. If that takes longer than this, a new process is the quicker way.
_SECONDS_TO_GIVE_UP = 2


class Worker:
    """The server's end of it. One thread at a time may call `run`."""

    def __init__(self, model: Path, device: str, temporary: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, model, device, temporary), daemon=True)
        self._process.start()
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def run(self, work: Work, emit: Emit, abandoned: threading.Event) -> None:
        try:
            self._pipe.send(work)
            while not abandoned.is_set():
                if not self._pipe.poll(0.1):
                    continue
                message = self._pipe.recv()
                if message is None:
                    return
                if not isinstance(message, dict):
                    raise message if isinstance(message, TenorError) else logged_fault(message)
                emit(message)
            self._interrupt()
        except EOFError, OSError:
            self.kill()
            raise HTTPException(422, "Reading this input crashed the decoder or ran out of memory.") from None

    def _interrupt(self) -> None:
        self._pipe.send(None)
        deadline = time.monotonic() + _SECONDS_TO_GIVE_UP
        while self._pipe.poll(max(deadline - time.monotonic(), 0)):
            if not isinstance(self._pipe.recv(), dict):
                return
        self.kill()


class _Abandoned(BaseException):
    """Not an Exception, which the work might catch."""


class _Notices(logging.Handler):
    """They may name a user's sheets or columns, so they go to that user and not to the log."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send({"event": "notice", "detail": record.getMessage()})


def _serve(pipe: Connection, model_file: Path, device: str, temporary: Path) -> None:
    """Each piece of work is answered by its events, and then by None, the user's mistake, or the place of a fault."""
    leave_with_parent()
    # A terminal and systemd signal the whole group, but it is for the server to say when work ends.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed process would leak
    tempfile.tempdir = str(temporary)
    model = load(model_file, device)
    log.handlers, log.propagate = [_Notices(pipe)], False
    log.setLevel(logging.INFO)
    while True:
        try:
            work = pipe.recv()
        except EOFError:
            return
        if work is not None:  # otherwise it is a call to stop work that had just ended
            pipe.send(_outcome(work, model, pipe))


def _outcome(work: Work, model: Model, pipe: Connection) -> TenorError | str | None:
    def emit(event: Event) -> None:
        if pipe.poll():
            raise _Abandoned
        pipe.send(event)

    try:
        work(model, emit)
    except _Abandoned:
        return None
    except TenorError as error:
        return error
    except (Exception, pl.exceptions.PanicException) as error:
        return place_of(error)
    return None
