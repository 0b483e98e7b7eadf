"""Score a sentence, a video, a picture and a table with the `tenor` on the PATH, in a folder that has examples/."""

import csv
import re
import subprocess
import sys
from pathlib import Path

PROGRESS = re.compile(r"\s*(\x1b\[A)?$|Fetching |.*\[\d\d:\d\d")
# Arguments, then the first row's modalities and its label, where that is beyond doubt.
CASES = [
    (["--text", "This release is wonderful."], "text", "positive"),
    (["examples/praise.mp4"], "text+audio+vision", "positive"),
    (["examples/face.heic"], "vision+image", None),
    (["examples/posts.csv", "--report", "posts.html"], "text", None),
]


def check(arguments: list[str], modalities: str, label: str | None) -> None:
    command = ["tenor", "predict", *arguments, "--out", "scores.csv", "--force"]
    done = subprocess.run(command, capture_output=True, text=True)
    noise = [line for line in done.stderr.splitlines() if not PROGRESS.match(line)]
    if done.returncode or noise:
        sys.exit("\n".join([f"{' '.join(command)} ended with status {done.returncode}, and said:", *noise]))
    rows = list(csv.DictReader(Path("scores.csv").read_text(encoding="utf-8-sig").splitlines()))
    if (
        not all(row["score"] for row in rows)
        or rows[0]["modalities"] != modalities
        or label not in (None, rows[0]["label"])
    ):
        sys.exit(f"{' '.join(command)} gave {rows}")
    print(f"{' '.join(arguments)}: {rows[0]['score']} from {modalities}")


if __name__ == "__main__":
    for case in CASES:
        check(*case)
