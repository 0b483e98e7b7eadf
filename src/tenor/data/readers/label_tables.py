"""A table of `id` and `label`, joined to the samples that it names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tenor.data.labels import LEAST_LABELS, LabelRange
from tenor.data.readers.manifest import Needs, manifest_columns, read_manifest
from tenor.data.readers.tables import from_frame, read_table
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option


def attach_labels(target: Store, table: Any, stated: LabelRange | None, model_range: LabelRange) -> Store:
    """The target's samples that a table of `id` and `label` names, with those labels.

    So few labels don't reveal their scale. It is the stated one, or else the model's.
    """
    if isinstance(table, str | os.PathLike):
        read = read_table(Path(table), manifest_columns())
    else:
        rows = (
            {"id": list(table), "label": list(table.values())}
            if isinstance(table, Mapping) and "id" not in table
            else table
        )
        read = from_frame(rows, manifest_columns(), "the labels")
    if "label" not in read.frame.columns or not {"id", "clip_id"} & set(read.frame.columns):
        raise TenorError(f"{read.origin} needs the columns id and label; it has {some_of(read.typed.columns)}.")
    has_segments = target.column("start").dtype.is_float()
    given = read_manifest(read, None, Needs(("label", "start") if has_segments else ("label",))).labelled()
    # The segments of a recording share its id, and differ in their start.
    keys = ["id", "start"] if has_segments and "start" in given.samples.columns else ["id"]
    # In CSV, an id such as @alice was written with an apostrophe, which keeps it from running as a formula.
    ids = pl.when(pl.col("id").is_in(target.ids)).then("id").otherwise(pl.col("id").str.strip_prefix("'"))
    labels = given.samples.with_columns(ids).select(*keys, "label").unique(maintain_order=True)
    if len(repeated := labels.filter(labels.select(keys).is_duplicated())):
        raise TenorError(f"{read.origin} gives different labels for the id {repeated['id'][0]}.")
    if len(strays := labels.join(target.samples, keys, how="anti", nulls_equal=True)):
        log.warning("%d labelled ids are not among the samples: %s.", len(strays), some_of(strays["id"]))
    samples = target.samples.drop("label", strict=False).join(
        labels, keys, how="left", nulls_equal=True, maintain_order="left"
    )
    known = Store(samples, target.features, target.fingerprints, given.label_range, given.labels_are_classes).labelled()
    if len(known) < LEAST_LABELS:
        raise TenorError(f"{read.origin} labels {len(known)} of the samples; it takes at least {LEAST_LABELS}.")
    if known.labels_are_classes or stated:
        return known.with_range(stated)
    if target.label_range is None and np.nanmin(known.labels) >= sum(model_range) / 2:
        raise TenorError(f"No label in {read.origin} is negative, so name their scale with {option('label_range')}.")
    scale = target.label_range or model_range
    log.info(
        "Reading the labels on a scale from %g to %g. Pass %s if theirs is another.", *scale, option("label_range")
    )
    return known.with_range(scale)
