"""What made a result: versions, seeds and digests of the data."""

import hashlib
import platform
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tenor.data.fingerprint import digest
from tenor.data.store import Store

_LIBRARIES = ("torch", "numpy", "transformers")


def file_digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@cache
def versions() -> dict[str, str]:
    """Tenor's has a digest of its code, since a checkout changes while its number doesn't."""
    code = file_digest(sorted(Path(__file__).parents[1].rglob("*.py")))[:8]
    ours = {"tenor": f"{version('tenor')}+{code}", "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}


def describe_data(store: Store) -> dict[str, Any]:
    """The digest of the samples is the same on any machine. That of the features shows how a processor rounds, too."""
    columns = (store.ids, store.labels.tolist(), store.column("split").to_list(), store.groups.tolist(), store.texts)
    return {"samples_digest": digest(*columns)[:16], "features_digest": f"{store.checksum():08x}", **store.describe()}


def made_by(runs: Sequence[Mapping[str, Any]], seeds: Sequence[int], data: Mapping[str, Any]) -> str:
    """In brief, for a table's foot. A folder that was filled over time may hold runs of several versions."""
    stages = [run[stage] for run in runs for stage in ("trained_with", "scored_with") if stage in run]
    used = {name: sorted({stage[name] for stage in stages}) for name in versions()}
    programs = [f"{name} {' and '.join(numbers)}" for name, numbers in used.items() if numbers]
    programs += sorted({"@".join(code) for run in runs for code in run.get("own_code", [])})
    digests = (f"{name} {about['samples_digest']}/{about['features_digest']}" for name, about in data.items())
    origin = f"Made with {', '.join(programs)}. Seeds: {', '.join(map(str, seeds))}. " if programs else ""
    return f"{origin}Digests of the samples and features: {', '.join(digests)}."
