"""One request's work. It passes by the feature cache, so that nothing of a request stays on disk."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import polars as pl

from tenor.api.features import features_to_score
from tenor.api.inputs import Input
from tenor.api.model import Model, prediction_table
from tenor.data.readers.manifest import MEDIA, manifest_columns, no_content, read_manifest
from tenor.data.readers.tables import read_table
from tenor.data.store import Store
from tenor.serving.schemas import MAX_ROWS
from tenor.system.errors import TenorError
from tenor.system.wording import interface

Row = dict[str, Any]


class TooLarge(TenorError):
    """Past a stated limit."""


@dataclass(frozen=True)
class Options:
    without: tuple[str, ...] = ()
    subsets: bool = False  # also score each row from every subset of its modalities
    text_column: str | None = None  # of a spreadsheet


@dataclass(frozen=True)
class Job:
    options: Options
    rows: list[Row]  # a manifest, whose paths are the server's own
    table: Path | None = None  # or a spreadsheet


def _spreadsheet(path: Path, text_column: str | None) -> Store:
    table = read_table(path, manifest_columns({"text": text_column} if text_column else None))
    if len(table.frame) > MAX_ROWS:
        raise TooLarge(f"{path} has {len(table.frame):,} rows; the limit is {MAX_ROWS:,}.")
    # A cell must never name a file to open, so these columns are only carried through.
    table.frame.columns = [f"input_{name}" if name in MEDIA else name for name in table.frame.columns]
    if "text" not in table.frame.columns:
        raise no_content(str(path), table.frame)
    return read_manifest(table, path.parent)


def run_job(model: Model, job: Job) -> list[Row]:
    interface.set("http")  # this thread or process serves nothing else
    if job.table:
        given = _spreadsheet(job.table, job.options.text_column)
    else:
        given = Store(pl.DataFrame(job.rows, infer_schema_length=None), {}, {})
    read = Input(given, False, {"without": job.options.without})
    store = features_to_score(model.scorer, read, cache=False)
    rows = prediction_table(model.scorer, store).to_dicts()
    if job.options.subsets:
        names = list(store.features)
        shown = ["score", "label", "low", "high"]
        subsets = {
            "+".join(kept): prediction_table(model.scorer, store.only(kept))[shown].to_dicts()
            for size in range(1, len(names) + 1)
            for kept in combinations(names, size)
        }
        for index, row in enumerate(rows):
            row["subsets"] = {name: scores[index] for name, scores in subsets.items()}
    return rows
