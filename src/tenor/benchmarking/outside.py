"""Another toolkit's predictions, as a row of a plan."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tenor.benchmarking.plan import Entry, Plan, path_for
from tenor.data.labels import CLASS_RANGES, CLASSES, LIMIT, classes_of, convert
from tenor.data.readers.columns import Columns
from tenor.data.readers.manifest import ids_of
from tenor.data.readers.table import Table, first_true
from tenor.data.readers.tables import read_table
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log

# Not `label`, which in such files is as often the truth as the prediction.
_FIELDS = ("id", "video_id", "clip_id", "score", "class", "seed", "condition")
# A regression overshoots its scale a little and seldom. Past this, in half ranges and as a share, it has another.
_FAR_BEYOND, _SELDOM = 1.25, 0.05


def prediction_files(entry: Entry, source: str, target: str, folders: Sequence[Path]) -> list[Path]:
    """From the first folder that has any."""
    pattern = path_for(str(entry.predictions), source, target)
    for folder in folders:
        if found := glob.glob(glob.escape(pattern).replace("[*]", "*"), root_dir=folder):
            return [folder / name for name in sorted(found)]
    places = " or ".join(dict.fromkeys(str(folder.absolute()) for folder in folders))
    raise TenorError(f"There is no file {pattern} in {places}, for the predictions of {entry.name}.")


def _classes(table: Table) -> pl.Series:
    words = table.words("class").str.to_lowercase()
    classes = words.replace_strict(CLASSES, range(len(CLASSES)), default=None, return_dtype=pl.Int64)
    if (row := first_true(classes.is_null())) is not None:
        raise table.mistake(row, f"the class '{words[row] or ''}' is not negative, neutral or positive.")
    return classes


def _rows(path: Path, entry: Entry, data: Store) -> pl.DataFrame:
    """`id`, `run`, `condition`, the `score` on the common scale, and `class`."""
    table = read_table(path, Columns(_FIELDS, {str(ours): theirs for ours, theirs in entry.columns.items()}))
    ids, found = ids_of(table), table.frame.columns
    if ids is None or "score" not in found:
        raise TenorError(
            f"{path} needs the columns id and score; it has {some_of(table.typed.columns, 12)}. Say which is which "
            f'in the plan\'s row {entry.name}, as in columns = {{ {"id" if ids is None else "score"} = "NAME" }}.'
        )
    low, high = entry.score_range or data.known_range()
    given = table.numbers("score").to_numpy()
    scores = convert(np.where(np.isfinite(given), given, np.nan), (low, high))
    span = f"The scores in {path} run from {np.fmin.reduce(given):g} to {np.fmax.reduce(given):g}"
    remedy = f"give the row {entry.name} their scale, as in score_range = [0, 1]"
    if np.mean(np.abs(scores) > _FAR_BEYOND * LIMIT) > _SELDOM and not entry.score_range:
        raise TenorError(f"{span}, and the labels' scale from {low:g} to {high:g}. So {remedy}.")
    if not (scores < 0).any() and not entry.score_range:
        log.warning("%s, so none is negative. If they are chances or classes' numbers, %s.", span, remedy)
    # Word labels stand at -3, 0 and 3 for a regression, whose class is then the nearest one.
    neutral = (-LIMIT / 2, LIMIT / 2) if data.labels_are_classes else tuple(CLASS_RANGES[1])

    def words(column: str) -> pl.Series | str:
        return table.words(column).fill_null("") if column in found else ""

    rows = {
        "id": ids,
        "run": words("seed"),
        "condition": words("condition"),
        "score": pl.Series(scores.clip(-LIMIT, LIMIT)).fill_nan(None),
        "class": _classes(table) if "class" in found else classes_of(scores, neutral),
    }
    # In CSV, an id such as @alice may have an apostrophe, which keeps it from running as a formula.
    plain = pl.when(pl.col("id").is_in(data.ids)).then("id").otherwise(pl.col("id").str.strip_prefix("'"))
    return pl.DataFrame(rows).with_columns(plain).unique(maintain_order=True)


def _in_order(rows: pl.DataFrame, test: Store, origin: str) -> pl.DataFrame:
    """A paired comparison needs every sample, once."""
    rows = rows.filter(pl.col("id").is_in(test.ids)).drop_nulls("score")
    if (row := first_true(rows["id"].is_duplicated())) is not None:
        raise TenorError(
            f"{origin} has several scores for {rows['id'][row]}. Tell runs apart by a column `seed`, or by files."
        )
    ordered = test.samples.select("id").join(rows, "id", how="left", maintain_order="left")
    if len(lacking := ordered.filter(pl.col("score").is_null())["id"]):
        raise TenorError(
            f"{origin} has no score for {len(lacking):,} of the {len(test):,} samples to compare on: "
            f"{some_of(lacking, 3)}."
        )
    return ordered.with_columns(label=test.labels)


def read_runs(files: Sequence[Path], entry: Entry, plan: Plan, data: Store) -> list[pl.DataFrame]:
    """A table per file and seed, laid out as Tenor's own predictions are."""
    test, runs = data.split(plan.split).labelled(), list[pl.DataFrame]()
    if (row := first_true(test.samples["id"].is_duplicated())) is not None:
        raise TenorError(f"Predictions are joined by id, but several samples have the id {test.ids[row]}.")
    for path in files:
        for (seed,), rows in _rows(path, entry, data).group_by("run", maintain_order=True):
            origin, parts = f"{path}{f', seed {seed},' if seed else ''}", []
            for condition in plan.conditions:
                under = f" under the `condition` {condition}" if condition else ""
                parts.append(_in_order(rows.filter(condition=condition), test, origin + under))
            runs.append(pl.concat(parts).with_columns(run=pl.lit(f"{path.name} {seed}".strip())))
    return runs
