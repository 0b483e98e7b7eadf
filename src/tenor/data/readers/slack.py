"""A Slack export: users.json, and a folder per channel with a JSON file per day. It may still be zipped."""

import html
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tenor.data.readers.messages import Message, people_only
from tenor.data.readers.workbook_limits import check_archive
from tenor.system.errors import TenorError

_DAY = re.compile(r"\d{4}-\d\d-\d\d\.json")
# Every other subtype is a bot's message or one of Slack's notices.
_WRITTEN = (None, "thread_broadcast", "reply_broadcast", "me_message", "file_share", "file_comment")
_JOIN_NOTICE = re.compile(r"<@[^>]+> has (joined|left) the (channel|group)")

Folder = Path | zipfile.Path
Users = dict[str, dict[str, Any]]


def is_message(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") == "message" and "ts" in record


def _channels(folder: Any, depth: int = 2) -> Iterator[Any]:
    """The folders that have days in them. Unzipping may have added a level."""
    children = sorted((child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX"))), key=str)
    if any(_DAY.fullmatch(child.name) for child in children):
        yield folder
    elif depth:
        for child in (child for child in children if child.is_dir()):
            yield from _channels(child, depth - 1)


def is_export(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".zip"
    days = (day for pattern in ("", "*/", "*/*/") for day in path.glob(f"{pattern}????-??-??.json") if day.is_file())
    if (day := next(days, None)) is None:
        return False
    return bool(re.search(rb'"ts"\s*:', day.read_bytes())) or (day.parent.parent / "users.json").exists()


@contextmanager
def _as_export(origin: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, AttributeError, KeyError, TypeError, OverflowError, zipfile.BadZipFile, zlib.error) as error:
        raise TenorError(f"{origin} can't be read as a Slack export: {error}.") from error


def _users(folder: Folder) -> Users:
    files = [file for name in ("org_users.json", "users.json") if (file := folder / name).is_file()]
    return {user["id"]: user for file in files for user in json.loads(file.read_bytes())}


def _names(users: Users, posts: list[dict[str, Any]]) -> dict[str, str]:
    """Guests from other workspaces are named only in their messages. Namesakes are told apart by their ids."""
    people = {post["user"]: post["user_profile"] for post in posts if post.get("user") and post.get("user_profile")}
    people |= {id_: (user.get("profile") or {}) | user for id_, user in users.items()}
    names = {
        id_: person.get("display_name") or person.get("real_name") or person.get("name") or id_
        for id_, person in people.items()
    }
    counts = Counter(names.values())
    return {id_: name if counts[name] == 1 else f"{name} ({id_})" for id_, name in names.items()}


def _readable(text: str, names: dict[str, str]) -> str:
    """Slack's markup as Markdown. Mentions and links are in angle brackets, and a code fence may be mid-line."""

    def reference(match: re.Match[str]) -> str:
        target, _, label = match[1].partition("|")
        if target[0] in "@!":
            return "@" + "_".join((names.get(target[1:]) or label.lstrip("@") or target[1:]).split())
        if target[0] == "#":
            return f"#{label or target[1:]}"
        return f"[{label}]({target})" if label else target

    text = re.sub(r"\n?```\n?(.*?)\n?```\n?", "\n```\n\\1\n```\n", text, flags=re.DOTALL)
    # In Slack a quotation ends with its line, while in Markdown it runs on until an empty one.
    text = re.sub(r"(?m)^(&gt;.*\n)(?!&gt;|\n)", "\\1\n", text)
    return re.sub(
        "&(amp|lt|gt);", lambda entity: html.unescape(entity[0]), re.sub(r"<((?:[@!#]|\w+:)[^<>]*)>", reference, text)
    ).strip()


def _messages(posts: list[dict[str, Any]], users: Users, origin: str) -> list[Message]:
    names, rows, automatic = _names(users, posts), [], set()
    for post in sorted(posts, key=lambda post: (post["channel"], float(post["ts"]))):
        channel, user, text = post["channel"], post.get("user"), post.get("text") or ""
        is_bot = post.get("bot_id") or user == "USLACKBOT" or users.get(user or "", {}).get("is_bot")
        if is_bot or post.get("subtype") not in _WRITTEN or _JOIN_NOTICE.fullmatch(text):
            automatic.add(f"{channel}/{post['ts']}")
        rows.append(
            {
                "id": f"{channel}/{post['ts']}",
                "channel": channel,
                "thread": f"{channel}/{post.get('thread_ts') or post['ts']}",
                "speaker": names.get(user or "", user),
                "time": datetime.fromtimestamp(float(post["ts"]), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "text": _readable(text, names),
            }
        )
    return people_only(rows, lambda row: row["id"] in automatic, origin)


def messages_of_day(posts: Iterable[Any], path: Path, origin: str) -> list[Message]:
    """One file by itself. Where it lies in an export, its channel and the members' names are known."""
    folder, in_export = path.absolute().parent, _DAY.fullmatch(path.name)
    with _as_export(origin):
        posts = [{"channel": folder.name if in_export else "slack"} | post for post in posts]
        return _messages(posts, _users(folder.parent) if in_export else {}, origin)


def messages(path: Path) -> list[Message]:
    with _as_export(str(path)), ExitStack() as stack:
        root: Folder = path.resolve()
        if not path.is_dir():
            check_archive(path, str(path))
            root = zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
        if not (channels := list(_channels(root))):
            raise ValueError("it has no folder with a JSON file per day. Unzip any other archive first")
        days = [(channel, day) for channel in channels for day in channel.iterdir() if _DAY.fullmatch(day.name)]
        posts = [post | {"channel": channel.name} for channel, day in days for post in json.loads(day.read_bytes())]
        return _messages(posts, _users(channels[0].parent), str(path))
