"""One request's life. It ends early if its body is too large or too slow, its client leaves, or the server stops."""

import asyncio
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STOP_WITHIN = 5  # seconds that requests have to finish, once the server is told to stop
_SLOWEST_BYTES_A_SECOND = 1000
_CLOSE = {"Connection": "close"}


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The request is larger than the limit of {limit >> 20} MB.")


@dataclass
class Traffic:
    """The requests under way."""

    most_bytes: int  # of all their bodies together, which lie in memory or on disk
    patience: float  # seconds that a body may pause for
    held_bytes: int = 0
    exchanges: set[Exchange] = field(default_factory=set)

    def stop(self) -> None:
        refusal = HTTPException(503, "The server is stopping. Send this again once it is back.", _CLOSE)
        for exchange in self.exchanges:
            exchange.end(refusal, STOP_WITHIN)


class Exchange:
    def __init__(self, traffic: Traffic, receive: Receive, most_bytes: int) -> None:
        self._traffic, self._receive, self._most_bytes = traffic, receive, most_bytes
        self._received, self._patience = 0, traffic.patience
        self._deadline = asyncio.timeout(None)
        self._cause: Exception | None = None
        self._departure: asyncio.Task[Message] | None = None

    async def run(self, app: ASGIApp, scope: Scope, send: Send) -> None:
        """If it is ended early, the app's work is cancelled and the cause is raised."""
        try:
            async with self._deadline:
                self._traffic.exchanges.add(self)
                await app(scope, self._next_message, send)
        except TimeoutError as error:
            raise self._cause or error from None
        finally:
            self._traffic.exchanges.discard(self)
            self._traffic.held_bytes -= self._received
            if self._departure:
                self._departure.cancel()

    def end(self, cause: Exception, seconds: float = 0) -> None:
        if not self._deadline.expired():
            self._cause = cause
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _next_message(self) -> Message:
        if self._departure:
            return await asyncio.shield(self._departure)
        message = await self._patiently()
        size = len(message.get("body", b""))
        self._received += size
        self._traffic.held_bytes += size
        if self._received > self._most_bytes:
            raise too_large(self._most_bytes)
        if message.get("more_body") and self._traffic.held_bytes > self._traffic.most_bytes:
            raise HTTPException(429, "Too much is being uploaded at once. Try again shortly.", {"Retry-After": "1"})
        if not message.get("more_body"):
            self._departure = asyncio.create_task(self._client_leaves())
        return message

    async def _patiently(self) -> Message:
        """Waiting uses patience up and bytes earn it back, so a trickle runs out of it just as a pause does."""
        clock = asyncio.get_running_loop().time
        asked = clock()
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "The upload stalled. Check the connection, and send it again.", _CLOSE) from None
        earned = len(message.get("body", b"")) / _SLOWEST_BYTES_A_SECOND
        self._patience = min(self._patience - (clock() - asked) + earned, self._traffic.patience)
        return message

    async def _client_leaves(self) -> Message:
        """After the body, the only message left to receive is that the connection has closed."""
        message = await self._receive()
        self.end(ClientDisconnect())
        return message
