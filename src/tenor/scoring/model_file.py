"""A scorer as a file: arrays and JSON that describe it whole. No pickle, no code and no training samples."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tenor.data import container
from tenor.data.container import section
from tenor.data.fingerprint import Fingerprint
from tenor.data.scaling import Scaling
from tenor.methods import METHODS, MethodLike, find_method, method_of_file, name_of
from tenor.nn.network import Shape
from tenor.nn.optimisation import seeded
from tenor.scoring.calibration import Calibration
from tenor.scoring.correction import Correction
from tenor.scoring.migration import migrated
from tenor.scoring.refinement import Refinement
from tenor.scoring.scorer import Scorer
from tenor.scoring.source_profile import Profile
from tenor.system.device import without_weights
from tenor.system.errors import TenorError
from tenor.system.files import PathLike


def describe(scorer: Scorer) -> dict[str, Any]:
    network = scorer.network
    return {
        "method": scorer.method_name,
        "task": network.shape.task,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "label_range": scorer.label_range,
        "settings": network.settings.model_dump(mode="json"),
        "widths": network.shape.widths,
        "fingerprints": {name: fingerprint.to_json() for name, fingerprint in scorer.fingerprints.items()},
        "calibration": asdict(scorer.calibration),
        "profiles": {
            name: {"coherence": profile.coherence, "reliability": profile.reliability, "agreement": profile.agreement}
            for name, profile in scorer.profiles.items()
        },
        "correction": scorer.correction and scorer.correction.to_file()[0],
        "refinement": scorer.refinement and scorer.refinement.to_file()[0],
        "history": scorer.history,
    }


def save(scorer: Scorer, path: PathLike) -> None:
    arrays = {f"network/{name}": tensor.cpu().numpy() for name, tensor in scorer.network.state_dict().items()}
    for name, scaling in scorer.scalings.items():
        arrays[f"scaling/{name}"] = np.stack([scaling.mean, scaling.std])
    for name, profile in scorer.profiles.items():
        arrays[f"profile/{name}"] = np.vstack(
            [profile.scaling.mean, profile.scaling.std, profile.slope, profile.corpora]
        )
    arrays |= {f"tuning/text/{name}": array for name, array in scorer.text_updates.items()}
    arrays["seen_rows"] = scorer.seen_rows
    for prefix, stage in (("correction", scorer.correction), ("refinement", scorer.refinement)):
        arrays |= {f"{prefix}/{name}": array for name, array in stage.to_file()[1].items()} if stage else {}
    container.write(path, "model", describe(scorer), arrays)


def load(path: PathLike, device: torch.device, named: MethodLike | None = None) -> Scorer:
    """`named` is the user's word for the model's method, which takes the place of the file's."""
    contents, doubt = container.read(path, "model"), f"{path} is altered: its description and its arrays don't agree."
    try:
        header, arrays = migrated(contents)
        method = find_method(named) if named else method_of_file(header["method"], path)
        name = name_of(method)
        if name != header["method"] or name not in METHODS:
            doubt = f"The weights in {path} don't fit {name} as it is now. They were trained by {header['method']}."
        settings = method.settings_type.parse(header["settings"], str(path))
        # On the meta device nothing is allocated, so a file can't claim more memory than its own size.
        # A user's network is built for real, since it may compute tensors that it doesn't save.
        with without_weights() if name in METHODS else seeded("loading"):
            network = method(Shape(header["widths"], header["task"]), settings)
        network.load_state_dict(
            {name: torch.from_numpy(a) for name, a in section(arrays, "network").items()}, assign=True
        )
        scalings = section(arrays, "scaling")
        profiles = {
            name: Profile(Scaling(mean, std), slope, np.stack(corpora), **header["profiles"][name])
            for name, (mean, std, slope, *corpora) in section(arrays, "profile").items()
        }
        correction = header["correction"] and Correction.from_file(header["correction"], section(arrays, "correction"))
        return Scorer(
            name,
            network.to(device).eval(),
            {name: Scaling(*scalings[name]) for name in header["widths"]},
            {name: Fingerprint(**described) for name, described in header["fingerprints"].items()},
            tuple(header["label_range"]),
            Calibration.from_json(header["calibration"]),
            profiles,
            correction,
            tuple(header["history"]),
            section(arrays, "tuning/text"),
            np.array(arrays["seen_rows"]),
            header["refinement"] and Refinement.from_file(header["refinement"], section(arrays, "refinement")),
        )
    except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise TenorError(doubt) from error
