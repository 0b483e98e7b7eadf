"""HTTP.

One distinct sentence a request, over loopback, with the clients on the same cores as the server. Seconds are per 1,000
sentences, and memory is the server's. The batch command scores the same 5,000 sentences. A busy process loops
without end.
"""

import asyncio
import re
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import polars as pl
from corpora import sentences
from measure import Cost, best, busy_processes, call, command, memory, report

_REQUESTS, _ROUNDS = 5000, 5


async def send(url: str, texts: list[str], clients: int) -> Counter[int]:
    waiting, statuses = iter(texts), Counter[int]()

    async def client(session: aiohttp.ClientSession) -> None:
        for text in waiting:
            async with session.post(url, json={"text": text}) as reply:
                await reply.read()
                statuses[reply.status] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return statuses


async def upload(url: str, path: Path) -> None:
    with path.open("rb") as file:
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url, data={"file": file}) as r:
            await r.read()


@contextmanager
def uploads_without_end(url: str, path: Path) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            asyncio.run(upload(url, path))

    with ThreadPoolExecutor(1) as pool:
        uploads = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        uploads.result()


def run(data: Path, folder: Path) -> None:
    texts = sentences(data, _REQUESTS)
    pl.DataFrame({"text": texts}).write_csv(folder / "texts.csv")
    batch = command("predict", folder / "texts.csv", "--out", folder / "scores.csv").per(_REQUESTS / 1000).seconds
    line = [sys.executable, "-m", "tenor", "serve", "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for said in server.stderr if (found := re.search(r"http://\S+", said))) + "/v1/predict"

            def one_client(first: int) -> Cost:
                return call(lambda: asyncio.run(send(url, texts[first : first + 250], 1)), server.pid).per(0.25)

            one = one_client(0)
            report("1 client", "HTTP", one, "the batch command", batch)
            with busy_processes(3):
                crowded = one_client(250)
            report("1 client, beside three busy processes", "HTTP", crowded, "1 client", one.seconds)
            statuses, sizes = Counter[int](), []

            def load() -> None:
                for part in range(_ROUNDS):
                    statuses.update(asyncio.run(send(url, texts[part::_ROUNDS], 32)))
                    sizes.append(f"{memory(server.pid):,.0f}")

            many = call(load, server.pid).per(_REQUESTS / 1000)
            report("32 clients", "HTTP", many, "the batch command", batch)

            def uploading(name: str) -> Cost:
                return call(lambda: asyncio.run(upload(url, data / "clips" / name)), server.pid)

            clip = best(3, lambda: uploading("mosi_positive.mp4"))
            report("a 2.4 s clip", "HTTP", clip, "real time", 2.44)
            with busy_processes(3):
                crowded = best(3, lambda: uploading("mosi_positive.mp4"))
            report("a 2.4 s clip, beside three busy processes", "HTTP", crowded, "the clip", clip.seconds)
            report("a 59 s talk", "HTTP", uploading("mosei_talk.mp4"), "real time", 58.68)
            with uploads_without_end(url, data / "clips/mosei_talk.mp4"):
                crowded = one_client(500)
            report("1 client, while talks are scored", "HTTP", crowded, "1 client", one.seconds)
        finally:
            server.terminate()
    print(f"\nReplies by status: {dict(statuses)}. Private MB after each fifth of them: {', '.join(sizes)}.")
