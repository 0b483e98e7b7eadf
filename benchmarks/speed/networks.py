"""Networks.

Seconds per batch of 24, on MOSI's real clip lengths. The baseline is the same network in stock PyTorch, with its usual
dropout on attention weights, padded as MMSA's files are: to 50 steps (aligned), or to 50, 375 and 500 (unaligned). Its
batches are made beforehand, and its adaptation step makes two full passes. Tenor's times include building each batch.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from measure import Cost, busy_processes, call, report
from padded import PaddedEarlyFusion, PaddedLateFusion, PaddedMult

from tenor.adapters.casp import CaspSettings, consistency_loss
from tenor.data.fingerprint import Fingerprint
from tenor.data.labels import COMMON_RANGE
from tenor.data.readers.inputs import read_input
from tenor.data.scaling import Scaling
from tenor.data.sequences import Sequences
from tenor.data.store import Store
from tenor.extractors.recipes import DEFAULT
from tenor.extractors.text.encoder import normalise, text_encoder
from tenor.methods import find_method
from tenor.nn.losses import contrastive_loss
from tenor.nn.network import Shape
from tenor.nn.optimisation import Optimiser, only_training
from tenor.nn.trainer import Labelled
from tenor.scoring.scorer import Scorer

BASELINES = {"late-fusion": PaddedLateFusion, "early-fusion": PaddedEarlyFusion, "mult": PaddedMult}
WIDTHS = {"text": 768, "audio": 5, "vision": 20}
PADDED = {"aligned": (50, 50, 50), "unaligned": (50, 375, 500)}
BATCH, CPU = 24, torch.device("cpu")
Step = Callable[[], object]


def mosi_shaped(data: Path, shape: str) -> Store:
    """With its training clips' lengths and columns."""
    store = read_input(data / "mosi/label.csv").split("train")
    times = store.samples.join(pl.read_csv(data / "mosi/segment_times.csv"), "id", maintain_order="left")
    encoder = text_encoder(DEFAULT["text"], CPU)
    tokens = np.array([len(ids) + 2 for ids in encoder.tokenize([normalise(text or "") for text in store.texts])])
    return replace(store_of(tokens, (times["end"] - times["start"]).to_numpy(), shape), samples=store.samples)


def store_of(tokens: np.ndarray, seconds: np.ndarray, shape: str) -> Store:
    """Random values, with text in tokens, audio at 12.5 and vision at 15 steps a second."""
    store = Store(pl.DataFrame({"id": np.arange(len(tokens)).astype(str), "label": tokens % 7 - 3.0}), {}, {})
    lengths = [tokens] * 3 if shape == "aligned" else [tokens, np.ceil(12.5 * seconds), np.ceil(15 * seconds)]
    random = np.random.default_rng(0)
    for (name, width), real, most in zip(WIDTHS.items(), lengths, PADDED[shape], strict=True):
        steps = (random.standard_normal((min(int(length), most), width)) for length in real)
        store = store.with_modality(name, Sequences.of(steps), Fingerprint("random"))
    return store


def tenor_steps(method: str, store: Store, device: torch.device) -> dict[str, tuple[Step, float]]:
    """Each step, and how many batches' worth it does."""
    network = find_method(method)(Shape(WIDTHS, "regression"), find_method(method).settings_type()).to(device)
    scalings = {name: Scaling.fit(sequences) for name, sequences in store.features.items()}
    scorer = Scorer(method, network, scalings, store.fingerprints, COMMON_RANGE)
    adapted, settings = scorer.clone(), CaspSettings()
    data, norms = Labelled(scorer.feed(store), store.labels), adapted.network.parameters_with_role("norm")
    trainer, adapter = Optimiser(list(network.parameters()), network.settings), Optimiser(norms, settings)
    batches = np.random.default_rng(0).permutation(len(store))[: 20 * BATCH].reshape(-1, BATCH)

    def train() -> None:
        network.train()
        for rows in batches:
            trainer.step(network.loss(data.example(rows)))

    def adapt() -> None:
        with only_training(adapted.network.train(), norms):
            for rows in batches:
                adapter.step(consistency_loss(adapted, data.feed[rows], settings))

    return {
        "train": (train, len(batches)),
        "adapt": (adapt, len(batches)),
        "predict": (lambda: scorer.score(store), len(store) / BATCH),
    }


def padded_steps(method: str, shape: str, device: torch.device) -> dict[str, tuple[Step, float]]:
    network, adapted = (BASELINES[method](list(WIDTHS.values())).to(device) for _ in range(2))
    sizes = zip(PADDED[shape], WIDTHS.values(), strict=True)
    values = [torch.randn(BATCH, steps, width, device=device) for steps, width in sizes]
    dropped, targets = [values[0], torch.zeros_like(values[1]), values[2]], torch.randn(BATCH, 1, device=device)
    adapted.requires_grad_(False)
    norms = [p.requires_grad_() for m in adapted.modules() if isinstance(m, torch.nn.LayerNorm) for p in m.parameters()]
    trainer, adapter = torch.optim.AdamW(network.parameters()), torch.optim.AdamW(norms)

    def descend(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 0.8)
        optimiser.step()

    return {
        "train": (lambda: descend(trainer, (network.train()(values)[0] - targets).abs().mean()), 1),
        "adapt": (lambda: descend(adapter, contrastive_loss(adapted(values)[1], adapted(dropped)[1], 0.5)), 1),
        "predict": (torch.no_grad()(lambda: network.eval()(values)), 1),
    }


def per_batch(step: Step, batches: float) -> Cost:
    """The best of as many tries as fit in a few seconds, which sheds warm-up and other programs' noise."""

    def finished() -> None:
        step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    tries = [call(finished)]
    while sum(cost.seconds for cost in tries) < 3:
        tries.append(call(finished))
    return min(tries, key=lambda cost: cost.seconds).per(batches)


def compare(method: str, shape: str, store: Store, steps: list[str], device: torch.device) -> None:
    ours, theirs = tenor_steps(method, store, device), padded_steps(method, shape, device)
    for step in steps:
        cost = per_batch(*ours[step])
        report(f"{step} {method}, {shape}", "Python", cost, "padded", per_batch(*theirs[step]).seconds)


def run(data: Path, _: Path) -> None:
    aligned, unaligned = (mosi_shaped(data, shape) for shape in PADDED)
    for method in BASELINES:
        compare(method, "aligned", aligned, ["train", "adapt", "predict"], CPU)
    step = tenor_steps("late-fusion", aligned, CPU)["train"]
    idle = per_batch(*step)
    with busy_processes(3):
        report(
            "train late-fusion, aligned, beside three busy processes", "Python", per_batch(*step), "idle", idle.seconds
        )
    compare("late-fusion", "unaligned", unaligned, ["train", "predict"], CPU)
    compare("mult", "unaligned", unaligned, ["train"], CPU)
