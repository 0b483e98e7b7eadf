"""Errors as HTTP replies."""

import traceback
from collections.abc import Mapping

from starlette.exceptions import HTTPException

from tenor.system.errors import PretrainedUnavailable, TenorError
from tenor.system.progress import log

CAUSES = {
    400: "The Host is not this server's, or the form is malformed.",
    401: "The token is missing or wrong.",
    403: "The Origin is another site.",
    408: "The body stalled.",
    413: "The request is past a limit.",
    415: "The file is of a kind that Tenor doesn't read.",
    422: "The input can't be read.",
    429: "The queue is full.",
    503: "The server is stopping, or lacks a pretrained file.",
}


class TooLarge(TenorError):
    """Past a stated limit."""


def with_clients_names(message: str, names: Mapping[str, str]) -> str:
    for path, name in names.items():
        message = message.replace(path, name)
    return message


def refusal(error: TenorError, names: Mapping[str, str]) -> HTTPException:
    status = 413 if isinstance(error, TooLarge) else 503 if isinstance(error, PretrainedUnavailable) else 422
    return HTTPException(status, with_clients_names(str(error), names))


def place_of(fault: BaseException) -> str:
    """An exception's message may quote the request, so only its kind and place may be logged."""
    return f"{type(fault).__name__} in {''.join(traceback.format_tb(fault.__traceback__)[-3:])}"


def logged_fault(place: str) -> HTTPException:
    log.error("%s", place)
    return HTTPException(500, "Tenor failed. Its log says where.")
