"""How the files in this folder were written. It was run once, with release 0.1.0 (commit 71f40a7).

Don't run it again: a file that today's code writes holds today's code to nothing.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl

import tenor

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
# Markup, emoji, handles and length, which a later release may read in another way for its own models.
TEXTS = [
    "I love it.",
    "This release fixed nothing.",
    "The bill came😡 🤬 :+1:",
    "> It is wonderful\n\nNo, it is not. @alice see https://example.org/great\n```\nfatal error\n```",
    "It started well, and I liked the staff. " * 30 + "But I will never go back.",
]


def features() -> tenor.Store:
    random = np.random.default_rng(0)
    labels = random.uniform(-3, 3, 120).round(2)
    table = pl.DataFrame({"id": [f"clip{row}" for row in range(120)], "label": labels, "team": ["red", "blue"] * 60})

    def steps(width: int, missing_every: int) -> list[np.ndarray | None]:
        noisy = [label / 3 + random.normal(size=(random.integers(1, 5), width)) for label in labels]
        return [None if row % missing_every == 1 else sequence for row, sequence in enumerate(noisy)]

    return tenor.extract(table, feature={"text": steps(6, 11), "audio": steps(4, 5), "vision": steps(3, 7)})


def main() -> None:
    store, posts = features(), pl.read_csv(EXAMPLES / "posts.csv")
    store.save(HERE / "features.store")
    small = {"width": 8, "heads": 2, "layers": 2, "epochs": 3}
    tuning = {"tune.layers": 2, "tune.rank": 1, "tune.epochs": 2, "centres": 2}
    tuned = tenor.train(
        posts, task="regression", tune_text=tenor.inspect()["fingerprints"]["text"]["name"], settings=tuning
    )
    models = {
        "experts": tenor.train(store, settings={"centres": 4}),
        "experts_classes": tenor.train(store, task="classification", settings={"centres": 4}),
        "late_fusion": tenor.train(store, method="late-fusion", settings=small),
        "pamd": tenor.train(store, method="pamd", settings=small),
        "tuned_refined": tenor.adapt(tuned, posts, labels=posts.select("id", "label").head(32))[0],
    }
    # Squared features are unlike the source's, so that `auto` adds every part of a correction that it can.
    moved = {name: [np.square(steps) * 3 + steps for steps in store.features[name]] for name in ("audio", "vision")}
    moved["text"] = [steps + np.array([0.8, -0.8] * 3) for steps in store.features["text"]]
    models["experts_adapted"] = tenor.adapt(models["experts"], tenor.extract(store.samples, feature=moved))[0]
    scores = {}
    for name, model in models.items():
        model.save(HERE / f"{name}.tenor")
        table = model.predict(text=TEXTS) if name == "tuned_refined" else model.predict(store).head(24)
        scores[name] = table.select("score", "label", "low", "high").to_dict(as_series=False)
    (HERE / "scores.json").write_text(json.dumps({"texts": TEXTS, "scores": scores}) + "\n")


if __name__ == "__main__":
    main()
