"""`experts` against ridge regression on the same pooled features, and its intervals' coverage, on test splits.

    python benchmarks/experts_vs_ridge.py STORE...

Ridge's penalty, and whether it standardises the text features, are chosen on the validation split.
"""

import sys
from itertools import combinations, product
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

import tenor
from tenor.data.labels import classes_of
from tenor.data.scaling import Scaling
from tenor.data.store import Store
from tenor.evaluation.metrics import Truth
from tenor.scoring.source_profile import pooled_matrix


def ridge_scores(store: Store) -> np.ndarray:
    train, valid, test = (store.in_split(name) for name in ("train", "valid", "test"))
    scalings = {name: Scaling.fit(steps.only(train)) for name, steps in store.features.items()}
    labels, fits = store.common_labels(), []
    for standardised, penalty in product((True, False), np.logspace(-1, 4.5, 12)):
        blocks = {name: pooled_matrix(store.features[name], scaling) for name, scaling in scalings.items()}
        blocks["text"] *= 1 if standardised else scalings["text"].std
        features = np.hstack(list(blocks.values()), dtype=np.float64)
        fits.append(Ridge(penalty).fit(features[train], labels[train]).predict(features))
    return min(fits, key=lambda scores: np.abs(scores - labels)[valid].mean())[test]


def main() -> None:
    print("| data | model | Non0 | ACC | MAE on ±3 | coverage, over patterns of modalities |\n" + "| --- " * 6 + "|")
    for path in map(Path, sys.argv[1:]):
        store = Store.open(path).pooled()
        test, scores, model = store.split("test"), ridge_scores(store), tenor.train(store)
        truth = Truth(test.labels, test.known_range())
        patterns = [p for size in range(1, len(store.features) + 1) for p in combinations(store.features, size)]
        covered = {"+".join(p): tenor.evaluate(model, test.only(p)).metrics["coverage"] for p in patterns}
        rows = {
            "constant": (truth.best_constant(), ""),
            "ridge": ({name: value[0] for name, value in truth.metrics(scores, classes_of(scores)).items()}, ""),
            "experts": (
                tenor.evaluate(model, test).metrics,
                ", ".join(f"{p} {100 * c:.1f}" for p, c in covered.items()),
            ),
        }
        for name, (metrics, coverage) in rows.items():
            shown = f"{100 * metrics['non0_acc']:.1f} | {100 * metrics['acc']:.1f} | {metrics['mae_3']:.3f}"
            print(f"| {path.name} | {name} | {shown} | {coverage} |", flush=True)


if __name__ == "__main__":
    main()
