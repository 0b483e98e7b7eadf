"""Issues and pull requests as `gh issue list --json …` and `gh pr view --json …` print them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from tenor.data.readers.messages import Message, people_only
from tenor.system.errors import TenorError

# The GitHub CLI marks a bot only where it opened the thread. Of a comment's author it gives just the login.
_BOT = re.compile(
    r"(?i).*(\[bot\]|[-_](ro)?bot)|app/.+|github-actions|github-advanced-security|dependabot|renovate|stale|codecov"
    r"(-commenter|-io)?|coveralls|netlify|vercel|mergify|sonar(qube)?cloud|coderabbitai|claassistant|google-cla"
    r"|copilot(-.+)?|gemini-code-assist|azure-pipelines|pre-commit-ci|allcontributors|codspeed-hq|socket-security"
)


def _replies(thread: dict[str, Any]) -> list[Any]:
    return [reply for key in ("comments", "reviews") if isinstance(thread.get(key), list) for reply in thread[key]]


def is_thread(record: Any) -> bool:
    if not isinstance(record, dict) or "text" in record:
        return False
    authors = [post.get("author") for post in (record, *_replies(record)) if isinstance(post, dict) and "body" in post]
    has_login = any(isinstance(author, dict) and "login" in author for author in authors)
    has_posts = isinstance(record.get("comments"), list) or {"body", "createdAt"} <= set(record)
    return has_login or (isinstance(record.get("number"), int) and has_posts)


def _login(post: dict[str, Any]) -> str | None:
    """`gh api` says "user". A deleted account comes as a nameless app."""
    login = (post.get("author") or post.get("user") or {}).get("login")
    return "ghost" if login in ("", "app/") else login


def _time(post: dict[str, Any]) -> str:
    return post.get("createdAt") or post.get("submittedAt") or post.get("created_at") or ""


def _thread_messages(thread: dict[str, Any], name: str) -> Iterator[Message]:
    about: Message = {key: thread[key] for key in ("title", "state") if key in thread}
    if "labels" in thread:
        about["labels"] = ", ".join(label["name"] for label in thread["labels"] or [])
    opening = thread | {"body": (thread.get("body") or "").strip() or thread.get("title")}
    for number, post in enumerate([opening, *sorted(_replies(thread), key=_time)]):
        link = {"url": post.get("url") or thread["url"]} if "url" in thread else {}
        row = {"id": f"{name}/{number}", "thread": name, "speaker": _login(post), "time": _time(post) or None}
        yield row | {"text": post.get("body")} | about | link


def messages(threads: Iterable[Any], origin: str) -> list[Message]:
    """A row per opening post, comment and review."""
    try:
        rows = [row for n, t in enumerate(threads, 1) for row in _thread_messages(t, str(t.get("number") or n))]
        speakers = {row["speaker"] or "" for row in rows}
        bots = {name.removeprefix("app/") for name in speakers if _BOT.fullmatch(name)}
        return people_only(rows, lambda row: (row["speaker"] or "").removeprefix("app/") in bots, origin)
    except (AttributeError, KeyError, TypeError) as error:
        raise TenorError(f"{origin} starts like the GitHub CLI's JSON, but doesn't keep to it: {error}.") from error
