"""Video.

Text, voice and face are all read. The clips are distinct cuts of two talks. The long recording is one talk, enlarged,
at 30 frames a second in H.264, and looped. Commands include their start-up; Python's calls have the models loaded.
"""

from fractions import Fraction
from pathlib import Path

import av
import polars as pl
from measure import Cost, best, call, command, forget_features, report

import tenor
from tenor.extractors import decoding


def enlarge(source: Path, target: Path) -> None:
    with av.open(str(source)) as original, av.open(str(target), "w") as output:
        video = output.add_stream("libx264", 30, {"preset": "veryfast"}, width=1920, height=1080)
        sound, written = output.add_stream_from_template(original.streams.audio[0]), 0
        for packet in original.demux(video=0, audio=0):
            if packet.stream.type == "video":
                for frame in packet.decode():
                    large = frame.reformat(1920, 1080, "yuv420p")
                    large.pts, large.time_base, large.pict_type = written, Fraction(1, 30), 0
                    output.mux(video.encode(large))
                    written += 1
            elif packet.dts is not None:
                packet.stream = sound
                output.mux(packet)
        output.mux(video.encode(None))


def repeat(source: Path, target: Path, minutes: float) -> None:
    """Copy the packets over and over, with later and later times."""
    seconds = decoding.duration(str(source)) + 0.2
    with av.open(str(target), "w") as output, av.open(str(source)) as first:
        copies = [output.add_stream_from_template(stream) for stream in first.streams]
        for lap in range(round(60 * minutes / seconds)):
            with av.open(str(source)) as original:
                for packet in (packet for packet in original.demux() if packet.dts is not None):
                    later = int(lap * seconds / packet.time_base)
                    packet.pts, packet.dts = packet.pts + later, packet.dts + later
                    packet.stream = copies[packet.stream.index]
                    output.mux(packet)


def run(data: Path, folder: Path) -> None:
    model, clip = tenor.load(device="cpu"), data / "clips/mosi_positive.mp4"
    talks = [data / "clips/mosei_talk.mp4", data / "clips/mosei_lecture.mp4"]
    for name, words in (("transcribed", {}), ("words given", {"text": "He is one of my favourite actors."})):
        cost = best(4, lambda words=words: call(lambda: model.predict(video=clip, cache=False, **words)))
        report(f"a 2.4 s clip, {name}", "Python", cost, "real time", decoding.duration(str(clip)))

    def predict(job: str, source: Path, seconds: float) -> pl.DataFrame:
        forget_features()
        cost: Cost = command("predict", source, "--out", folder / "scores.parquet", "--force")
        report(job, "command", cost, "real time", seconds)
        return pl.read_parquet(folder / "scores.parquet")

    def with_words(job: str, rows: pl.DataFrame, seconds: float) -> None:
        rows.select("video", "start", "end", pl.col("text").fill_null("Hm.")).write_csv(folder / "words.csv")
        predict(f"{job}, words given", folder / "words.csv", seconds)

    spans = [(str(talks[cut % 2].resolve()), cut * 0.2, cut * 0.2 + 2) for cut in range(200)]
    clips = pl.DataFrame(spans, ["video", "start", "end"], orient="row")
    clips.write_csv(folder / "clips.csv")
    heard = predict("200 clips of 2 s, transcribed", folder / "clips.csv", 400)
    with_words("200 clips of 2 s", clips.with_columns(heard["text"]), 400)
    enlarge(talks[0], folder / "large.mp4")
    repeat(folder / "large.mp4", long := folder / "long.mp4", 6)
    heard = predict("6 minutes of 1080p, transcribed", long, decoding.duration(str(long)))
    with_words("6 minutes of 1080p", heard.with_columns(video=pl.lit(str(long))), decoding.duration(str(long)))
