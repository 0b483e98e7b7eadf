"""Time everything that users call, each beside a baseline from the same run. Linux only: memory is read from /proc.

    python benchmarks/speed DATA [--only PART...]        (needs the `serve`, `onnx` and `bench` extras)

Run it on an idle machine. Each part has a process and an empty feature cache of its own. The part `gpu` runs only
if it is named, and needs no data.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import tenor  # noqa: F401  (before PyTorch, as in a command, so that it sets how long threads spin)

PARTS = ("start", "text", "speech", "video", "http_load", "networks", "tuning", "everyday", "learning", "readers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=PARTS, choices=[*PARTS, "gpu"])
    arguments = parser.parse_args()
    if len(arguments.only) > 1:
        for name in arguments.only:
            subprocess.run([sys.executable, __file__, arguments.data, "--only", name], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENOR_CACHE"] = str(Path(folder, "cache"))
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the peers import ONNX Runtime before Tenor does
        part = import_module(arguments.only[0])
        title, _, method = (part.__doc__ or "").partition("\n")
        print(f"\n## {title.rstrip('.')}\n{method.rstrip()}", flush=True)
        part.run(arguments.data, Path(folder))


if __name__ == "__main__":
    main()
