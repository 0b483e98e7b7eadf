"""Tuning a text encoder.

An epoch on 400 of GitHub's training texts, with `roberta-base`. The baseline trains all its weights with transformers
and AdamW, in batches of 16, sorted by length. Tenor's time is a whole `tenor.train` of one epoch:
loading, the frozen layers, tuning, 80 validation texts, the tuned features and `experts`.
"""

from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from measure import call, report

import tenor

_ENCODER, _TEXTS = "FacebookAI/roberta-base", 400


def run(data: Path, _: Path) -> None:
    rows = pl.read_csv(data / "software/github.csv").filter(split="train").sample(_TEXTS + 80, seed=0)
    rows = rows.with_columns(split=pl.Series(["train"] * _TEXTS + ["valid"] * 80))
    ours = call(lambda: tenor.train(rows, tune_text=_ENCODER, settings={"tune.epochs": 1}, device="cpu"))
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(_ENCODER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(_ENCODER, num_labels=3).train()
    optimiser, train = torch.optim.AdamW(model.parameters(), 2e-5, fused=True), rows[:_TEXTS]
    labels = torch.tensor(train["label"].rank("dense").cast(pl.Int64).to_numpy() - 1)

    def epoch(order: np.ndarray) -> None:
        for batch in order.reshape(-1, 16):
            inputs = tokenizer(train["text"][batch].to_list(), padding=True, truncation=True, return_tensors="pt")
            model(**inputs, labels=labels[batch]).loss.backward()
            optimiser.step()
            optimiser.zero_grad()

    lengths = [len(ids) for ids in tokenizer(train["text"].to_list()).input_ids]
    report("one epoch", "Python", ours, "full fine-tuning", call(lambda: epoch(np.argsort(lengths))).seconds)
