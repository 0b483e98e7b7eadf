"""A plan's summary as one table for a paper."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import polars as pl

from tenor.benchmarking.plan import METRIC_TITLES, Plan
from tenor.benchmarking.summary import CONSTANT, MEAN
from tenor.evaluation.metrics import LOWER_IS_BETTER, is_share
from tenor.evaluation.significance import holm
from tenor.reports.text import metric_text, printable

Cell = dict[str, Any]  # a row of the summary
Panel = list[list[Cell]]  # one data set's columns, a metric each

_LEVEL = 0.05
_MOST_COLUMNS = 9  # of figures; further data sets go below
_MOST_CONDITIONS = 3  # past this, only their mean is shown
_BETTER, _WORSE = "$^{*}$", r"$^{\dagger}$"
_GREEK = dict(zip("αβγδλμστ", ("alpha", "beta", "gamma", "delta", "lambda", "mu", "sigma", "tau"), strict=True))
_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "±": r"$\pm$", "→": r"$\to$", "–": "--", "−": "$-$"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: f"{{{character}}}" for character in "[*"}  # at a row's start, they would be options of \\
    | {letter: f"$\\{name}$" for letter, name in _GREEK.items()}
)


def escaped(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def _gain(metric: str, value: float) -> float:
    return -value if metric in LOWER_IS_BETTER else value


def _shown(plan: Plan, summary: pl.DataFrame) -> pl.DataFrame:
    """The cells, each with the title of its `panel` and with a p-value `corrected` for all of them."""
    apart = 1 < len(plan.conditions) <= _MOST_CONDITIONS
    cells = summary.filter((pl.col("condition") != MEAN) if apart else (pl.col("condition") == MEAN))
    panel = pl.col("data") + ", " + pl.col("condition").replace("", "complete") if apart else pl.col("data")
    return cells.with_columns(panel=panel, corrected=pl.Series(holm(cells["p"].to_numpy())).fill_nan(None))


def _column(cells: list[Cell]) -> dict[str, str]:
    """One metric's figures, by method. Those that tie as they are printed are bold alike."""
    metric = cells[0]["metric"]
    printed = {cell["method"]: metric_text(metric, cell["value"]) for cell in cells if cell["value"] is not None}
    best = max((_gain(metric, float(figure)) for figure in printed.values()), default=None)

    def text(cell: Cell) -> str:
        if not (figure := printed.get(cell["method"])):
            return "--"
        signed = figure.replace("-", "$-$")
        signed = rf"\textbf{{{signed}}}" if _gain(metric, float(figure)) == best else signed
        if cell["corrected"] is not None and cell["corrected"] < _LEVEL:
            signed += _BETTER if _gain(metric, cell["difference"]) > 0 else _WORSE
        spread = cell["spread"]
        return signed if spread is None else rf"{signed}{{\scriptsize\,$\pm${metric_text(metric, spread)}}}"

    return {cell["method"]: text(cell) for cell in cells}


def _blocks(cells: pl.DataFrame) -> list[list[Panel]]:
    """The panels that share lines. Each leaves out the metrics that its labels don't have."""
    blocks: list[list[Panel]] = []
    measured = cells.filter(pl.col("value").is_not_null().any().over("panel", "metric"))
    for part in measured.partition_by("panel", maintain_order=True):
        panel = [column.to_dicts() for column in part.partition_by("metric", maintain_order=True)]
        if not blocks or sum(map(len, [*blocks[-1], panel])) > _MOST_COLUMNS:
            blocks.append([])
        blocks[-1].append(panel)
    return blocks


def _head(metric: str) -> str:
    return escaped(METRIC_TITLES[metric]) + (r" $\downarrow$" if metric in LOWER_IS_BETTER else r" $\uparrow$")


def _lines(panels: list[Panel]) -> Iterator[str]:
    titles = (rf"\multicolumn{{{len(panel)}}}{{c}}{{{escaped(panel[0][0]['panel'])}}}" for panel in panels)
    yield " & ".join(["", *titles]) + r" \\"
    edges = pairwise(accumulate(map(len, panels), initial=1))
    yield " ".join(rf"\cmidrule(lr){{{before + 1}-{last}}}" for before, last in edges)
    columns = [cells for panel in panels for cells in panel]
    yield " & ".join(["Method", *(_head(cells[0]["metric"]) for cells in columns)]) + r" \\"
    yield r"\midrule"
    figures = list(map(_column, columns))
    for method in figures[0]:
        yield " & ".join([escaped(method), *(column[method] for column in figures)]) + r" \\"


def _caption(plan: Plan, cells: pl.DataFrame, runs: dict[str, int]) -> str:
    comparisons, seeds = cells["corrected"].count(), len(plan.seeds)
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    others = ", ".join(f"{name}: {count} run{'s' * (count > 1)}" for name, count in runs.items())
    conditions = ", ".join(condition or "complete" for condition in plan.conditions)
    sentences = [
        re.sub(r"(?<=[^.?!])$", ".", plan.title),
        f"Results on the {plan.split} split: {spread}" + (f" (from other toolkits, {others})." if runs else "."),
        f"Each figure is the mean over the conditions {conditions}." * (len(plan.conditions) > _MOST_CONDITIONS),
        f"The condition is {conditions}." * (len(plan.conditions) == 1 and bool(plan.conditions[0])),
        "A condition gives the share that is missing at test time." * any(plan.conditions),
        "Accuracy and F1 are in %." * any(map(is_share, plan.metrics)),
        f"The row {CONSTANT} is the best single answer for all samples.",
        "An oracle chose its epochs on the target's validation labels." * any(entry.oracle for entry in plan.methods),
        "The best of each column is in bold.",
    ]
    caption = escaped(" ".join(filter(None, sentences)))
    if not comparisons:
        return caption
    by_baseline = cells.drop_nulls("baseline").group_by("baseline", maintain_order=True)
    compared = by_baseline.agg(pl.col("method").unique(maintain_order=True)).rows()
    against = [f"{name} (for {', '.join(methods)})" if len(compared) > 1 else name for name, methods in compared]
    return (
        f"{caption} {_BETTER}Better and {_WORSE}worse than {escaped(' or '.join(against))} at $p < {_LEVEL}$, by a "
        "two-sided paired $t$-test whose variance adds a bootstrap over groups of samples to that between runs, with "
        f"Holm's correction for the table's {comparisons} comparison{'s' * (comparisons > 1)}."
    )


def paper_table(plan: Plan, summary: pl.DataFrame, outside_runs: dict[str, int], name: str, made_by: str) -> str:
    """Methods down, and data sets with their metrics across."""
    cells = _shown(plan, summary)
    blocks = _blocks(cells)
    width = max((sum(map(len, block)) for block in blocks), default=0)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        f"% {printable(made_by)}",
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{_caption(plan, cells, outside_runs)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', name)}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'l' * width}}}",
        r"\toprule",
        "\n\\midrule\n".join("\n".join(_lines(block)) for block in blocks),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
