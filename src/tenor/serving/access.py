"""What a request must pass before its body is read: its Host, its Origin, the token and the size limits."""

import hmac
import ipaddress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tenor.serving.exchange import Exchange, Traffic, too_large
from tenor.serving.refusals import logged_fault, place_of
from tenor.serving.streaming import error_line

MAX_JSON_BYTES, _MAX_REPORT_BYTES = 4 << 20, 64 << 20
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
    transcribers: tuple[str, ...] = ()  # those that a request may name
    patience: float = 20  # seconds that a request's body may pause for

    def most_bytes(self, path: str, headers: Headers) -> int:
        if path == "/v1/report":
            return _MAX_REPORT_BYTES
        return self.max_upload_bytes if is_upload(headers) else MAX_JSON_BYTES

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
        is_open = path in ("/", "/healthz") or path.startswith("/page/")
        if self.token and not is_open:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self.token.encode()):
                raise HTTPException(
                    401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
                )


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy, traffic: Traffic) -> None:
        self.app, self.policy, self.traffic = app, policy, traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, has_begun = Headers(scope=scope), False
        limit = self.policy.most_bytes(scope["path"], headers)

        async def with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                has_begun = True
            await send(message)

        try:
            self.policy.check(scope["path"], headers)
            if int(headers.get("content-length", 0)) > limit:
                raise too_large(limit)
            return await Exchange(self.traffic, receive, limit).run(self.app, scope, with_headers)
        except ClientDisconnect:
            return None
        except HTTPException as error:
            refusal = error
        except Exception as error:
            refusal = logged_fault(place_of(error))
        if has_begun:
            return await send({"type": "http.response.body", "body": error_line(refusal)})
        response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        return await response(scope, receive, with_headers)
