"""Transcribing.

faster-whisper runs the same `openai/whisper-base` in int8, greedily, without timestamps, and for the talk both in order
and in batches; the faster counts. Both start from the files, with models loaded, and detect the language. Tenor also
gives each word's time. The clips are evenly spaced through MELD's test split.
"""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel
from measure import call, in_all, in_turns, report

from tenor.data.store import Store
from tenor.extractors import pretrained
from tenor.extractors.clip_features import clip_steps
from tenor.extractors.decoding import Clip, sound
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import TRANSCRIBER
from tenor.extractors.sound import words

PEER, CPU = "faster-whisper", torch.device("cpu")
_CLIPS, _PARTS = 80, 2
_GREEDY = {"beam_size": 1, "temperature": 0, "without_timestamps": True, "condition_on_previous_text": False}


def word_error_rate(said: list[str], heard: list[str]) -> float:
    """Words put in, left out or changed, over the words said. Case and punctuation don't count."""

    def plain(text: str) -> list[str]:
        return re.findall(r"\w+", re.sub("['’]", "", text.lower()))

    edits = 0
    for truth, guess in zip(map(plain, said), map(plain, heard), strict=True):
        row = list(range(len(guess) + 1))
        for word in truth:
            above, row = row, [row[0] + 1]
            for column, other in enumerate(guess):
                row.append(min(above[column] + (word != other), above[column + 1] + 1, row[-1] + 1))
        edits += row[-1]
    return edits / sum(len(plain(text)) for text in said)


def transcripts(paths: list[str]) -> list[str]:
    results = clip_steps([Clip(path) for path in paths], TRANSCRIBER, CPU, cached=False)
    return [words.text_of(words.words_of(words.from_bytes(steps))) or "" for steps in results]


def run(data: Path, folder: Path) -> None:
    source = str(pretrained.model_folder(TRANSCRIBER))
    TransformersConverter(source, copy_files=["tokenizer.json"]).convert(str(folder / "peer"), quantization="int8")
    peer = WhisperModel(str(folder / "peer"), "cpu", compute_type="int8", cpu_threads=os.cpu_count())

    def by_peer(model: WhisperModel | BatchedInferencePipeline, paths: list[str]) -> list[str]:
        # Its own reader fails with PyAV 19.
        sounds = (np.concatenate(list(sound(Clip(path)))) for path in paths)
        return ["".join(segment.text for segment in model.transcribe(samples, **_GREEDY)[0]) for samples in sounds]

    talk = str(data / "clips/mosei_talk.mp4")
    recording = Store(pl.DataFrame({"id": ["talk"], "audio": [talk]}), {}, {})
    ours, *theirs = in_turns(
        3,
        lambda: call(lambda: Extraction(CPU, cached=False).cut(recording)),
        lambda: call(lambda: by_peer(peer, [talk])),
        lambda: call(lambda: by_peer(BatchedInferencePipeline(peer), [talk])),
    )
    report("a 59 s talk", "Python", ours, PEER, min(cost.seconds for cost in theirs))

    meld = pl.read_csv(data / "dialogue/meld.csv").filter(split="test")
    meld = meld[np.linspace(0, len(meld) - 1, _CLIPS, dtype=int)]
    parts = np.array_split([str(data / "dialogue" / name) for name in meld["audio"]], _PARTS)
    pairs = [(call(lambda p=p: transcripts(p.tolist())), call(lambda p=p: by_peer(peer, p.tolist()))) for p in parts]
    ours, theirs = map(in_all, zip(*pairs, strict=True))
    report(f"{_CLIPS} short clips", "Python", ours, PEER, theirs.seconds)
    rates = [word_error_rate(meld["text"].to_list(), cost.result) for cost in (ours, theirs)]
    print(f"\nWord error rate on those clips: Tenor {rates[0]:.3f}, {PEER} {rates[1]:.3f}.")
