"""A text encoder as someone who cares about speed would run it: ONNX Runtime, with fused layers, in dynamic int8."""

import logging
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from tenor.data.fingerprint import Fingerprint
from tenor.extractors import pretrained
from tenor.extractors.frozen.weights import Weights
from tenor.extractors.text.backbone import Updates, with_update
from tenor.extractors.text.packed_bert import LINEARS
from tenor.extractors.text.tokenizer import load_tokenizer

_FUSED = ("EmbedLayerNormalization", "Attention", "SkipLayerNormalization", "BiasGelu")


class _Graph:
    def __init__(self) -> None:
        self.nodes, self.constants = [], []

    def add(self, operator: str, *inputs: str | torch.Tensor, **attributes: float) -> str:
        name = f"{operator}{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{name}.{place}" for place, value in enumerate(inputs)]
        constants = ((value, n) for value, n in zip(inputs, names, strict=True) if not isinstance(value, str))
        self.constants += [numpy_helper.from_array(value.numpy(), n) for value, n in constants]
        domain = "com.microsoft" if operator in _FUSED else ""
        outputs = [name, "mask"] if operator == "EmbedLayerNormalization" else [name]
        self.nodes.append(helper.make_node(operator, names, outputs, name, domain=domain, **attributes))
        return name


def convert(encoder: Fingerprint, updates: Updates, path: Path) -> None:
    """Written straight in the fused operators, since ONNX Runtime's optimiser misses an exported model's attention."""
    folder, graph = pretrained.model_folder(encoder), _Graph()
    weights, config = Weights(folder, torch.device("cpu")), pretrained.settings(folder, "config.json")
    epsilon = config["layer_norm_eps"]

    def norm(name: str) -> list[torch.Tensor]:
        return [weights.mapped(f"{name}.LayerNorm.{part}") for part in ("weight", "bias")]

    def affine(depth: int, role: str) -> tuple[torch.Tensor, torch.Tensor]:
        weight, bias = weights.affine(*(f"encoder.layer.{depth}.{part}" for part in LINEARS[role]))
        return with_update(f"{depth}.{role}", weight, updates).T, bias

    def added(states: str, inputs: str, depth: int, role: str, part: str) -> str:
        (weight, bias), gains = affine(depth, role), norm(f"encoder.layer.{depth}.{part}")
        product = graph.add("MatMul", inputs, weight)
        return graph.add("SkipLayerNormalization", product, states, *gains, bias, epsilon=epsilon)

    words, places, kinds = (
        weights.mapped(f"embeddings.{n}_embeddings.weight") for n in ("word", "position", "token_type")
    )
    tables = words, places[config["pad_token_id"] + 1 :] + kinds[0]
    states = graph.add("EmbedLayerNormalization", "ids", "", *tables, "", *norm("embeddings"), epsilon=epsilon)
    for depth in range(config["num_hidden_layers"]):
        heads = config["num_attention_heads"]
        attended = graph.add("Attention", states, *affine(depth, "project"), "lengths", num_heads=heads)
        states = added(states, attended, depth, "attention_output", "attention.output")
        weight, bias = affine(depth, "expand")
        states = added(
            states, graph.add("BiasGelu", graph.add("MatMul", states, weight), bias), depth, "output", "output"
        )

    inputs = [helper.make_tensor_value_info(name, TensorProto.INT32, None) for name in ("ids", "lengths")]
    outputs = [helper.make_tensor_value_info(states, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "encoder", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)],
        ir_version=8,
    )
    logging.disable(logging.WARNING)
    options = {"per_channel": True, "reduce_range": True, "extra_options": {"DefaultTensorType": TensorProto.FLOAT}}
    quantize_dynamic(model, path, ["MatMul", "Attention"], **options)
    logging.disable(logging.NOTSET)


class OnnxEncoder:
    def __init__(self, encoder: Fingerprint, path: Path) -> None:
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.tokenizer = load_tokenizer(pretrained.model_folder(encoder))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def encode(self, texts: list[str], batch_size: int) -> list[np.ndarray]:
        """Each text's token states, from batches sorted by length."""
        tokens = [encoded.ids for encoded in self.tokenizer.encode_batch_fast(texts)]
        order, states = np.argsort([len(ids) for ids in tokens]), {}
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            lengths = np.array([len(tokens[row]) for row in rows], np.int32)
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.ones(mask.shape, np.int32)
            ids[mask] = np.concatenate([tokens[row] for row in rows])
            (batch,) = self._session.run(None, {"ids": ids, "lengths": lengths})
            states |= {row: steps[:length] for row, steps, length in zip(rows, batch, lengths, strict=True)}
        return [states[row] for row in range(len(texts))]
