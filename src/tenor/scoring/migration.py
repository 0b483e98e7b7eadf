"""A model file of an earlier format version, as today's would describe it."""

from typing import Any

import numpy as np

from tenor.data.container import Contents

Parts = tuple[dict[str, Any], dict[str, np.ndarray]]


def migrated(contents: Contents) -> Parts:
    return (
        _from_version_1(contents.header, contents.arrays)
        if contents.version == 1
        else (contents.header, contents.arrays)
    )


def _from_version_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Parts:
    renames = {"fusion.trust": "fusion.transfer"}
    header["calibration"]["confidence"], header["refinement"] = [], None
    if header["method"] == "experts":
        for ignored in ("dropout", "patience"):
            del header["settings"][ignored]
    if header["correction"]:
        # What labels taught was the last part of the correction, along with all its readouts.
        line = {name: header["correction"].pop(name) for name in ("slope", "offset", "neutral_offset")}
        if line != {"slope": 1, "offset": 0, "neutral_offset": 0}:
            header["refinement"], renames["correction/readout/"] = line | {"lessons": []}, "refinement/readout/"
    for old, new in renames.items():
        arrays = {name.replace(old, new): array for name, array in arrays.items()}
    return header, arrays | {"seen_rows": np.zeros(0, np.int64)}
