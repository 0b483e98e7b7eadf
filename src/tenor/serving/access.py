"""What a request must pass before its body is read: its Host, its Origin, the token and the size limits."""

import hmac
import ipaddress
import traceback
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tenor.system.progress import log

MAX_JSON_BYTES = 4 << 20
_OPEN_PATHS = ("/", "/page.js", "/page.css", "/healthz")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; media-src blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_upload(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


@dataclass(frozen=True)
class Policy:
    names: frozenset[str] = frozenset({"localhost"})
    is_loopback: bool = True
    token: str | None = field(default=None, repr=False)
    max_upload_bytes: int = 512 << 20

    def knows(self, host: str) -> bool:
        """A stranger's name that points here would let their page read the replies. An address can't be abused so."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.names or ipaddress.ip_address(name).is_loopback or not self.is_loopback
        except ValueError:
            return False

    def check(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self.knows(host):
            raise HTTPException(400, "This server doesn't answer to that Host. Start it with --allow-host NAME.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Pages from another Origin may not call this server.")
        if self.token and path not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self.token.encode()):
                raise HTTPException(
                    401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
                )


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self.app, self.policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, received = Headers(scope=scope), 0
        limit = self.policy.max_upload_bytes if is_upload(headers) else MAX_JSON_BYTES
        too_large = HTTPException(413, f"The request is larger than the limit of {limit >> 20} MB.")

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            self.policy.check(scope["path"], headers)
            if int(headers.get("content-length", 0)) > limit:
                raise too_large
            return await self.app(scope, counted, with_headers)
        except ClientDisconnect:
            return None
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        except Exception as error:
            # An exception's message may quote the request, so only its kind and place are logged.
            log.error("%s in %s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)[-3:]))
            response = JSONResponse({"detail": "Tenor failed. Its log says where."}, 500)
        return await response(scope, receive, with_headers)
