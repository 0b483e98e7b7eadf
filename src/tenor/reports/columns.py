"""Telling the columns of a table of scores apart: Tenor's, the texts, and the user's own."""

import polars as pl

from tenor.data.cells import as_text
from tenor.data.readers.manifest import MEDIA
from tenor.system.wording import MODALITY_WORDS

SCORE_COLUMNS = ("score", "label", "low", "high", "confidence", "modalities", "error")


def modality_columns(scores: pl.DataFrame) -> list[str]:
    """Each modality's own score. A user's `nps_score` is not one."""
    read = as_text(scores.get_column("modalities", default=pl.Series([""]))).drop_nulls().unique()
    names = {*MODALITY_WORDS, *(name for pattern in read for name in pattern.split("+"))}
    return [name for name in scores.columns if name.endswith("_score") and name.removesuffix("_score") in names]


def own_columns(scores: pl.DataFrame) -> list[str]:
    ours = {"id", *SCORE_COLUMNS, *modality_columns(scores)}
    return [name for name in scores.columns if name not in ours]


def texts_of(scores: pl.DataFrame, named: str | None = None) -> pl.Series:
    """The column that was `named`, or `text`. Failing those, the user's column that has the most words."""
    for wanted in filter(None, (named, "text")):
        alike = [name for name in scores.columns if name.strip().casefold() == wanted.strip().casefold()]
        if alike:
            return as_text(scores[wanted if wanted in alike else alike[0]])
    first = scores.head(1000)
    spaces = {
        name: (first[name].str.count_matches(r"\s|[^\x00-\xff]").sum(), first[name].str.len_chars().sum())
        for name in own_columns(scores)
        if scores[name].dtype == pl.String and name not in MEDIA
    }
    if not spaces:
        return pl.repeat(None, len(scores), dtype=pl.String, eager=True).alias("text")
    return scores[max(spaces, key=lambda name: spaces[name])]


def layout(scores: pl.DataFrame, text: str | None = None) -> list[dict[str, str]]:
    """The columns of a page's table of rows, in order: each one's `name`, its `title`, and its `kind` of cell."""
    kinds = {"score": "score", "label": "label", texts_of(scores, text).name: "text"}
    for name in own_columns(scores):
        is_clock = name in ("start", "end") and scores[name].dtype.is_numeric()
        kinds.setdefault(name, "clock" if is_clock else "own")
    kinds |= {"id": "id", "confidence": "share", "low": "number", "high": "number"}
    modalities = [name for name in modality_columns(scores) if scores[name].count()]
    # With one modality, what it says alone is the score again.
    kinds |= dict.fromkeys(modalities if len(modalities) > 1 else [], "number") | {"error": "error"}
    titles = {name: f"{MODALITY_WORDS.get(name[:-6], name[:-6])} alone" for name in modalities}
    titles |= {"low": "90% from", "high": "90% to"}
    return [
        {"name": name, "title": titles.get(name, name), "kind": kind}
        for name, kind in kinds.items()
        if name in scores.columns
    ]
