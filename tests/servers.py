"""Running `tenor serve` for a test."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def serving(folder, *arguments, **environment):
    """On a free loopback port, with a temporary folder of its own."""
    log, scratch = folder / "server.log", folder / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "tenor", "serve", "--port", "0", *map(str, arguments)]
    with log.open("w") as output:
        environment = {**os.environ, "TMPDIR": str(scratch), **environment}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        wait_until(lambda: "Serving on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = re.search(r"http://\S+", log.read_text())[0]
        with httpx2.Client(base_url=url, timeout=300, trust_env=False) as client:
            yield SimpleNamespace(url=url, client=client, log=log, scratch=scratch, process=process)
    finally:
        process.terminate()
        process.wait()
