"""Options that several commands share."""

import os
import re
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tenor.system.errors import TenorError

if TYPE_CHECKING:
    from tenor.api.inputs import Reading

INPUT_HELP = "A table, a media file, a conversation, a folder, a store, another toolkit's file, or - for a pipe."

Input = Annotated[Path, Argument(metavar="INPUT", help=INPUT_HELP)]
Model = Annotated[Path | None, Option("--model", help="general (the default), open, fast, or a model file.")]
Split = Annotated[str | None, Option(help="Use only this split, or `all`.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="Seeds everything that is random.")]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 and so on. CUDA by default, where there is one.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one of the method's settings.")]
Missing = Annotated[str | None, Option(metavar="SPEC", help="Simulate losses: text=0.5, any=0.3 or steps=0.3.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Features = Annotated[str, Option(metavar="default|casp", help="The recipe for raw input.")]
TextEncoder = Annotated[str | None, Option(metavar="NAME", help="A Hugging Face encoder, by name or folder.")]
Feature = Annotated[list[str] | None, Option(metavar="MODALITY=PATH", help="Ready-made features, joined by id.")]
Column = Annotated[
    list[str] | None, Option(metavar="FIELD=NAME", help="Your name for a column, as in text=Review or text=Title+Body.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet to read, by name or number.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="A text file's encoding, such as cp1251.")]
NoCache = Annotated[bool, Option("--no-cache", help="Keep no features or transcripts on disk.")]
Sentences = Annotated[bool, Option("--sentences", help="Give a row per sentence.")]
Speakers = Annotated[int | None, Option(min=1, metavar="N", help="Tell this many voices apart in one channel.")]
Subtitles = Annotated[Path | None, Option(metavar="FILE", help="WebVTT or SRT with the recording's turns and words.")]
Language = Annotated[str | None, Option(metavar="CODE", help="The spoken language, such as de. Detected by default.")]
Transcriber = Annotated[str | None, Option(metavar="NAME", help="Another Whisper, by name or folder.")]
Without = Annotated[list[str] | None, Option(metavar="MODALITY", help="Ignore a modality.")]
LabelRange = Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="The ends of the labels' scale.")]
Ray = Annotated[
    str | None,
    Option(metavar="[ADDRESS]", help="Share the work among a Ray cluster's workers; by default a local one."),
]
AssumeSame = Annotated[
    bool, Option("--assume-same-features", help="Accept features of the right width from another extractor.")
]


def with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no option whose value is optional, so a bare --ray is given one."""
    filled = []
    for argument, following in zip_longest(arguments, arguments[1:], fillvalue=""):
        is_bare = argument == "--ray" and not re.fullmatch(r"auto|local|\w+://.+|.+:\d+", following)
        filled.append(f"--ray={os.environ.get('RAY_ADDRESS', 'local')}" if is_bare else argument)
    return filled


def pairs(typed: list[str] | None, option: str) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for item in typed or []:
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or "=" not in item:
            raise TenorError(f"{option} takes NAME=VALUE, not '{item}'.")
        if key in parsed:
            raise TenorError(f"{option} names '{key}' twice.")
        parsed[key] = value
    return parsed


def reading(
    feature: list[str] | None,
    column: list[str] | None,
    without: list[str] | None,
    label_range: tuple[float, float] | None = None,
    assume_same: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Reading:
    return {
        "feature": {name: Path(path).expanduser() for name, path in pairs(feature, "--feature").items()},
        "columns": pairs(column, "--column"),
        "without": without,
        "label_range": label_range,
        "assume_same_features": assume_same,
        "sheet": sheet,
        "encoding": encoding,
    }
