"""A model's network as an ONNX file, with its input scaling and any adaptation, from raw features to scores."""

import copy
import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.labels import COMMON_RANGE, LIMIT, convert
from tenor.data.scaling import CLIP, Scaling
from tenor.extractors.frozen.product import onnxruntime
from tenor.methods import METHODS, find_method
from tenor.nn.losses import score_of
from tenor.scoring import model_file
from tenor.scoring.correction import Correction, Readout
from tenor.scoring.evidence import Answer
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError, extra
from tenor.system.files import PathLike, atomic_write

TOLERANCE = 1e-4


def _scaled(steps: Tensor, scaling: Scaling) -> Tensor:
    scaled = (steps - torch.tensor(scaling.mean)) / torch.tensor(scaling.std)
    return torch.where(scaled.isnan(), 0, scaled).clamp(-CLIP, CLIP)


def _mean_step(steps: Tensor, mask: Tensor) -> Tensor:
    """NaN where nothing is known, as in a store."""
    known = mask[..., None] & ~steps.isnan()
    return torch.where(known, steps, 0).sum(1) / known.sum(1)


class _Graph(nn.Module):
    """Takes each modality's features (samples, steps, width) and mask (samples, steps), in turn."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer, self.network = scorer, copy.deepcopy(scorer.network).cpu()

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        scorer, correction = self.scorer, self.scorer.correction or Correction()
        steps, masks = (dict(zip(scorer.widths, inputs[first::2], strict=True)) for first in (0, 1))
        values, seen = {}, {}
        for name, scaling in (scorer.scalings | correction.repairs).items():
            pooled = self.network.pooled
            values[name] = _scaled(_mean_step(steps[name], masks[name])[:, None] if pooled else steps[name], scaling)
            seen[name] = (masks[name].any(1, keepdim=True) if pooled else masks[name]) & (name not in correction.muted)
        batch = Batch(values, seen)
        answer = Answer.of(self.network(batch))
        alone = answer.prediction

        def read(readout: Readout, name: str) -> Tensor:
            return _scaled(_mean_step(steps[name], masks[name]), readout.scaling) @ torch.tensor(readout.weights)

        if scorer.correction:
            if correction.lead and len(seen) > 1:
                only_lead = {name: mask & (name == correction.lead) for name, mask in seen.items()}
                alone = self.network(batch.with_masks(only_lead)).prediction
            has_lead = masks[correction.lead or next(iter(masks))].any(1)
            answer = correction.apply(read, has_lead, answer, alone)
        if scorer.refinement:
            answer = scorer.refinement.apply(read, answer)
        prediction = answer.prediction
        score = convert(score_of(prediction).clamp(-LIMIT, LIMIT), COMMON_RANGE, scorer.label_range)
        if self.network.shape.task == "regression":
            return (score,)
        return score, prediction - torch.tensor(scorer.calibration.thresholds)


def _example(scorer: Scorer, samples: int, steps: int) -> list[Tensor]:
    """Features like the training data's, of another length per modality, with steps and modalities missing."""
    random, inputs = np.random.default_rng(samples), []
    for index, (name, width) in enumerate(scorer.widths.items()):
        scaling = scorer.scalings.get(name) or scorer.readouts[name].scaling
        values = scaling.mean + np.nan_to_num(scaling.std, posinf=0) * random.normal(
            size=(samples, steps + index, width)
        )
        mask = (random.random(values.shape[:2]) < 0.7) & (random.random((samples, 1)) < 0.7)
        inputs += [torch.tensor(values, dtype=torch.float32), torch.tensor(mask)]
    return inputs


def write_onnx(scorer: Scorer, path: PathLike) -> None:
    if not scorer.network.exportable:
        able = ", ".join(name for name in METHODS if find_method(name).exportable)
        raise TenorError(f"A {scorer.method_name} model can't be exported. These can: {able}.")
    with extra("onnx"):
        import onnxscript  # noqa: F401
    graph, dynamic = _Graph(scorer).eval(), torch.export.Dim.DYNAMIC
    names = [f"{modality}{suffix}" for modality in scorer.widths for suffix in ("", "_mask")]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph,
            (_example(scorer, 7, 11),),
            input_names=names,
            output_names=["score", "logits"][: 1 + (scorer.network.shape.task == "classification")],
            dynamic_shapes=([{0: dynamic, 1: dynamic}] * len(names),),
            verbose=False,
        )
    assert program is not None
    axes: dict[Any, str] = {}
    for index, value in enumerate(program.model.graph.inputs):
        assert value.shape is not None
        axes |= {str(value.shape[0]): "samples", str(value.shape[1]): f"{names[index // 2 * 2]}_steps"}
    program.rename_axes(axes)
    # The exporter notes each node's source file, which would give away this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    program.model.metadata_props["tenor"] = json.dumps(model_file.describe(scorer))
    with atomic_write(path) as draft:
        program.save(draft, external_data=False)
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        for inputs in (_example(scorer, 1, 1), _example(scorer, 24, 30)):
            found = session.run(["score"], {name: given.numpy() for name, given in zip(names, inputs, strict=True)})
            with torch.no_grad():
                gap = np.abs(found[0] - graph(inputs)[0].numpy()).max() / max(np.ptp(scorer.label_range) / 6, 1)
            if not gap <= TOLERANCE:
                raise TenorError(f"The exported scores differ from PyTorch's by {gap:.2g}, so nothing was written.")
