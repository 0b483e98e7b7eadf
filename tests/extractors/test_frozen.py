"""Pretrained networks in 8 bits, beside the same networks in floats."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import transformers
from synthetic import CPU

from tenor.extractors.frozen.linear import frozen_linear, outlying_channels
from tenor.extractors.frozen.product import Product, model_of
from tenor.extractors.sight.encoders import Dino, Siglip
from tenor.extractors.sound import greedy, whisper

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))
SMALL = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2, "image_size": 32, "patch_size": 8}


@pytest.fixture
def affine():
    """A weight, a bias, and inputs with one outlying channel."""
    torch.manual_seed(0)
    weight, bias, inputs = torch.randn(48, 256), torch.randn(48), torch.randn(300, 256)
    inputs[:, 7] *= 100
    return weight, bias, inputs


def relative_error(ours, expected):
    return float((ours.cpu() - expected).norm() / expected.norm())


def test_the_largest_bytes_are_summed_without_overflow():
    rows, matrix = np.full((3, 4096), 255, np.uint8), np.tile(np.int8([63, -63]), (4096, 8))
    assert Product(matrix)(rows).tolist() == [[255 * 63 * 4096, -255 * 63 * 4096] * 8] * 3


@pytest.mark.parametrize(("kind", "operator"), [(np.int8, "MatMulInteger"), (np.float32, "MatMul")])
def test_onnx_reads_the_products_model(kind, operator):
    graph = onnx.load_from_string(model_of(np.zeros((300, 70_000), kind))).graph
    assert [node.op_type for node in graph.node] == [operator]
    assert graph.initializer[0].dims == [300, 70_000]


def test_a_product_outlives_its_matrix():
    matrix = np.eye(64, dtype=np.float32)
    product = Product(matrix)
    matrix[:] = 0
    assert product(np.ones((1, 64), np.float32)).sum() == 64


def test_onnx_runtime_is_told_to_report_nothing_before_it_is_imported():
    code = (
        "import os, sys\n"
        "def look(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True)\n"
        "        os._exit(0)\n"
        "sys.addaudithook(look)\n"
        "import tenor.extractors.text.encoder"
    )
    unset = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=unset, text=True) == "1\n"


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.03), (32, 1e-5)])
def test_a_layer_and_its_gradient_are_near_those_in_floats(affine, bits, tolerance, device):
    weight, bias, inputs = affine
    exact, upstream = outlying_channels(inputs), torch.randn(300, 48)
    assert exact.tolist() == [7]
    layer, given = frozen_linear(weight, bias, torch.device(device), bits, exact), inputs.to(device)
    assert (layer(given).cpu() - F.linear(inputs, weight, bias)).std() < tolerance * 256**0.5
    torch.testing.assert_close(layer(given, gelu=True), F.gelu(layer(given)), atol=1e-4, rtol=1e-5)
    (gradient,) = torch.autograd.grad(layer(given.requires_grad_()), given, upstream.to(device))
    assert (gradient.cpu() - upstream @ weight).std() < tolerance * 48**0.5


@pytest.mark.parametrize("exact", [None, np.array([7])])
def test_a_row_in_8_bits_depends_neither_on_its_batch_nor_on_the_threads(affine, exact):
    weight, bias, inputs = affine
    layer = frozen_linear(weight, bias, CPU, 8, exact)
    assert torch.equal(torch.cat([layer(row[None]) for row in inputs]), layer(inputs))


@pytest.mark.parametrize("value", [0.0, 5.0, -1e-30])
def test_a_row_without_any_range_is_still_multiplied(affine, value):
    weight, bias, _ = affine
    layer, row = frozen_linear(weight, bias, CPU, 8, np.zeros(0, int)), torch.full((1, 256), value)
    torch.testing.assert_close(layer(row), F.linear(row, layer.weight(), bias), atol=1e-3, rtol=1e-4)


def saved(model, folder):
    """With weights large enough for every part to matter."""
    torch.manual_seed(0)
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_dino_is_near_transformers_at_a_size_that_it_was_not_made_for(tmp_path, device):
    stock = saved(transformers.Dinov2Model(transformers.Dinov2Config(**SMALL)), tmp_path)
    pixels = torch.randn(3, 3, 48, 48)
    ours = Dino(tmp_path, torch.device(device), 48, None)(pixels.to(device))
    assert relative_error(ours, stock(pixels).last_hidden_state[:, 1:]) < 0.04


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_siglip_is_near_transformers(tmp_path, device):
    halves = {"vision_config": SMALL | {"intermediate_size": 256}, "text_config": SMALL | {"vocab_size": 8}}
    stock = saved(transformers.SiglipModel(transformers.SiglipConfig(**halves)), tmp_path)
    pixels = torch.randn(3, 3, 32, 32)
    ours = Siglip(tmp_path, torch.device(device))(pixels.to(device))
    assert relative_error(ours, stock.vision_model(pixels).pooler_output) < 0.002


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_a_whisper_for_english_alone_is_near_transformers(tmp_path, device):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 256}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    ids = {"pad_token_id": 60, "bos_token_id": 60, "eos_token_id": 60, "decoder_start_token_id": 61}
    stock = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(vocab_size=64, d_model=128, begin_suppress_tokens=None, **halves, **ids)
    )
    stock.generation_config = transformers.GenerationConfig(no_timestamps_token_id=62, **ids)
    stock, samples = saved(stock, tmp_path), np.random.default_rng(0).standard_normal(480_000, np.float32)
    encoder, decoder = (half(tmp_path, torch.device(device)) for half in (whisper.Encoder, whisper.Decoder))
    (ours,) = greedy.decode(decoder, [heard := encoder(samples)], [0.1], None)
    expected = stock(
        encoder.spectrogram(samples).T[None].cpu(), decoder_input_ids=torch.tensor([[61, 62, *ours.tokens]])
    )
    assert relative_error(heard, expected.encoder_last_hidden_state[0]) < 0.04
    best = expected.logits[0, 1:, :61].log_softmax(1).max(1).values
    assert ours.confidence == pytest.approx(float(best.mean()), abs=0.05)
