"""Where oneDNN's kernels are missing or have changed, as on ARM or in another release of PyTorch."""

import os
import subprocess
import sys

import polars as pl
import pytest
import torch
from conftest import ROOT

import tenor
from tenor.extractors import float32, int8


def test_scores_without_avx2_are_near_those_with_it(tmp_path):
    posts = pl.read_csv(ROOT / "examples/posts.csv").select("text")[::6]
    posts.write_csv(tmp_path / "posts.csv")
    check = "from tenor.system.device import *; assert not has_wide_vectors(choose_device('cpu'))"
    command = [sys.executable, "-c", f"{check}; from tenor.cli import main; main()", "predict", "posts.csv"]
    forced = os.environ | {"ATEN_CPU_CAPABILITY": "default", "TENOR_CACHE": str(tmp_path / "cache")}
    subprocess.run([*command, "--out", "scores.csv"], cwd=tmp_path, env=forced, check=True)
    expected = tenor.load().predict(posts)["score"].to_list()
    assert pl.read_csv(tmp_path / "scores.csv")["score"].to_list() == pytest.approx(expected, abs=0.15)


def removed(*_):
    raise AttributeError("no such operator")


@pytest.mark.parametrize("operator", [removed, lambda inputs, *_: torch.zeros(len(inputs), 4)], ids=["gone", "changed"])
def test_floats_take_over_from_a_broken_kernel(operator, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator)
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", operator)
    for module in (float32, int8):
        monkeypatch.setattr(module, "_has_kernel", module._has_kernel.__wrapped__)
    torch.manual_seed(0)
    weight, bias, inputs = torch.randn(48, 256), torch.randn(48), torch.randn(20, 256)
    inputs[:, 7] *= 100
    expected = inputs @ weight.T + bias
    torch.testing.assert_close(float32.linear(inputs, weight, bias), expected)
    assert (int8.layer(weight, bias, inputs)(inputs) - expected).std() < 0.02 * 256**0.5
