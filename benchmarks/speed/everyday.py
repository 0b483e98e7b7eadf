"""Calls, threads and sheets.

Inputs are made from MOSEI's words, and the call is the example's, looped. Commands include their start-up. The sheets,
threads and subtitles are scored by `fast`, so that the encoder hides less of the other work.
"""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from corpora import sentences
from measure import Cost, call, command, forget_features, report_growth
from video import repeat

import tenor

_FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
_CALL = Path(__file__).parents[2] / "examples/call.ogg"
Writer = Callable[[list[str], Path], Path]


def _times(count: int) -> list[datetime]:
    return [_FIRST_DAY + timedelta(days=90 * row / count) for row in range(count)]


def sheet(texts: list[str], folder: Path) -> Path:
    rows = {"text": texts, "topic": np.arange(len(texts)) % 12, "date": [time.date() for time in _times(len(texts))]}
    pl.DataFrame(rows).write_excel(folder / "sheet.xlsx")
    return folder / "sheet.xlsx"


def issues(texts: list[str], folder: Path) -> Path:
    posts = [
        {
            "body": f"> an earlier post\n\n{text}\n```\nexit 1\n```",
            "author": {"login": f"u{row % 50}"},
            "createdAt": str(time),
        }
        for row, (text, time) in enumerate(zip(texts, _times(len(texts)), strict=True))
    ]
    threads = [
        {"number": row, "title": "A fault", **posts[row], "comments": posts[row + 1 : row + 5]}
        for row in range(0, len(posts), 5)
    ]
    (folder / "issues.json").write_text(json.dumps(threads))
    return folder / "issues.json"


def slack(texts: list[str], folder: Path) -> Path:
    (channel := folder / f"slack{len(texts)}/general").mkdir(parents=True)
    days: dict[str, list[dict[str, str]]] = {}
    for row, (text, time) in enumerate(zip(texts, _times(len(texts)), strict=True)):
        message = {"type": "message", "user": f"U{row % 50}", "text": text, "ts": f"{time.timestamp():.6f}"}
        days.setdefault(f"{time.date()}.json", []).append(message)
    for name, messages in days.items():
        (channel / name).write_text(json.dumps(messages))
    return channel.parent


def subtitles(texts: list[str], folder: Path) -> Path:
    starts = [_FIRST_DAY + timedelta(seconds=4 * row) for row in range(len(texts))]
    cues = [f"{at:%X}.000 --> {at:%X}.900\n<v S{at.second}>{text}." for at, text in zip(starts, texts, strict=True)]
    (folder / "meeting.vtt").write_text("\n\n".join(["WEBVTT", *cues]))
    return folder / "meeting.vtt"


def scored(count: int, folder: Path) -> Path:
    scores = np.random.default_rng(0).uniform(-3, 3, count)
    labels = np.array(["negative", "neutral", "positive"])[np.digitize(scores, [-0.5, 0.5])]
    columns = {"score": scores, "label": labels, "low": scores - 1, "high": scores + 1, "modalities": "text"}
    pl.DataFrame(columns | {"topic": np.arange(count) % 12, "date": _times(count)}).write_csv(folder / "scored.csv")
    return folder / "scored.csv"


def run(data: Path, folder: Path) -> None:
    def fresh(*arguments: object) -> Cost:
        forget_features()
        return command(*arguments, "--force")

    def on_texts(job: str, write: Writer, verb: str, *options: object) -> None:
        def measured(count: int) -> Cost:
            return fresh(verb, write(sentences(data, count), folder), "--model", "fast", *options)

        report_growth(job, "command", 5000, measured)

    out, page = ("--out", folder / "out.csv"), ("--report", folder / "report.html")
    on_texts("a sheet of {} rows, to a sheet", sheet, "predict", "--out", folder / "out.xlsx")
    on_texts(
        "a sheet of {} rows, by topic and week, with a report", sheet, "summary", "--by", "topic", "--by", "week", *page
    )
    on_texts("a GitHub export of {} messages, by sentence", issues, "predict", "--sentences", *out)
    on_texts("a Slack export of {} messages", slack, "predict", *out)
    on_texts("subtitles of {} cues", subtitles, "predict", *out)

    def summary(count: int) -> Cost:
        table = scored(count, folder)
        return call(lambda: tenor.summary(table, by=["topic", "week"]))

    summary(100)
    report_growth("a summary of {} scored rows", "Python", 500_000, summary)

    def conversation(minutes: int, *options: object) -> Cost:
        repeat(_CALL, folder / "call.mka", minutes)
        return fresh("predict", folder / "call.mka", *out, *options)

    report_growth("a call of {} minutes, a party per channel", "command", 10, conversation)
