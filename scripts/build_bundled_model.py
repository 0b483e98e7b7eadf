"""Build the model that ships in the package, and print the figures of its model card.

    python scripts/build_bundled_model.py DATA [--split valid|test] [--out FILE]

The encoder and the experts learn from training splits, and the fusion from validation splits. A rerun resumes.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from corpora import MANIFESTS, load, load_corpus, load_faces
from phrases import phrases

import tenor
from tenor.api.features import (
    encoded_anew,
)
from tenor.data.labels import COMMON_RANGE
from tenor.data.splits import shuffled_positions
from tenor.data.store import Store, concatenate
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import DEFAULT
from tenor.extractors.text.backbone import Updates
from tenor.nn.optimisation import Run
from tenor.reports.text import metric_text
from tenor.scoring.calibration import neutral_band
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import correlation, pooled_matrix
from tenor.system.device import choose_device
from tenor.system.files import BUNDLED_MODEL, cache_folder
from tenor.training import fit_scorer
from tenor.training.tune_encoder import TuningSettings, frozen_part, tune, with_tuned_text

# Where a corpus only says "positive", that is taken as clearly but not extremely so.
CLASS_SCORE = 2.0
WORDS = {"negative": -CLASS_SCORE, "neutral": 0.0, "positive": CLASS_SCORE}
TEXT_FAMILIES = [["mosi", "mosei"], ["sims"], ["so2", "github", "senti4sd"]]
TEXTS = [*(name for family in TEXT_FAMILIES for name in family), "phrases"]
TUNING = TuningSettings(layers=8, epochs=2, batch_size=32)
CHECKS = Path(__file__).parents[1] / "benchmarks/negation_and_jargon.csv"


def with_validation(store: Store) -> Store:
    """The software corpora have no validation split, so a part of their training split becomes one."""
    if store.in_split("valid").any():
        return store
    held = store.in_split("train") & (shuffled_positions(store.groups) > 0.85)
    return replace(
        store, samples=store.samples.with_columns(split=pl.Series(np.where(held, "valid", store.column("split"))))
    )


def as_part(name: str, store: Store, modalities: list[str], label_column: str = "", balance: float = 0.0) -> Store:
    """A corpus on the common scale. Its total weight grows with the root of its size, so that none drowns the rest."""
    store = store.only(modalities).select(store.has_any(modalities))
    labels = store.labels * CLASS_SCORE if store.labels_are_classes else store.common_labels()
    if label_column:
        labels = store.samples[label_column].replace_strict(WORDS).to_numpy()
    _, classes, sizes = np.unique(np.sign(labels), return_inverse=True, return_counts=True)
    weights = sizes[classes] ** -balance
    samples = {
        "id": [f"{name}/{id_}" for id_ in store.ids],
        "group": [f"{name}/{group}" for group in store.groups],
        "split": store.column("split"),
        "text": store.column("text"),
        "label": labels,
        "weight": weights / weights.mean() / np.sqrt(max(store.in_split("train").sum(), 1)),
    }
    return Store(pl.DataFrame(samples), store.features, store.fingerprints, COMMON_RANGE)


def training_parts(corpora: dict[str, Store]) -> dict[str, Store]:
    """The posts' texts are left out, to show whether tuning narrows the encoder."""
    parts = {name: as_part(name, corpora[name], ["text"]) for name in TEXTS}
    # Actors are mostly asked for negative emotions, which says nothing about voices at large.
    parts |= {name: as_part(name, corpora[name], ["audio"], balance=1.0) for name in ("ravdess", "emodb")}
    parts["faces"] = as_part("faces", corpora["faces"], ["vision"])
    parts["post pictures"] = as_part("post pictures", corpora["posts"], ["image"], "image_label", balance=0.5)
    # Some test texts also occur in a training split.
    tested = pl.concat([s.column("text").filter(s.in_split("test")) for s in corpora.values()]).drop_nulls().implode()
    for name, part in parts.items():
        leaked = part.column("text").is_in(tested).fill_null(False).to_numpy()
        parts[name] = part.select(~part.in_split("test") & ~leaked)
    return parts


def tuned_encoder(corpora: dict[str, Store]) -> Updates:
    parts, train, valid = training_parts(corpora), [], []
    for part in (parts[name] for name in TEXTS):
        rows = np.flatnonzero(part.in_split("train"))
        # Small corpora are met twice an epoch, so that MOSEI doesn't drown them.
        train.append(part.select(np.tile(rows, 2 if len(rows) < 1500 else 1)))
        valid.append(part.select(np.flatnonzero(part.in_split("valid"))[:500]))
    run = Run(0, cache_folder("checkpoints"))
    return tune(concatenate(train), concatenate(valid), "regression", TUNING, run, choose_device())


def with_text(corpora: dict[str, Store], encode: Callable[[Store], Store]) -> dict[str, Store]:
    return {name: encode(store) if "text" in store.features else store for name, store in corpora.items()}


def fit(parts: list[Store]) -> Scorer:
    return fit_scorer.fit_scorer(
        concatenate(parts), "experts", "regression", {"weights": "weight"}, Run(0), torch.device("cpu")
    )


def agreement(scorer: Scorer, part: Store) -> float:
    return correlation(scorer.score(part).score, part.labels)


