"""PAMD's student beside its teacher, and what its prototypes add to its head.

python benchmarks/pamd_diagnostics.py STORE MODEL        (a `pamd` classifier trained on that store)
"""

import sys
import time

import numpy as np
import torch

import tenor
from tenor.data.batch import Batch
from tenor.data.labels import CLASSES, classes_of
from tenor.data.missing import Missing
from tenor.data.store import Store


def milliseconds(model: tenor.Model, store: Store) -> float:
    started = time.perf_counter()
    model.scorer.score(store)
    return 1000 * (time.perf_counter() - started) / len(store)


def main() -> None:
    store = Store.open(sys.argv[1])
    valid = store.split("valid")
    # Size and speed don't depend on how long the teacher has trained.
    teacher = tenor.train(store, method="mult", task="classification", settings={"epochs": 1})
    student = tenor.load(sys.argv[2])
    times = np.min([[milliseconds(model, valid) for model in (teacher, student)] for _ in range(7)], axis=0)
    sizes = [model.describe()["parameters"] for model in (teacher, student)]
    print(f"parameters: teacher {sizes[0]:,}, student {sizes[1]:,}, ratio {sizes[1] / sizes[0]:.2f}")
    print(f"ms per sample: teacher {times[0]:.2f}, student {times[1]:.2f}, ratio {times[0] / times[1]:.2f}")

    network, truth = student.scorer.network, classes_of(valid.common_labels())

    def opinions(batch: Batch) -> dict[str, torch.Tensor]:
        output, _ = network.encode(batch, [])
        return {"head": output.prediction, "prototypes": network.closeness(output.embedding, network.prototypes)}

    for spec in ("", "text=1"):
        logits = student.scorer.feed(Missing.parse(spec).apply(valid, 0)).map(opinions)
        polarities = [part[:, 2] - part[:, 0] for part in logits.values()]
        print(f"{spec or 'complete'}: head and prototypes correlate {np.corrcoef(*polarities)[0, 1]:.2f} on polarity")
        for name, part in logits.items():
            recalls = ", ".join(
                f"{word} {(part.argmax(1) == c)[truth == c].mean():.2f}" for c, word in enumerate(CLASSES)
            )
            print(f"  {name}: accuracy {(part.argmax(1) == truth).mean():.3f}; recall {recalls}")


if __name__ == "__main__":
    main()
