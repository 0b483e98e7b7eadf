"""Using every core by giving each its own piece of work.

Threads that share one operation meet at its end, hundreds of times a second, and spin while they wait. On a busy
machine each meeting costs a time slice. These threads meet once a piece, and sleep.
"""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from itertools import chain, islice

import cachetools
import torch
from threadpoolctl import ThreadpoolController

_AHEAD = 4  # pieces for each thread, so that one long piece doesn't leave the others idle


class _Own(threading.local):
    count: int | None = None  # PyTorch's thread count outside `unshared`


_own, _filters = _Own(), threading.RLock()


def thread_count() -> int:
    """PyTorch's, which OMP_NUM_THREADS sets. In a thread of the pool it is one."""
    return _own.count or torch.get_num_threads()


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def unshared() -> Iterator[None]:
    """PyTorch's operations stay in the calling thread. Unlike `torch.set_num_threads`, it touches no other thread."""
    outside, _own.count = _own.count, thread_count()
    try:
        with _openmp().limit(limits=1):
            yield
    finally:
        _own.count = outside


@contextmanager
def without_warnings() -> Iterator[None]:
    """One thread at a time. The filters are the whole process's, so two at once would silence it for good."""
    with _filters, warnings.catch_warnings(action="ignore"):
        yield


def made_once[**Arguments, Result](make: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keep the last three results. Threads that ask together wait for one of them to make it.

    So `make` must share out no work: every thread that could take it might be waiting.
    """
    return cachetools.cached(cachetools.LRUCache(3), condition=threading.Condition())(make)


@made_once
def _pool(count: int, _process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so gets a pool of its own."""
    ready = threading.Barrier(count + 1)

    def start() -> None:
        torch.get_num_threads()  # PyTorch gives a thread the default on first use, which must not come later
        torch.set_num_threads(1)
        ready.wait()

    pool = ThreadPoolExecutor(count, "tenor")
    for _ in range(count):
        pool.submit(start)
    ready.wait()
    # They also changed the default for threads yet to be made. This thread may be `unshared`, and must stay so.
    restore = threading.Thread(target=torch.set_num_threads, args=(count,))
    restore.start()
    restore.join()
    return pool


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, a few items ahead. A lone item stays in the calling thread, where its parts can be shared out."""
    count, items = thread_count(), iter(items)
    first = list(islice(items, 2))
    if count == 1 or len(first) < 2:
        yield from map(unshared()(work), chain(first, items))
        return
    pool, waiting = _pool(count, os.getpid()), deque[Future[Result]]()
    try:
        for item in chain(first, items):
            waiting.append(pool.submit(copy_context().run, work, item))
            if len(waiting) >= _AHEAD * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