def transfer(data: Path, corpora: dict[str, Store]) -> dict[str, tuple[float, float]]:
    """Per expert, its correlation on the corpora that it learned from, and on ones that it did not."""
    parts, results = training_parts(corpora), {}
    scorer = fit(list(parts.values()))
    faces_in_posts = as_part("faces in posts", corpora["posts"], ["vision"], "image_label")
    strangers = {
        "vision": faces_in_posts.select(~faces_in_posts.in_split("test")),
        "image": as_part("faces as pictures", load_faces(data, "image", split="valid", count=200), ["image"]),
    }
    for modality, families in {"text": TEXT_FAMILIES, "audio": [["ravdess"], ["emodb"]]}.items():
        names, away = [name for family in families for name in family], []
        for family in families:
            without = fit([parts[name] for name in names if name not in family])
            away += [agreement(without, parts[name]) for name in family]
        results[modality] = (
            float(np.mean([agreement(scorer, parts[n].split("valid")) for n in names])),
            float(np.mean(away)),
        )
    for modality, name in (("vision", "faces"), ("image", "post pictures")):
        results[modality] = (agreement(scorer, parts[name].split("valid")), agreement(scorer, strangers[modality]))
    return results


def build(corpora: dict[str, Store], transfers: dict[str, tuple[float, float]]) -> Scorer:
    parts = training_parts(corpora)
    # Without their faces: a stranger in a posted picture says nothing about how a speaker's face goes with the words.
    whole_posts = as_part("posts", corpora["posts"], ["text", "image"]).split("valid")
    scorer = fit([*parts.values(), whole_posts])
    print("\n| expert | on its own corpora | on others | trust |\n| --- | --- | --- | --- |")
    trust = {}
    for modality, (home, away) in transfers.items():
        trust[modality] = float(np.clip(max(away, 0) / home, 0.2, 1) ** 2)  # the share of explained variance
        print(f"| {modality} | {home:.2f} | {away:.2f} | {trust[modality]:.2f} |")
    scorer.network.fusion.transfer.copy_(torch.tensor([trust[name] for name in scorer.scalings]))
    profiles = {}
    for name, profile in scorer.profiles.items():
        sequences = [part.split("train").features[name] for part in parts.values() if name in part.features]
        means = np.vstack([profile.corpora, *(pooled_matrix(steps, profile.scaling).mean(0) for steps in sequences)])
        profiles[name] = replace(
            profile, corpora=means, reliability=profile.reliability * (trust[name] / max(trust.values())) ** 0.25
        )
    valid = concatenate([*(part.select(part.in_split("valid")) for part in parts.values()), whole_posts])
    # Users mean by neutral what rounds to zero, and not only a mean rating of exactly zero.
    band = neutral_band(scorer.score(valid).score, valid.labels.round(), valid.samples["weight"].to_numpy())
    calibration = replace(fit_scorer.calibrate(scorer, valid).calibration, neutral=band)
    return replace(scorer, calibration=calibration, profiles=profiles)


def print_results(scorer: Scorer, corpora: dict[str, Store], split: str) -> None:
    metrics = ("non0_acc", "acc", "class_acc", "macro_f1", "corr")
    print(
        "\n| corpus | read | samples | Non0 | ACC | class accuracy | macro-F1 | correlation |",
        "|" + " --- |" * 8,
        sep="\n",
    )
    for name, store in corpora.items():
        if not store.in_split(split).any():
            continue
        posts = [["text"], ["image"], ["text", "image"], ["text", "image", "vision"]]
        for modalities in posts if name == "posts" else [list(store.features)]:
            result = scorer.evaluate(store.split(split).only(modalities))
            cells = [
                f"{metric_text(m, result.metrics[m])} ({metric_text(m, result.constant[m])})" for m in metrics[:-1]
            ]
            cells = [name, ", ".join(modalities), f"{result.samples:,}", *cells, f"{result.metrics['corr']:.3f}"]
            print(f"| {' | '.join(cells)} |")


def print_checks(scorer: Scorer) -> None:
    table = tenor.Model(scorer).predict(CHECKS)
    right = table.group_by("kind", maintain_order=True).agg((pl.col("label") == pl.col("input_label")).sum(), pl.len())
    print("\n" + "; ".join(f"{kind}: {count} of {size}" for kind, count, size in right.iter_rows()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="valid", help="the split on which results are printed")
    parser.add_argument("--out", type=Path, default=BUNDLED_MODEL)
    arguments = parser.parse_args()
    lower = frozen_part(DEFAULT["text"].name, TUNING)
    corpora = {name: with_validation(load_corpus(arguments.data, name, lower)) for name in MANIFESTS}
    corpora |= {"faces": load_faces(arguments.data, "vision"), "phrases": load(phrases(), lower)}
    encoder, how = tuned_encoder(corpora), Extraction(choose_device(), pooled=True)
    tuned = with_text(corpora, lambda store: with_tuned_text(store, encoder, how.device, pooled=True))
    frozen = with_text(corpora, lambda store: encoded_anew(store, DEFAULT["text"], how))
    # The tuned encoder has seen every text corpus, so only the frozen one can be tried on a strange one.
    transfers = transfer(arguments.data, frozen)
    for title, stores in (("Frozen", frozen), ("Tuned", tuned)):
        print(f"\n## {title}")
        scorer = replace(build(stores, transfers), text_updates=encoder)
        print_results(scorer, stores, arguments.split)
        print_checks(scorer)
    tenor.Model(scorer).save(arguments.out)


if __name__ == "__main__":
    main()
