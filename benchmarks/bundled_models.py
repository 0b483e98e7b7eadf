"""Print the figures of docs/model-card.md: python benchmarks/bundled_models.py DATA [PART...] [--split valid].

Each model reads the raw test splits, as it would a user's input.
"""

import argparse
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import tenor
from tenor.api.corpora import Corpus, read_recipe
from tenor.api.features import features_for
from tenor.api.inputs import Input
from tenor.data.labels import classes_of
from tenor.data.store import Store
from tenor.evaluation.metrics import Truth
from tenor.scoring.scorer import Scorer

ROOT = Path(__file__).parents[1]
CORPORA = read_recipe(ROOT / "recipes/general.toml").corpora
HEADLINES = {
    "umsab": "macro_f1", "dynasent": "macro_f1", "goemotions": "macro_f1", "sst5": "corr", "cebab": "corr",
    "imdb_long": "non0_acc", "mosi": "non0_acc", "mosei": "non0_acc", "github": "macro_f1", "sims": "acc",
}  # fmt: skip
OTHER_TEXTS = {
    "vader_tweets": "corr", "emobank": "corr", "afrisenti": "macro_f1", "arsarcasm": "macro_f1",
    "wisesight": "macro_f1", "nusax": "macro_f1", "senti4sd": "macro_f1", "so2": "macro_f1",
}  # fmt: skip
ACTED = ("ravdess", "emodb", "ased", "nemo")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins of equal size."""
    bins = np.array_split(np.argsort(confidence), 10)
    return float(np.mean([abs(confidence[rows].mean() - is_right[rows].mean()) for rows in bins]))


def measure(scorer: Scorer, store: Store) -> dict[str, float]:
    scores, labels = scorer.score(store), store.common_labels()
    truth = Truth(store.labels, store.known_range(), store.labels_are_classes)
    values = {name: float(value[0]) for name, value in truth.metrics(scores.score, scores.classes).items()}
    # To the model, a graded label is neutral if it rounds to zero.
    classes = classes_of(labels.round())
    return values | {
        **{f"constant {name}": value for name, value in truth.best_constant().items()},
        "balanced": np.mean([(scores.classes[classes == kind] == kind).mean() for kind in np.unique(classes)]),
        "coverage": ((scores.bounds[0] - 1e-6 <= labels) & (labels <= scores.bounds[1] + 1e-6)).mean(),
        "calibration": calibration_error(scores.confidence, scores.classes == classes),
    }


def shown(values: dict[str, float], metric: str) -> str:
    if metric == "corr":
        return f"{values[metric]:.3f}"
    return f"{100 * values[metric]:.1f} ({100 * values[f'constant {metric}']:.1f})"


class Bench:
    def __init__(self, data: Path, split: str, model: str) -> None:
        self.data, self.split, self.scorer = data, split, tenor.load(model).scorer
        self.features = cache(self._features)

    def read(self, corpus: Corpus, split: str) -> Input:
        return Input.read(
            self.data / corpus.input, corpus.model_dump(include={"columns", "label_range", "without"}), split
        )

    def _features(self, name: str) -> Store:
        return features_for(self.scorer, self.read(CORPORA[name], self.split))

    def by_language(self, name: str) -> dict[str, dict[str, float]]:
        store = self.features(name)
        languages = store.samples["language"].to_numpy()
        return {
            language: measure(self.scorer, store.select(languages == language)) for language in sorted(set(languages))
        }

    def texts(self, metrics: dict[str, str]) -> None:
        print_header("corpus", "samples", "metric", "result (constant)", "coverage", "calibration error")
        results = []
        for name, metric in metrics.items():
            values = measure(self.scorer, store := self.features(name))
            if name == "umsab":
                values[metric] = float(np.mean([part[metric] for part in self.by_language(name).values()]))
            coverage = "" if store.labels_are_classes else f"{100 * values['coverage']:.1f}"
            print_row(name, f"{len(store):,}", metric, shown(values, metric), coverage, f"{values['calibration']:.3f}")
            results.append(values[metric])
        print_row("mean", "", "", f"{100 * np.mean(results):.1f}", "", "")

    def languages(self, names: Iterable[str]) -> None:
        for name in names:
            print(f"\n{name}: " + ", ".join(f"{k} {shown(v, 'macro_f1')}" for k, v in self.by_language(name).items()))

    def modalities(self, rows: Iterable[tuple[str, Store, list[str]]]) -> None:
        print_header("corpus", "read", "samples", "macro-F1", "polarity", "correlation", "calibration error")
        for name, store, kept in rows:
            values = measure(self.scorer, store.only(kept))
            cells = (shown(values, metric) for metric in ("macro_f1", "non0_acc", "corr"))
            print_row(name, ", ".join(kept), f"{len(store):,}", *cells, f"{values['calibration']:.3f}")

    def headlines(self) -> None:
        self.texts(HEADLINES)
        self.languages(["umsab"])

    def unseen(self) -> None:
        """For the model `open`, which learned from none of these."""
        self.texts({name: HEADLINES[name] for name in ("umsab", "sst5", "mosi", "sims")})
        self.languages(["umsab"])

    def others(self) -> None:
        self.texts(OTHER_TEXTS)
        self.languages(["afrisenti", "nusax"])

    def media(self) -> None:
        subsets = {
            "meld": [["text"], ["audio"], ["text", "audio"]],
            **{name: [["audio"]] for name in ACTED},
            "faces": [["vision"]],
            "posts": [["text"], ["image"], ["text", "image"], ["text", "image", "vision"]],
        }
        self.modalities((name, self.features(name), kept) for name, each in subsets.items() for kept in each)

    def transcripts(self) -> None:
        given = self.read(CORPORA["meld"], self.split)
        unheard = Store(given.store.samples.drop("text"), {}, {}, (-1, 1), True)
        store = features_for(self.scorer, Input(unheard, False, {}))
        self.modalities(("meld, transcribed", store, kept) for kept in (["text"], ["text", "audio"]))

    def new_voices(self) -> None:
        """The recipe's voice corpora without one, whose every clip is then scored."""
        lines = (ROOT / "recipes/general.toml").read_text().splitlines()
        print_header("left out", "samples", "balanced accuracy")
        for name in ACTED:
            kept = [line for line in lines if line.partition(" ")[0] in {"meld", *ACTED} - {name}]
            corpora = [line.replace("tuned_share = 0.7", 'without = ["text"]') for line in kept]
            settings = [line for line in lines if line.startswith(("least_penalty", "linear"))]
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "voices.toml").write_text("\n".join(["[settings]", *settings, "[corpora]", *corpora]))
                scorer = tenor.train(Path(folder, "voices.toml"), task="regression", data=self.data).scorer
            store = features_for(scorer, self.read(CORPORA[name], "all"))
            print_row(name, f"{len(store):,}", f"{100 * measure(scorer, store)['balanced']:.1f}")

    def phrases(self) -> None:
        table = tenor.Model(self.scorer).predict(ROOT / "benchmarks/hard_phrases.csv")
        right = table.group_by("kind", maintain_order=True).agg(
            (pl.col("label") == pl.col("input_label")).sum(), pl.len()
        )
        print("\n" + "; ".join(f"{kind}: {count} of {size}" for kind, count, size in right.iter_rows()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "parts", nargs="*", default=["headlines", "others", "media", "transcripts", "new_voices", "phrases"]
    )
    parser.add_argument("--model", default="general")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    bench = Bench(arguments.data, arguments.split, arguments.model)
    for part in arguments.parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
