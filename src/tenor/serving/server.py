"""Uvicorn, told how to stop."""

import socket

import uvicorn
from fastapi import FastAPI

from tenor.serving.exchange import STOP_WITHIN


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        # An access log would hold whatever clients put in a URL.
        config = uvicorn.Config(
            app, access_log=False, log_level="error", server_header=False, timeout_graceful_shutdown=STOP_WITHIN + 3
        )
        super().__init__(config)
        self._traffic = app.state.traffic

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Left to itself, uvicorn would cancel unfinished requests with a bare 500 and a traceback."""
        self._traffic.stop()
        await super().shutdown(sockets)
