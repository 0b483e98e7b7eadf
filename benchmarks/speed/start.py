"""Starting up.

Whole processes, the best of five, with files in the system's cache. The first pipeline has Tenor's own encoder, and the
second is transformers' default, with a quarter of the weights. Both are kept offline.
"""

import os
from pathlib import Path

from measure import Cost, best, command, forget_features, python, report

from tenor.extractors.recipes import DEFAULT

_SENTENCE = "This release fixed nothing."


def run(data: Path, _: Path) -> None:
    torch = best(5, lambda: python("-c", "import torch"))
    for word in ("--help", "inspect"):
        report(f"`tenor {word}`", "command", best(5, lambda word=word: command(word)), "import torch", torch.seconds)

    def predict(*arguments: object) -> Cost:
        forget_features()
        return command("predict", *arguments)

    ours = best(5, lambda: predict("--text", _SENTENCE))
    for name, model, revision in (
        ("pipeline, the same encoder", DEFAULT["text"].name, DEFAULT["text"].commit),
        ("pipeline, DistilBERT", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "main"),
    ):
        code = f"import transformers as t; t.pipeline('sentiment-analysis', {model!r}, revision={revision!r})('Fine.')"
        python("-c", code)
        os.environ["HF_HUB_OFFLINE"] = "1"
        report("one sentence, cold", "command", ours, name, best(3, lambda code=code: python("-c", code)).seconds)
        del os.environ["HF_HUB_OFFLINE"]
    clip = best(2, lambda: predict(data / "clips/mosi_positive.mp4"))
    report("a 2.4 s clip, cold, transcribed", "command", clip, "real time", 2.44)
