"""How well, how fast and in how much memory `--speakers` tells voices apart.

python benchmarks/speakers.py DATA errors|development|time|memory
"""

import csv
import resource
import sys
import tempfile
import time
import wave
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

import tenor
from tenor.extractors import decoding
from tenor.extractors.decoding import SAMPLE_RATE, Clip
from tenor.extractors.sound import speech, turns
from tenor.extractors.sound.speech import FRAME, FRAME_RATE, SPEECH

CPU = torch.device("cpu")
Voices = list[list[Path]]  # each speaker's clips
Truth = np.ndarray  # (speakers, frames): who speaks


def voices(manifest: Path, column: str) -> Voices:
    clips: dict[str, list[Path]] = {}
    for row in csv.DictReader(manifest.read_text().splitlines()):
        clips.setdefault(row[column], []).append(manifest.parent / row["audio"])
    return list(clips.values())


def spliced(speakers: Voices, count: int, random: np.random.Generator) -> Iterator[tuple[int, np.ndarray]]:
    """Turns without end: 1.5 to 7 s of a random clip, at one loudness, then a pause of up to 0.5 s."""
    chosen, speaker = random.choice(len(speakers), count, replace=False), 0
    while True:
        clips = speakers[chosen[speaker]]
        if utterance := next(speech.utterances(Clip(str(clips[random.integers(len(clips))]))), None):
            edge = int(speech.MARGIN * SAMPLE_RATE)
            samples, length = utterance.samples[edge:-edge], int(random.uniform(1.5, 7) * SAMPLE_RATE)
            start = random.integers(max(len(samples) - length, 1))
            turn = np.pad(samples[start : start + length], (0, random.integers(SAMPLE_RATE // 2)))
            yield speaker, turn[: len(turn) // FRAME * FRAME]
            speaker = (speaker + random.integers(1, count)) % count


def write(path: Path, sounds: Iterable[np.ndarray]) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for samples in sounds:
            file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return path


def conversation(path: Path, speakers: Voices, count: int, seed: int, length: int = 12) -> Truth:
    who, sounds = zip(*islice(spliced(speakers, count, np.random.default_rng(seed)), length), strict=True)
    write(path, sounds)
    owners = np.repeat(who, [len(samples) // FRAME for samples in sounds])
    return (owners == np.arange(count)[:, None]) & (speech.speech_chances(sounds) > SPEECH)


def call_truth(rttm: Path) -> Truth:
    lines = [line.split() for line in rttm.read_text().splitlines()]
    names, times = sorted({line[7] for line in lines}), np.arange(round(30 * FRAME_RATE)) / FRAME_RATE
    truth = np.zeros((len(names), len(times)), bool)
    for line in lines:
        truth[names.index(line[7])] |= (times >= float(line[3])) & (times < float(line[3]) + float(line[4]))
    return truth


def mistakes(path: Path, truth: Truth) -> tuple[float, float]:
    """The shares of speech that are in another speaker's turn, and in nobody's. There is no forgiveness collar."""
    clip, times = Clip(str(path)), (np.arange(truth.shape[1]) + 0.5) / FRAME_RATE
    given = np.zeros_like(truth)
    for turn in turns.turns(clip, turns.who_speaks(clip, len(truth), CPU), decoding.duration(clip.path), False):
        given[int((turn.speaker or "1").split()[-1]) - 1] |= (times >= turn.clip.start) & (times < turn.clip.end)
    order = linear_sum_assignment(truth.astype(int) @ given.T, maximize=True)[1]
    spoken, right = truth.any(0), (truth & given[order]).any(0)
    return (given.any(0) & ~right)[spoken].mean(), (~given.any(0))[spoken].mean()


def report(name: str, results: list[tuple[float, float]]) -> None:
    wrong, missed = 100 * np.array(results).T
    print(f"{name}: {wrong.mean():.1f}% wrong (worst of {len(wrong)}: {wrong.max():.1f}%), {missed.mean():.1f}% missed")


def sets(data: Path, development: bool) -> list[tuple[str, Voices, int, int]]:
    """Name, voices, speakers in a recording and recordings. Settings were chosen on the development sets alone."""
    half = slice(0, 5) if development else slice(5, None)
    readers = [clips[half] for clips in voices(data / "speakers/readers.csv", "speaker")]
    corpora = ("emodb", "nemo") if development else ("ravdess",)
    actors = [(f"pairs of {name} actors", voices(data / f"voices/{name}.csv", "group")) for name in corpora]
    return [
        ("pairs of readers", readers, 2, 12 if development else 20),
        ("four readers", readers, 4, 6),
        *((name, speakers, 2, 30 // len(actors)) for name, speakers in actors),
    ]


def errors(data: Path, path: Path, development: bool) -> None:
    for name, speakers, count, recordings in sets(data, development):
        seeds = range(1000 * development, 1000 * development + recordings)
        report(name, [mistakes(path, conversation(path, speakers, count, seed)) for seed in seeds])
    if not development:
        report("the call", [mistakes(data / "speakers/call.opus", call_truth(data / "speakers/call.rttm"))])


def added_time(readers: Voices, path: Path) -> None:
    model = tenor.load()
    model.predict(write(path, decoding.sound(Clip(str(readers[0][0])))), cache=False, speakers=2)
    conversation(path, readers, 2, 0, length=24)
    for speakers in (None, 2, 2, None):
        start = time.process_time()
        rows = len(model.predict(path, cache=False, speakers=speakers))
        seconds = time.process_time() - start
        print(f"speakers={speakers}: {seconds:.1f} s of CPU for {decoding.duration(str(path)):.0f} s, {rows} rows")


def memory(readers: Voices, path: Path) -> None:
    sounds = [samples for _, samples in islice(spliced(readers, 2, np.random.default_rng(0)), 60)]
    for minutes in (5, 60):
        endless = speech.blocks(chain.from_iterable(repeat(sounds)), 60 * SAMPLE_RATE)
        clip, start = Clip(str(write(path, islice(endless, minutes)))), time.process_time()
        found = turns.turns(clip, turns.who_speaks(clip, 2, CPU), 60 * minutes, False)
        seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{minutes} minutes: {len(found)} turns in {seconds:.0f} s of CPU; the process's peak is {peak:.0f} MB")


def main(data: Path, what: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "conversation.wav")
        if what in ("errors", "development"):
            errors(data, path, what == "development")
        else:
            {"time": added_time, "memory": memory}[what](voices(data / "speakers/readers.csv", "speaker"), path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
