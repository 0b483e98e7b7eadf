"""Time and peak memory, of a call or of a whole command."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cost:
    seconds: float
    private: float = 0  # MB, without mapped files, which the system can drop at will
    resident: float = 0
    result: Any = None

    def per(self, count: float) -> "Cost":
        return Cost(self.seconds / count, self.private, self.resident, self.result)


def memory(process: int) -> tuple[float, float]:
    """Private and resident MB. A process that has just ended has none."""
    try:
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{process}/status").read_text()))
    except OSError:
        status = {}
    return int(status.get("RssAnon", 0)) / 1000, int(status.get("VmRSS", 0)) / 1000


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
    return Cost(seconds, *map(max, zip(*seen, memory(watched), strict=True)), result)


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


def forget_features() -> None:
    Path(os.environ["TENOR_CACHE"], "features.sqlite").unlink(missing_ok=True)


def report(job: str, through: str, cost: Cost, baseline: str, seconds: float) -> None:
    """The ratio is the baseline's time over Tenor's, so more is better."""

    def shown(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    cells = [job, through, shown(cost.seconds), f"{cost.private:,.0f}", f"{cost.resident:,.0f}"]
    print(f"| {' | '.join(cells)} | {baseline} | {shown(seconds)} | {shown(seconds / cost.seconds)}× |", flush=True)


def report_growth(job: str, through: str, size: int, measured: Callable[[int], Cost]) -> tuple[Cost, Cost]:
    """`job` has {} for the size. A ratio of 1 or more means that time grew no faster than the input."""
    small, large = measured(size), measured(10 * size)
    report(job.format(f"{size:,}"), through, small, "a tenth of the next", large.seconds / 10)
    report(job.format(f"{10 * size:,}"), through, large, "ten times the last", 10 * small.seconds)
    return small, large
