"""What the readers of threads and chats share."""

from collections.abc import Callable
from typing import Any

from tenor.system.errors import TenorError
from tenor.system.progress import log

Message = dict[str, Any]  # id, thread, speaker, time (ISO 8601, in UTC), text, and what else its source knows


def people_only(rows: list[Message], is_automatic: Callable[[Message], bool], origin: str) -> list[Message]:
    kept = [row for row in rows if (row["text"] or "").strip() and not is_automatic(row)]
    if not kept:
        raise TenorError(f"{origin} holds no message that a person wrote.")
    if len(kept) < len(rows):
        log.info(
            "%s: left out %d of %d messages: bots', notices and empty ones.", origin, len(rows) - len(kept), len(rows)
        )
    return kept
