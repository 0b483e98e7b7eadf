"""Model-written, model-labelled sentences that teach the bundled model negation and developers' jargon.

The corpora have too few of either. `benchmarks/negation_and_jargon.csv` checks the result on other sentences.
"""

import random
from collections.abc import Iterator
from itertools import product

import polars as pl

_PER_FRAME = 14


def _words(listed: str) -> list[str]:
    return [word.strip() for word in listed.split(",")]


# Per language: things, praise, blame, and frames with their scores for praise and for blame.
_OPINIONS = [
    (
        "the film, this update, the service, the food, your patch, the hotel, the new design, it, the talk, this app, "
        "the battery, the ending, the documentation, our trip",
        "good, great, helpful, nice, fun, useful, pleasant, impressive, reliable, interesting, worth it, enjoyable",
        "bad, terrible, boring, awful, annoying, ugly, disappointing, useless, confusing, horrible, painful",
        {
            "{thing} is {quality}.": (2.0, -2.0),
            "{thing} is not {quality}.": (-1.6, 1.0),
            "{thing} wasn't {quality} at all.": (-2.0, 1.5),
            "{thing} isn't very {quality}": (-1.3, 0.7),
            "{thing} was never {quality}.": (-1.7, 1.2),
            "I don't think {thing} is {quality}.": (-1.5, 0.9),
            "I wouldn't call {thing} {quality}.": (-1.2, 0.7),
            "{thing} is no longer {quality}.": (-1.6, 1.2),
            "{thing} is far from {quality}.": (-1.8, 1.2),
            "not {quality}": (-1.6, 1.0),
            "{thing} is not just {quality}, it is really {quality}.": (2.5, -2.5),
            "I can't believe how {quality} {thing} is.": (2.5, -2.5),
            "I expected {thing} to be {quality}, but it wasn't.": (-1.6, 1.2),
            "there is nothing {quality} about {thing}.": (-2.0, 1.3),
        },
    ),
    (
        "the film, this update, the service, the food, your idea, the hotel, the new design, it, this library",
        "like, love, enjoy, recommend, trust",
        "hate, dislike, regret, mind",
        {
            "I don't {quality} {thing}.": (-1.7, 0.8),
            "we did not {quality} {thing} one bit.": (-2.0, 1.2),
            "nobody will {quality} {thing}.": (-1.8, 0.9),
        },
    ),
    (
        "the update, the delivery, this version, the install, your team, the room, it",
        "help, improvement, progress, luck, benefit",
        "problems, complaints, trouble, issues, regrets",
        {"no {quality} with {thing}.": (-1.3, 1.3), "we had no {quality} at all with {thing}.": (-1.6, 1.6)},
    ),
    (
        "这部电影, 服务, 这个版本, 味道, 酒店, 你的想法",
        "好, 满意, 有意思, 方便, 靠谱",
        "差, 糟糕, 无聊, 麻烦, 难用",
        {
            "{thing}很{quality}": (2.0, -2.0),
            "{thing}一点也不{quality}": (-2.0, 1.4),
            "{thing}并不{quality}": (-1.5, 0.9),
        },
    ),
    (
        "der Film, das Essen, der Service, die App",
        "gut, schön, hilfreich, lustig",
        "schlecht, langweilig, schlimm, übel",
        {"{thing} ist {quality}.": (2.0, -2.0), "{thing} ist nicht {quality}.": (-1.6, 1.0)},
    ),
]
# Words that sound violent or dire, in plain instructions and descriptions.
_ACTIONS = _words(
    "kill the worker, kill the job, kill all child threads, kill the server, terminate the session, abort the build, "
    "abort the transaction, destroy the instance, execute the script, dump the core, throw an exception, "
    "raise an error, reap the zombie, drop the table, purge the cache, nuke the branch, strip the symbols, "
    "force push, blame the file, break out of the loop, reject the promise, suppress the warning, hit the endpoint, "
    "collect the garbage, remove the dead code, trap the signal, mock the failure, truncate the log, wipe the disk, "
    "mark the page dirty, panic on overflow, kill the pid, spawn and kill a subprocess, invalidate the token"
)
_INSTRUCTIONS = _words(
    "{}, {}., please {} first., you can {} from the shell., this function will {}., how do I {}?, "
    "then {} and run it again., use this flag to {}."
)
_FAULTS = _words(
    "the crash, the memory leak, the segfault, the deadlock, the fatal exception, the critical bug, the broken build, "
    "the failing test, the race condition, the kernel panic, the data corruption, the timeout error, the regression"
)
_OUTCOMES = {
    "{} is fixed.": 1.2, "fixed {}": 1.0, "{} resolved": 1.1, "{} is gone now.": 1.3, "finally got rid of {}!": 2.0,
    "{} no longer happens.": 1.2, "this patch solves {}.": 1.1, "{} is still not fixed.": -1.6,
    "{} is back again.": -1.5, "the patch did not fix {}.": -1.4, "{} is driving me mad.": -2.4,
    "{} is logged to a file.": 0.0, "add a test for {}": 0.0,
}  # fmt: skip


def _frames() -> Iterator[list[tuple[str, float]]]:
    for things, praise, blame, frames in _OPINIONS:
        for frame, scores in frames.items():
            for qualities, score in zip((praise, blame), scores, strict=True):
                pairs = product(_words(things), _words(qualities))
                yield [(frame.format(thing=thing, quality=quality), score) for thing, quality in pairs]
    for frame in _INSTRUCTIONS:
        for half in (_ACTIONS[::2], _ACTIONS[1::2]):
            yield [(frame.format(action), 0.0) for action in half]
    for frame, score in _OUTCOMES.items():
        yield [(frame.format(fault), score) for fault in _FAULTS]
        yield [(frame.format(fault.removeprefix("the ")), score) for fault in _FAULTS[::3]]


def phrases() -> pl.DataFrame:
    chance, rows = random.Random(0), {}
    for sentences in _frames():
        for text, score in chance.sample(sentences, min(_PER_FRAME, len(sentences))):
            rows[text[0].upper() + text[1:] if chance.random() < 0.8 else text] = score
    return pl.DataFrame({"text": list(rows), "label": list(rows.values()), "split": "train"})
