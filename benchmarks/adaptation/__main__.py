"""Print the tables of docs/results/adaptation.md, from plan.toml.

A model adapts on all of a target, as on a user's file. With labels, it is scored on other samples.
"""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from shifts import PLAN, Bench, Shift

from tenor.adapters import adapt_scorer
from tenor.adapters.auto_steps import AutoSettings
from tenor.adapters.base import Adapted
from tenor.adapters.few_labels import refine
from tenor.data.labels import classes_of
from tenor.data.store import Store
from tenor.nn.optimisation import Run
from tenor.scoring.scorer import Scorer

LEAST_SCORED = 80


def print_row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(names[0], names[1:])
    print_row("---", ["---"] * (len(names) - 1))


def as_classes(store: Store) -> Store:
    """A graded label is neutral if it rounds to zero."""
    samples = store.samples.with_columns(label=np.sign(store.common_labels().round()))
    return replace(store, samples=samples, label_range=(-1, 1), labels_are_classes=True)


def macro_f1(store: Store, guesses: np.ndarray) -> float:
    """Over the classes that the labels have."""
    truth = classes_of(store.labels)
    each = [2 * ((truth == c) & (guesses == c)).sum() / ((truth == c).sum() + (guesses == c).sum()) for c in set(truth)]
    return 100 * float(np.mean(each))


def measure(scorer: Scorer, store: Store) -> np.ndarray:
    """Macro-F1 and polarity."""
    scores, is_polar = scorer.score(store), store.labels != 0
    return np.array(
        [macro_f1(store, scores.classes), 100 * ((scores.score > 0) == (store.labels > 0))[is_polar].mean()]
    )


def adapted(shift: Shift, settings: dict | None = None) -> Adapted:
    return adapt_scorer(shift.source, shift.target, "auto", settings, Run(0))


def gain_with_labels(shift: Shift, unlabelled: Adapted, count: int) -> float:
    """The labelled samples come from one half of the target, and the other half is scored. A mean over draws."""
    target, each = as_classes(shift.target), []
    size = max(len(target) // 2, count)
    for draw in range(PLAN["draws"]):
        order = np.random.default_rng(draw).permutation(len(target))
        pool, rest = target.select(order[:size]), target.select(order[size:])
        if len(rest) < LEAST_SCORED:
            return np.nan
        known = pool.select(np.arange(count))
        refined = refine(shift.source, unlabelled, target.unlabelled(), known).scorer
        each.append(measure(refined, rest)[0] - measure(shift.source, rest)[0])
    return float(np.mean(each))


def gains(shift: Shift) -> list[float]:
    target, unlabelled = as_classes(shift.target), adapted(shift)
    before = measure(shift.source, target)
    constant = max(macro_f1(target, np.full(len(target), answer)) for answer in range(3))
    labelled = [gain_with_labels(shift, unlabelled, count) for count in (64, 256)]
    return [constant, *before, *(measure(unlabelled.scorer, target) - before), *labelled]


def print_gains(shifts: list[Shift]) -> None:
    def cells(row: Iterable[float]) -> list[str]:
        return ["" if np.isnan(value) else f"{value:{'+z' * (column > 2)}.1f}" for column, value in enumerate(row)]

    print_header(
        "shift", "constant's F1", "source's F1", "its polarity", "`auto`: F1", "polarity",
        "64 labels: F1", "256 labels",
    )  # fmt: skip
    rows, kinds = np.array([gains(shift) for shift in shifts]), np.array([shift.kind for shift in shifts])
    for shift, row in zip(shifts, rows, strict=True):
        print_row(shift.name, cells(row))
    for kind in dict.fromkeys(kinds):
        print_row(f"**mean, {kind}**", cells(np.nanmean(rows[kinds == kind], 0)))
    print_row("**mean**", cells(np.nanmean(rows, 0)))


def print_constants(shifts: list[Shift]) -> None:
    """Each constant at other values, and each step turned off."""
    kinds = np.array([shift.kind for shift in shifts])
    targets = [as_classes(shift.target) for shift in shifts]
    before = np.array([measure(shift.source, target) for shift, target in zip(shifts, targets, strict=True)])
    print_header("setting (default)", *(f"F1, {kind}" for kind in dict.fromkeys(kinds)), "worst F1", "worst polarity")
    for settings in [{}, *({name: value} for name, values in PLAN["constants"].items() for value in values)]:
        after = [measure(adapted(shift, settings).scorer, t) for shift, t in zip(shifts, targets, strict=True)]
        moves = np.array(after) - before
        name = "".join(f"`{key}={value}` ({getattr(AutoSettings(), key)})" for key, value in settings.items())
        figures = [*(moves[kinds == kind, 0].mean() for kind in dict.fromkeys(kinds)), *moves.min(0)]
        print_row(name or "the defaults", (f"{figure:+z.1f}" for figure in figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="where models and features are kept")
    parser.add_argument("--half", choices=["development", "kept"], default="development")
    parser.add_argument("--constants", action="store_true", help="show how the result moves with each")
    arguments = parser.parse_args()
    shifts = list(Bench(arguments.data, arguments.out).shifts(arguments.half))
    (print_constants if arguments.constants else print_gains)(shifts)


if __name__ == "__main__":
    main()
