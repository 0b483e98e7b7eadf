"""How many times faster than real time video is scored, with models loaded and the cache empty.

    python benchmarks/media_speed.py DATA [--minutes 60]

`--minutes` scores one recording of that length instead, for its peak memory.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import av
import polars as pl

import tenor
from tenor.extractors import media


def repeat(source: Path, target: Path, times: int) -> None:
    """Copy the packets over and over, with later and later times."""
    seconds = media.duration(str(source))
    with av.open(str(target), "w") as output:
        copies: dict[int, Any] = {}
        for lap in range(times):
            with av.open(str(source)) as original:
                streams = [original.streams.video[0], original.streams.audio[0]]
                copies = copies or {stream.index: output.add_stream_from_template(stream) for stream in streams}
                for packet in original.demux(streams):
                    if packet.dts is not None:
                        later = int(lap * (seconds + 0.2) / packet.time_base)
                        packet.pts, packet.dts, packet.stream = (
                            packet.pts + later,
                            packet.dts + later,
                            copies[packet.stream.index],
                        )
                        output.mux(packet)


def timed(model: tenor.Model, name: str, manifest: pl.DataFrame, seconds: float) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENOR_CACHE"] = cache
        started = time.perf_counter()
        table = model.predict(manifest)
        taken = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"| {name} | {seconds:,.0f} | {taken:.1f} | {seconds / taken:.1f}× | {peak:.2f} |", flush=True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=0)
    arguments = parser.parse_args()
    model, folder = tenor.load(device="cpu"), arguments.data / "clips"
    talks = [folder / "mosei_talk.mp4", folder / "mosei_lecture.mp4"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TENOR_CACHE"] = scratch
        model.predict(video=folder / "mosi_positive.mp4")
        print("| input | video, s | taken, s | real time | peak memory so far, GB |\n" + "| --- " * 5 + "|")
        if arguments.minutes:
            path = Path(scratch, "long.mp4")
            repeat(talks[0], path, round(60 * arguments.minutes / media.duration(str(talks[0]))))
            timed(
                model,
                "one long recording, transcribed",
                pl.DataFrame({"video": [str(path)]}),
                media.duration(str(path)),
            )
            return
        spans = [(str(talk), start, start + 3) for talk in talks for start in range(0, 42, 3)]
        clips = pl.DataFrame(spans, ["video", "start", "end"], orient="row")
        heard = timed(model, "3 s clips, transcribed", clips, 3 * len(clips))
        timed(model, "3 s clips, words given", clips.with_columns(heard["text"].fill_null("Hm.")), 3 * len(clips))
        long, seconds = pl.DataFrame({"video": list(map(str, talks))}), sum(media.duration(str(talk)) for talk in talks)
        heard = timed(model, "two talks, transcribed", long, seconds)
        words = heard.group_by("id", maintain_order=True).agg(pl.col("text").str.join(" "))["text"]
        timed(model, "two talks, words given", long.with_columns(words), seconds)


if __name__ == "__main__":
    main()
