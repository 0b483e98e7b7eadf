"""`tenor serve`."""

import gc
from typing import Annotated

from typer import Option

import tenor
from tenor.cli import options as o


def serve(
    model: o.Model = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs TENOR_TOKEN.")] = "127.0.0.1",
    token: Annotated[str | None, Option(envvar="TENOR_TOKEN", help="Clients must send this bearer token.")] = None,
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="A name by which clients reach it.")] = None,
    max_upload: Annotated[int, Option(min=1, metavar="MB", help="The largest request with files.")] = 512,
    transcriber: Annotated[
        list[str] | None, Option(metavar="NAME", help="A larger Whisper that requests may ask for.")
    ] = None,
    device: o.Device = None,
) -> None:
    """Score over HTTP, with a page to try it in a browser."""
    gc.set_threshold(10_000)  # unlike other commands, a server makes cycles all day, which may hold on to requests
    tenor.serve(
        model,
        host=host,
        port=port,
        token=token,
        allow_hosts=allow_host or (),
        max_upload=max_upload,
        transcribers=transcriber or (),
        device=device,
    )
