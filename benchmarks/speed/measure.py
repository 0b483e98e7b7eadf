"""Time and peak memory, of a call or of a whole command."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_AGAINST = ("job", "through", "seconds", "peak MB", "baseline", "its seconds", "ratio")
_GROWTH = ("job", "through", "seconds", "peak MB", "growth")
_headers: list[tuple[str, ...]] = []


@dataclass(frozen=True)
class Cost:
    seconds: float
    private: float = 0  # MB, without mapped files, which the system can drop at will
    result: Any = None

    def per(self, count: float) -> Cost:
        return Cost(self.seconds / count, self.private, self.result)


def memory(process: int) -> float:
    """Private MB. A process that has just ended has none."""
    try:
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{process}/status").read_text()))
    except OSError:
        status = {}
    return int(status.get("RssAnon", 0)) / 1000


def call(work: Callable[[], Any], process: int | None = None) -> Cost:
    """The memory is that of all of this process, or of the one named."""
    watched, done = process or os.getpid(), threading.Event()
    seen = [memory(watched)]

    def watch() -> None:
        while not done.wait(0.02):
            seen.append(memory(watched))

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    done.set()
    return Cost(seconds, max(*seen, memory(watched)), result)


def python(*arguments: object) -> Cost:
    line = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        cost = call(process.communicate, process.pid)
    if process.returncode:
        raise SystemExit(f"{' '.join(line)} failed: {cost.result[1]}")
    return cost


def command(*arguments: object) -> Cost:
    return python("-m", "tenor", *arguments)


def best(times: int, measured: Callable[[], Cost]) -> Cost:
    return min((measured() for _ in range(times)), key=lambda cost: cost.seconds)


def in_turns(times: int, *measured: Callable[[], Cost]) -> list[Cost]:
    """The best of each. They alternate, so that a slow spell of the machine falls on all alike."""
    rounds = [[each() for each in measured] for _ in range(times)]
    return [min(costs, key=lambda cost: cost.seconds) for costs in zip(*rounds, strict=True)]


def in_all(costs: Sequence[Cost]) -> Cost:
    """Their results are joined too."""
    results = [item for cost in costs for item in cost.result]
    return Cost(sum(cost.seconds for cost in costs), max(cost.private for cost in costs), results)


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def forget_features() -> None:
    Path(os.environ["TENOR_CACHE"], "features.sqlite").unlink(missing_ok=True)


def _shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _print_row(header: tuple[str, ...], job: str, through: str, cost: Cost, *more: str) -> None:
    if _headers[-1:] != [header]:
        _headers.append(header)
        print(f"\n| {' | '.join(header)} |\n|" + " --- |" * len(header))
    print(f"| {' | '.join([job, through, _shown(cost.seconds), f'{cost.private:,.0f}', *more])} |", flush=True)


def report(job: str, through: str, cost: Cost, baseline: str, seconds: float) -> None:
    """The ratio is the baseline's time over Tenor's, so more is better."""
    _print_row(_AGAINST, job, through, cost, baseline, _shown(seconds), f"{_shown(seconds / cost.seconds)}×")


def report_growth(job: str, through: str, size: int, measured: Callable[[int], Cost]) -> Cost:
    """`job` has {} for the size. The growth is its time over that of a tenth of the size."""
    small, large = measured(size // 10), measured(size)
    _print_row(_GROWTH, job.format(f"{size:,}"), through, large, f"{large.seconds / small.seconds:.1f}×")
    return large
