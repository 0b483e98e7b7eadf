"""A plan's summary as Markdown, CSV, LaTeX and plots."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from tenor.benchmarking.latex import paper_table
from tenor.benchmarking.plan import METRIC_TITLES, Plan
from tenor.benchmarking.summary import CONSTANT, MEAN
from tenor.data.missing import Missing
from tenor.evaluation.metrics import is_share
from tenor.reports.tables import write_table
from tenor.reports.text import metric_text, printable
from tenor.system.files import atomic_write, write_text

Grid = list[list[str]]


def _value(row: dict[str, Any]) -> str:
    if row["value"] is None:
        return "–"
    spread = "" if row["spread"] is None else f" ± {metric_text(row['metric'], row['spread'])}"
    return metric_text(row["metric"], row["value"]) + spread


def _difference(row: dict[str, Any]) -> str:
    if row["low"] is None or row["difference"] is None:
        return ""
    form, scale = ("+.1f", 100) if is_share(row["metric"]) else ("+.3f", 1)
    return f"{scale * row['difference']:{form}} ({scale * row['low']:{form}} to {scale * row['high']:{form}})"


def _seconds(seconds: float | None) -> str:
    return "–" if seconds is None else f"{seconds:.{int(seconds < 10)}f}"


def _name(row: dict[str, Any], seeds: int) -> str:
    notes = [f"{note.replace('_', ' ')} {row[note]}/{seeds}" for note in ("collapsed", "kept_source") if row[note]]
    return row["method"] + (f" ({', '.join(notes)})" if notes else "")


def _grids(plan: Plan, summary: pl.DataFrame) -> Iterator[tuple[str, Grid]]:
    seeds, means = len(plan.seeds), summary.filter(condition=MEAN)
    for (data,), part in summary.group_by("data", maintain_order=True):
        if len(plan.conditions) == 1:
            header = [title for metric in plan.metrics for title in (METRIC_TITLES[metric], "difference")]
            by_method = [
                rows.to_dicts() for _, rows in part.filter(condition=MEAN).group_by("method", maintain_order=True)
            ]
            body = [
                [_name(rows[0], seeds), *(text for r in rows for text in (_value(r), _difference(r)))]
                for rows in by_method
            ]
            yield str(data), [["method", *header], *body]
            continue
        for (metric,), measured in part.group_by("metric", maintain_order=True):
            by_method = [rows.to_dicts() for _, rows in measured.group_by("method", maintain_order=True)]
            body = [[_name(rows[-1], seeds), *map(_value, rows), _difference(rows[-1])] for rows in by_method]
            header = [*(condition or "complete" for condition in plan.conditions), MEAN, "difference"]
            yield f"{data}: {METRIC_TITLES[str(metric)]}", [["method", *header], *body]
    if len(plan.pairs) > 1:
        overall = means.group_by("method", "metric", maintain_order=True).agg(pl.col("value").mean(), spread=None)
        body = [
            [str(name), *map(_value, rows.to_dicts())]
            for (name,), rows in overall.group_by("method", maintain_order=True)
        ]
        yield "Mean over the data", [["method", *(METRIC_TITLES[metric] for metric in plan.metrics)], *body]
    costs = means.drop_nulls("parameters").group_by("method", maintain_order=True).first().to_dicts()
    body = [
        [c["method"], f"{c['parameters']:,.0f}", f"{c['latency_ms']:.2f}", _seconds(c["training_seconds"])]
        for c in costs
    ]
    if body:
        yield f"Cost on {plan.pairs[0][0]}", [["method", "parameters", "CPU ms per sample", "training, CPU s"], *body]


def _plain(text: str) -> str:
    return re.sub(r"([|<\\\[])", r"\\\1", printable(text))


def _markdown(title: str, grid: Grid) -> str:
    rows = [list(map(_plain, row)) for row in grid]
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]
    return "\n".join([f"## {printable(title).replace('<', '&lt;')}", "", *lines])


def _plot(plan: Plan, summary: pl.DataFrame, path: Path) -> bool:
    """Each metric against the missing rate, if the conditions are rates of one kind."""
    rates = [Missing.parse(condition).rates for condition in plan.conditions]
    kinds = {kind for rate in rates for kind in rate}
    if len(kinds) != 1 or len(rates) < 2:
        return False
    from matplotlib.figure import Figure

    x, rows, columns = [sum(rate.values()) for rate in rates], len(plan.pairs), len(plan.metrics)
    order = sorted(range(len(x)), key=x.__getitem__)
    figure = Figure((4.2 * columns + 2, 3.2 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).flatten()
    measured = summary.filter(pl.col("condition") != MEAN).group_by("data", "metric", maintain_order=True)
    for axes, ((data, metric), part) in zip(panels, measured, strict=True):
        for index, ((name,), line) in enumerate(part.group_by("method", maintain_order=True)):
            style = {"color": "grey", "linestyle": ":"} if name == CONSTANT else {"marker": "os^"[index // 11 % 3]}
            values = line["value"].to_numpy()[order] * (100 if is_share(str(metric)) else 1)
            axes.plot(sorted(x), values, label=str(name).replace("$", r"\$"), markersize=4, **style)
        axes.set(
            title=str(data).replace("$", r"\$"),
            xlabel=f"missing rate ({next(iter(kinds))})",
            ylabel=METRIC_TITLES[str(metric)],
        )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=90)
    return True


def beside(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)


def write_tables(plan: Plan, summary: pl.DataFrame, stem: Path, outside_runs: dict[str, int], made_by: str) -> Path:
    """`outside_runs` counts the runs of each row that another toolkit made."""
    grids = list(_grids(plan, summary))
    baselines = " or ".join(dict.fromkeys(map(plan.baseline_of, plan.methods)))
    method = (
        f"From the plan `{stem.name}.toml`, on the split `{plan.split}`: mean ± standard deviation over "
        f"{len(plan.seeds)} seed{'s' * (len(plan.seeds) > 1)}. A difference is from the row's baseline "
        f"({baselines}), with a paired "
        "95% interval that resamples whole groups. `constant` is the best single answer for all samples."
    )
    if any(entry.oracle for entry in plan.methods):
        method += " An `oracle` chose its epochs on the target's validation labels, which no adapter may see."
    for name, runs in outside_runs.items():
        method += f" {_plain(name)} is another toolkit's predictions, from {runs} run{'s' * (runs > 1)}."
    plot = (
        [f"![Each metric against the missing rate]({stem.name}.png)"]
        if _plot(plan, summary, beside(stem, ".png"))
        else []
    )
    write_table(summary, beside(stem, ".csv"))
    write_text(beside(stem, ".tex"), paper_table(plan, summary, outside_runs, stem.name, made_by))
    parts = [f"# {plan.title or stem.name}", method, *plot, *(_markdown(*grid) for grid in grids), _plain(made_by)]
    write_text(beside(stem, ".md"), "\n\n".join(parts) + "\n")
    return beside(stem, ".md")
