"""Bounded queues: short texts are batched in this process, and long work runs in another."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException

from tenor.api.model import Model
from tenor.serving.jobs import Job, Row, scored_rows
from tenor.serving.metrics import Metrics
from tenor.serving.streaming import Emit, Event
from tenor.serving.worker import Work, Worker

# In characters, each row counting a few more. A request past the first goes to the slow lane.
QUICK_SIZE, _BATCH_SIZE = 4_000, 8_000


def size_of(job: Job) -> int:
    return sum(len(row["text"]) + 10 for row in job.rows)


class Lane:
    """One thread, which takes its work in turn. Work that is cancelled while it waits is never begun."""

    name: str
    capacity: int

    def __init__(self, metrics: Metrics) -> None:
        self.metrics, self._admitted, self._thread = metrics, 0, ThreadPoolExecutor(1)
        metrics.waiting.labels(self.name).set_function(lambda: self._admitted)

    def check_room(self) -> None:
        if self._admitted >= self.capacity:
            raise HTTPException(429, f"The {self.name} queue is full. Try again shortly.", {"Retry-After": "1"})

    @contextmanager
    def place(self) -> Iterator[int]:
        """Yields how many requests are ahead."""
        self.check_room()
        self._admitted += 1
        try:
            yield self._admitted - 1
        finally:
            self._admitted -= 1

    async def in_turn[T](self, call: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(call))


class ReportLane(Lane):
    name, capacity = "report", 8


class ModelLane(Lane):
    async def run(self, work: Work, emit: Emit) -> None:
        """Once this is cancelled, the work stops."""
        abandoned, loop = threading.Event(), asyncio.get_running_loop()

        def from_thread(event: Event) -> None:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(emit, event)

        with self.place() as ahead:
            emit({"event": "queued", "ahead": ahead})

            def carry_out() -> None:
                if ahead:
                    from_thread({"event": "queued", "ahead": 0})
                self._carry_out(work, from_thread, abandoned)

            try:
                await self.in_turn(carry_out)
            finally:
                abandoned.set()

    def _carry_out(self, work: Work, emit: Emit, abandoned: threading.Event) -> None:
        raise NotImplementedError


class QuickLane(ModelLane):
    """A batch is whatever arrived while the last one ran, so a lone request never waits for company."""

    name, capacity = "text", 256

    def __init__(self, metrics: Metrics, model: Model) -> None:
        super().__init__(metrics)
        self._model = model
        self._waiting: deque[tuple[Job, asyncio.Future[list[Row]]]] = deque()
        self._batcher: asyncio.Task[None] | None = None

    def _carry_out(self, work: Work, emit: Emit, abandoned: threading.Event) -> None:
        work(self._model, emit)

    async def score_together(self, job: Job) -> list[Row]:
        """For a job that gives a row per text."""
        with self.place():
            reply: asyncio.Future[list[Row]] = asyncio.get_running_loop().create_future()
            self._waiting.append((job, reply))
            if self._batcher is None or self._batcher.done():
                self._batcher = asyncio.create_task(self._score_batches())
            return await reply

    def _next_batch(self) -> list[tuple[Job, asyncio.Future[list[Row]]]]:
        batch, size, (first, _) = [], 0, self._waiting[0]
        while self._waiting and size < _BATCH_SIZE and self._waiting[0][0].is_like(first):
            job, reply = self._waiting.popleft()
            if not reply.cancelled():
                batch.append((job, reply))
                size += size_of(job)
        return batch

    async def _score_batches(self) -> None:
        while self._waiting:
            if not (batch := self._next_batch()):
                continue
            self.metrics.batches.observe(len(batch))
            joined = replace(batch[0][0], rows=[row for job, _ in batch for row in job.rows])
            try:
                rows = iter(await self.in_turn(partial(scored_rows, joined, self._model)))
            except Exception as error:  # each request reports it
                for reply in (reply for _, reply in batch if not reply.cancelled()):
                    reply.set_exception(error)
                continue
            for job, reply in batch:
                own = [next(rows) for _ in job.rows]
                if not reply.cancelled():
                    reply.set_result(own)


class SlowLane(ModelLane):
    name, capacity = "upload", 16

    def __init__(self, metrics: Metrics, model: Path, device: str, temporary: Path) -> None:
        super().__init__(metrics)
        self._new_worker = partial(Worker, model, device, temporary)
        self._worker: Worker | None = None

    def _carry_out(self, work: Work, emit: Emit, abandoned: threading.Event) -> None:
        if self._worker is None or not self._worker.is_alive:
            self._worker = self._new_worker()
        self._worker.run(work, emit, abandoned)

    def close(self) -> None:
        """Without waiting for an hour's video to end."""
        if self._worker:
            self._worker.kill()
