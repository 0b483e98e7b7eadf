"""Two bounded queues: short texts are batched in this process, and long work runs in another that yields to it."""

import asyncio
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException

from tenor.api.functions import load
from tenor.api.model import Model
from tenor.serving.jobs import Job, Row, run_job
from tenor.serving.metrics import Metrics
from tenor.system.processes import leave_with_parent

# In characters, each row counting a few more. A request past the first goes to the slow lane.
QUICK_SIZE, _BATCH_SIZE = 4_000, 8_000


def size_of(job: Job) -> int:
    return sum(len(row["text"]) + 10 for row in job.rows)


class Lane:
    name: str
    capacity: int

    def __init__(self, metrics: Metrics) -> None:
        self.metrics, self._admitted = metrics, 0
        metrics.waiting.labels(self.name).set_function(lambda: self._admitted)

    @contextmanager
    def place(self) -> Iterator[None]:
        if self._admitted >= self.capacity:
            raise HTTPException(429, f"The {self.name} queue is full. Try again shortly.", {"Retry-After": "1"})
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1


class QuickLane(Lane):
    """A batch is whatever arrived while the last one ran, so a lone request never waits for company."""

    name, capacity = "text", 256

    def __init__(self, metrics: Metrics, model: Model) -> None:
        super().__init__(metrics)
        self._model, self._thread = model, ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Job, asyncio.Future[list[Row]]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def warm_up(self) -> None:
        if "text" in self._model.modalities:
            self._thread.submit(self._model.predict, text="Ready.", cache=False).exception()

    async def run(self, job: Job) -> list[Row]:
        reply: asyncio.Future[list[Row]] = asyncio.get_running_loop().create_future()
        self._waiting.append((job, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(reply)

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            options, size = batch[0][0].options, size_of(batch[0][0])
            while self._waiting and size < _BATCH_SIZE and self._waiting[0][0].options == options:
                batch.append(self._waiting.popleft())
                size += size_of(batch[-1][0])
            self.metrics.batches.observe(len(batch))
            joined = Job(options, [row for job, _ in batch for row in job.rows])
            try:
                rows = iter(await asyncio.wrap_future(self._thread.submit(run_job, self._model, joined)))
            except Exception as error:  # each request reports it
                for _, reply in batch:
                    reply.set_exception(error)
            else:
                for job, reply in batch:
                    reply.set_result([next(rows) for _ in job.rows])


def _start_worker() -> None:
    leave_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(15)


_loaded = cache(load)


def _run_in_worker(model: Path, device: str, job: Job) -> list[Row]:
    return run_job(_loaded(model, device), job)


class SlowLane(Lane):
    """Its own process also means that a file which crashes a decoder can't take the server down."""

    name, capacity = "upload", 16

    def __init__(self, metrics: Metrics, model: Path, device: str) -> None:
        super().__init__(metrics)
        self._model, self._device = model, device
        self._pool: ProcessPoolExecutor | None = None
        self._turn = asyncio.Lock()

    async def run(self, job: Job) -> list[Row]:
        async with self._turn:
            while True:
                self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)
                try:
                    running = self._pool.submit(_run_in_worker, self._model, self._device, job)
                    break
                except BrokenProcessPool:  # it died while idle, which is no fault of this request
                    self._pool = None
            try:
                return await asyncio.wrap_future(running)
            except BrokenProcessPool:
                self._pool = None
                raise HTTPException(422, "Reading this input crashed the decoder or ran out of memory.") from None

    def close(self) -> None:
        """Without waiting for an hour's video to end."""
        for process in self._pool._processes.values() if self._pool else []:
            process.kill()
