"""A scorer as a file: arrays and JSON that describe it whole. No pickle, no code and no training samples."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tenor.calibration import Calibration
from tenor.data import container
from tenor.data.fingerprint import Fingerprint
from tenor.data.scaling import Scaling
from tenor.errors import TenorError
from tenor.files import PathLike
from tenor.methods import find_method
from tenor.nn.network import Shape
from tenor.scorer import Scorer


def describe(scorer: Scorer) -> dict[str, Any]:
    network = scorer.network
    return {
        "method": scorer.method,
        "task": network.shape.task,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "label_range": scorer.label_range,
        "settings": network.settings.model_dump(mode="json"),
        "widths": network.shape.widths,
        "fingerprints": {name: fingerprint.to_json() for name, fingerprint in scorer.fingerprints.items()},
        "calibration": asdict(scorer.calibration),
        "history": scorer.history,
    }


def save(scorer: Scorer, path: PathLike) -> None:
    arrays = {f"network/{name}": tensor.cpu().numpy() for name, tensor in scorer.network.state_dict().items()}
    for name, scaling in scorer.scalings.items():
        arrays[f"scaling/{name}"] = np.stack([scaling.mean, scaling.std])
    container.write(path, "model", describe(scorer), arrays)


def load(path: PathLike, device: torch.device) -> Scorer:
    contents = container.read(path, "model")
    header = contents.header

    def section(prefix: str) -> dict[str, np.ndarray]:
        found = contents.arrays.items()
        return {name.removeprefix(prefix): array.copy() for name, array in found if name.startswith(prefix)}

    try:
        method = find_method(header["method"])
        settings = method.settings_type.parse(header["settings"], str(path))
        # On the meta device nothing is allocated, so a file can't claim more memory than its own size.
        with torch.device("meta"):
            network = method(Shape(header["widths"], header["task"]), settings)
        network.load_state_dict({name: torch.from_numpy(a) for name, a in section("network/").items()}, assign=True)
        scalings = section("scaling/")
        return Scorer(
            header["method"],
            network.to(device).eval(),
            {name: Scaling(*scalings[name]) for name in header["widths"]},
            {name: Fingerprint(**entry) for name, entry in header["fingerprints"].items()},
            tuple(header["label_range"]),
            Calibration(header["calibration"]["reach"], tuple(header["calibration"]["neutral"])),
            history=tuple(header["history"]),
        )
    except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise TenorError(f"{path} is altered: its description and its arrays don't agree.") from error
