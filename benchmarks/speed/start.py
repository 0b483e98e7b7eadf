"""Starting up.

Whole processes, the best of five, with files in the system's cache. The pipeline is transformers', on the folder of
Tenor's own encoder.
"""

from pathlib import Path

from measure import Cost, best, command, forget_features, in_turns, python, report

from tenor.extractors.pretrained import model_folder
from tenor.extractors.recipes import DEFAULT

_SENTENCE = "This release fixed nothing."


def run(data: Path, _: Path) -> None:
    def predict(*arguments: object) -> Cost:
        forget_features()
        return command("predict", *arguments)

    torch, usage, sentence, clip = in_turns(
        5,
        lambda: python("-c", "import torch"),
        lambda: command("--help"),
        lambda: predict("--text", _SENTENCE),
        lambda: predict(data / "clips/mosi_positive.mp4"),
    )
    for job, cost in (("`tenor --help`", usage), ("one sentence", sentence), ("a 2.4 s video, transcribed", clip)):
        report(job, "command", cost, "importing PyTorch", torch.seconds)
    encoder = repr(str(model_folder(DEFAULT["text"])))
    code = f"import transformers; transformers.pipeline('sentiment-analysis', {encoder})({_SENTENCE!r})"
    report("one sentence", "command", sentence, "a pipeline", best(2, lambda: python("-c", code)).seconds)
