"""Running `tenor serve` for a test."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx2
import psutil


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
    scratch.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)  # a killed server's children may still write to it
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


def post(server, **request):
    return server.client.post("/v1/predict", **request)


def events(server, **request):
    return [json.loads(line) for line in server.client.post("/v1/predict/stream", **request).iter_lines()]


def worker_of(server):
    return next(p for p in psutil.Process(server.process.pid).children() if "spawn_main" in " ".join(p.cmdline()))


def uploads_waiting(server):
    return float(re.search(r'tenor_waiting_requests{lane="upload"} (\S+)', server.client.get("/metrics").text)[1])


@contextmanager
def held_up(server):
    """While its worker is suspended, so that uploads wait for as long as a test needs."""
    assert post(server, files={"file": ("a.csv", "text\ngood")}).status_code == 200
    worker = worker_of(server)
    worker.suspend()
    try:
        yield worker
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.resume()


def begin_upload(server, content=b"text\ngood", sent=None, path="/v1/predict"):
    """A connection that has sent a spreadsheet, or only its first `sent` bytes, and has read nothing."""
    request = server.client.build_request("POST", path, files={"file": ("a.csv", content)})
    connection = HTTPConnection(request.url.host, request.url.port, timeout=300)
    connection.request("POST", path, request.read()[:sent], {name.decode(): v for name, v in request.headers.raw})
    return connection
