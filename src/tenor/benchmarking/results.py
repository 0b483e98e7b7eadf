"""From a folder of finished runs to its tables. It needs no input, model or training, only the plan's record."""

import json
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from tenor.benchmarking.plan import Plan
from tenor.benchmarking.provenance import made_by
from tenor.benchmarking.summary import Outcome, summarise
from tenor.benchmarking.tables import beside, write_tables
from tenor.data.labels import CLASSES, COMMON_RANGE, convert
from tenor.data.store import Store
from tenor.reports.tables import write_batches
from tenor.system.errors import TenorError
from tenor.system.wording import option

Record = Mapping[str, Any]  # `plan`, `data`, `runs` and `costs`, as the plan's JSON file has them


def read_record(plan: Plan, stem: Path) -> Record:
    """A plan may since have lost rows, seeds, conditions or data, and may show them in another way."""
    path, remedy = beside(stem, ".json"), f"Leave out {option('tables_only')}."
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        raise TenorError(f"{path} is not the record of a plan that has run to its end. {remedy}") from None
    ran = Plan(**record["plan"])

    def parts(plan: Plan) -> list[tuple[str, Any]]:
        return [
            *((f"the row {entry.name}", entry.model_dump(exclude={"baseline"})) for entry in plan.methods),
            *((f"the data {name}", data) for name, data in plan.data.items()),
            *((f"the seed {seed}", None) for seed in plan.seeds),
            *((f"the condition '{condition}'", None) for condition in plan.conditions),
            *((f"{source} → {target}", None) for source, target in plan.pairs),
            ("this split and task", (plan.split, plan.task)),
        ]

    if new := [part[0] for part in parts(plan) if part not in parts(ran)]:
        raise TenorError(f"The plan has not run with {new[0]} as it is now. {remedy}")
    return record


def _samples(plan: Plan, outcome: Outcome, run: Record, table: pl.DataFrame) -> pl.DataFrame:
    """With the scores on the labels' own scale."""
    return table.filter(pl.col("condition").is_in(plan.conditions)).select(
        pl.lit(outcome.data).alias("data"),
        pl.lit(outcome.entry.title).alias("method"),
        pl.lit(str(run.get("seed", run.get("run")))).alias("seed"),
        "condition",
        "id",
        "label",
        convert(pl.col("score"), COMMON_RANGE, outcome.test.known_range()).round(12).alias("score"),
        pl.col("class").replace_strict(range(len(CLASSES)), CLASSES),
    )


def write_results(plan: Plan, record: Record, store: Callable[[str], Store], stem: Path) -> Path:
    outcomes, runs, samples = [], [], []
    for (source, target), entry in product(plan.pairs, plan.methods):

        def its(listed: list[Record], key: object = (source, target, entry.name)) -> list[Record]:
            return [item for item in listed if (item["source"], item["target"], item["method"]) == key]

        own = [run for run in its(record["runs"]) if entry.predictions or run["seed"] in plan.seeds]
        tables = [pl.read_parquet(stem.parent / run["predictions"]) for run in own]
        cost: dict[str, float] = next((item["cost"] for item in its(record["costs"])), {})
        outcomes.append(Outcome(source, target, entry, store(target).split(plan.split).labelled(), tables, cost))
        samples += [_samples(plan, outcomes[-1], run, table) for run, table in zip(own, tables, strict=True)]
        runs += own
    write_batches(samples, beside(stem, ".predictions.parquet"))
    outside = {outcome.entry.name: len(outcome.by_seed) for outcome in outcomes if outcome.entry.predictions}
    origin = made_by(runs, plan.seeds, {name: record["data"][name] for name in plan.data})
    return write_tables(plan, summarise(plan, outcomes), stem, outside, origin)
