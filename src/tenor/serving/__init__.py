"""`tenor serve`: the API over HTTP, with a page to try it."""

import ipaddress
import socket
from collections.abc import Iterable

from tenor.system.errors import TenorError, extra
from tenor.system.files import PathLike
from tenor.system.progress import log


def serve(
    model: PathLike | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Iterable[str] = (),
    max_upload: int = 512,
    transcribers: Iterable[str] = (),
    device: str | None = None,
) -> None:
    """Serve a model file, or the bundled one, until interrupted.

    `max_upload` is in MB, and `transcribers` are the larger Whispers that a request may ask for.
    """
    with extra("serve"):
        from tenor.serving.access import Policy
        from tenor.serving.server import Server

    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not is_loopback and not token:
            raise TenorError(f"Other machines could reach {host}, so it needs a token. Set TENOR_TOKEN to a secret.")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise TenorError(f"Could not listen on {host}, port {port}: {error.strerror}.") from error
    # asyncio does this only for sockets that it made; without it, each small reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        from tenor.api.functions import load
        from tenor.serving.app import create_app

        names = frozenset(name.lower() for name in ("localhost", host, *allow_hosts))
        policy = Policy(names, is_loopback, token or None, max_upload << 20, tuple(transcribers))
        app = create_app(load(model, device), policy)
        log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        Server(app).run([listener])
