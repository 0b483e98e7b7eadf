"""A reply that is sent as it is made, a line of JSON per event."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

Event = dict[str, Any]
Emit = Callable[[Event], None]

LINES_OF_JSON = "application/x-ndjson"
_HEARTBEAT = 10  # seconds; proxies drop a connection that says nothing for long


def as_json(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null", bytes_mode="base64")


def error_line(refusal: HTTPException) -> bytes:
    return as_json({"event": "error", "status": refusal.status_code, "detail": refusal.detail}) + b"\n"


class EventStream(Response):
    """The reply begins with the first event. A refusal before that has its own status, and a later one is an event.

    Events wait in memory for a client that reads slowly, so that it doesn't hold the work up.
    """

    media_type = LINES_OF_JSON

    def __init__(self, produce: Callable[[Emit], Awaitable[None]]) -> None:
        self.produce, self.background = produce, None
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        work = asyncio.ensure_future(self.produce(events.put_nowait))
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            if (event := await events.get()) is None:
                work.result()
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while event is not None:
                await send({"type": "http.response.body", "body": as_json(event) + b"\n", "more_body": True})
                event = await _next_or_heartbeat(events)
            await send({"type": "http.response.body", "body": _last_line(work)})
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)


async def _next_or_heartbeat(events: asyncio.Queue[Event | None]) -> Event | None:
    try:
        async with asyncio.timeout(_HEARTBEAT):
            return await events.get()
    except TimeoutError:
        return {"event": "heartbeat"}


def _last_line(work: asyncio.Future[None]) -> bytes:
    try:
        work.result()
    except HTTPException as refusal:
        return error_line(refusal)
    return as_json({"event": "done"}) + b"\n"
