"""The guide's method and adapter, used from a folder that is not Tenor's."""

import json
import re
import sys

import polars as pl
import pytest
import torch
from conftest import ROOT
from synthetic import make_store

import tenor
from tenor.data import container
from tenor.testing import check_adapter, check_method

GUIDE = (ROOT / "docs/adding-a-method.md").read_text()
FILES = dict(re.findall(r"^```\w+\n# (\S+\.py)\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL))
TRAIN = ("train", "store", "--method", "mine:MyMethod", "--epochs", 2, "--out", "model")


def forget():
    for name in ("mine", "my_adapter", "layers"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    make_store().save(tmp_path / "store")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("TENOR_METHODS", raising=False)
    yield tmp_path
    forget()


def rewrite(folder, old, new, name="mine.py"):
    assert old in FILES[name]
    (folder / name).write_text(FILES[name].replace(old, new))
    forget()


def test_the_guides_classes_keep_the_contracts():
    check_method("mine:MyMethod")
    check_adapter("my_adapter:MyAdapter")


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("masked_mean(batch.values[name], batch.masks[name])", "batch.values[name].mean(1)", "padding.*\n- values"),
        ("embedding = self.norm(", "embedding = self.mix + self.norm(", "- save and load agree"),
        ("    width: Size = 32", "    width: Size = 32\n    depth: Size = 2", "nothing reads depth"),
    ],
)
def test_the_contracts_name_a_methods_fault(folder, old, new, broken):
    code = FILES["mine.py"].replace("        self.head =", "        self.mix = torch.randn(32)\n        self.head =")
    (folder / "mine.py").write_text(code.replace(old, new))
    with pytest.raises(AssertionError, match=broken):
        check_method("mine:MyMethod")


def test_the_contracts_name_an_adapters_fault(folder):
    rewrite(folder, "self.moves, settings", '"all", settings', "my_adapter.py")
    with pytest.raises(AssertionError, match="moves='norm', but it changed"):
        check_adapter("my_adapter:MyAdapter", {"epochs": 1})


@pytest.mark.parametrize(
    "command",
    [
        ["predict", "store"],
        ["summary", "store"],
        ["evaluate", "store"],
        ["extract", "store", "--out", "out"],
        ["adapt", "store", "--method", "my_adapter:MyAdapter", "--out", "out"],
    ],
    ids=lambda command: command[0],
)
def test_a_model_loads_only_once_the_user_names_its_method(cli, monkeypatch, command):
    assert cli(*TRAIN)[0] == 0
    forget()
    status, _, notices = cli(*command, "--model", "model")
    assert status == 2, notices
    assert "TENOR_METHODS=mine:MyMethod" in notices
    assert "mine" not in sys.modules
    monkeypatch.setenv("TENOR_METHODS", "elsewhere:Other, mine:MyMethod")
    status, _, notices = cli(*command, "--model", "model")
    assert status == 0, notices


@pytest.mark.parametrize("named", ["layers:MyMethod", "layers", "layers:MyMethod; rm x", "__main__:Other", 7])
def test_a_file_imports_nothing_whatever_it_names(cli, folder, monkeypatch, named):
    cli(*TRAIN)
    (folder / "layers.py").write_text("from mine import MyMethod")
    contents = container.read("model")
    container.write("forged", "model", contents.header | {"method": named}, contents.arrays)
    monkeypatch.setenv("TENOR_METHODS", "mine:MyMethod")
    with pytest.raises(tenor.TenorError, match="forged"):
        tenor.load("forged")
    assert "layers" not in sys.modules


def test_a_class_from_python_may_keep_tensors_that_it_doesnt_save():
    class Scaled(tenor.methods.find_method("mine:MyMethod")):
        def __init__(self, shape, settings):
            super().__init__(shape, settings)
            self.register_buffer("gain", torch.linspace(0, 2, 3), persistent=False)

        def forward(self, batch):
            output = super().forward(batch)
            return type(output)(self.gain[2] * output.prediction, output.embedding)

    store = make_store()
    model = tenor.train(store, method=Scaled, settings={"epochs": 1})
    adapted, report = tenor.adapt(model, store, method=type(tenor.adapters.find_adapter("my_adapter:MyAdapter")))
    adapted.save("model")
    assert report.method == "my_adapter:MyAdapter"
    assert tenor.load("model", method=Scaled).predict(store).equals(adapted.predict(store))
    with pytest.raises(tenor.TenorError, match="fit late-fusion"):
        tenor.load("model", method="late-fusion")


def test_an_entry_point_gives_a_name_and_lets_its_models_load(cli, folder):
    assert cli(*TRAIN)[0] == 0
    (info := folder / "my_method-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-method\nVersion: 1.0\n")
    points = "[tenor.methods]\nmy-method = layers:MyMethod\n[tenor.adapters]\nmy-adapter = my_adapter:MyAdapter\n"
    (info / "entry_points.txt").write_text(points)
    (folder / "layers.py").write_text("from mine import MyMethod")
    sys.path.append(str(folder))
    forget()
    assert cli("adapt", "store", "--model", "model", "--method", "my-adapter", "--out", "adapted")[0] == 0
    by_name = tenor.train("store", method="my-method", settings={"epochs": 2})
    assert by_name.predict("store").equals(tenor.load("model").predict("store"))


def test_the_file_at_hand_comes_before_an_installed_copy(folder):
    (folder / "site").mkdir()
    (folder / "site/mine.py").write_text("")
    sys.path.insert(0, str(folder / "site"))
    assert tenor.methods.find_method("mine:MyMethod").__name__ == "MyMethod"
    assert sys.path[0] == str(folder / "site")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("mien:MyMethod", "no module mien in"),
        ("mine:Mymethod", "mine.py has no Mymethod"),
        ("mine:MySettings", "is not a method"),
        ("mine.py", "as in mine:MyMethod"),
        ("layers:Net", "layers.py, line 2"),
    ],
)
def test_a_method_that_cant_be_had_gets_one_message(cli, folder, method, message):
    (folder / "layers.py").write_text("\nimport not_installed")
    status, _, notices = cli("train", "store", "--method", method, "--out", "model")
    assert status == 2
    assert message in notices


def test_a_plan_runs_them_in_two_processes_and_anew_after_an_edit(cli, folder):
    (folder / "layers.py").write_text("GAIN = 1")
    rewrite(folder, "import torch\n", "import torch\nfrom layers import GAIN\n")
    with (folder / "mine.py").open("a") as file:
        file.write("\n\nclass Ablated(MyMethod):\n    def loss(self, e):\n        return -GAIN * super().loss(e)\n")
    (folder / "plan.toml").write_text("""
        seeds = [0]
        metrics = ["mae"]
        data.toy.input = "store"
        methods = [
            { name = "experts" },
            { name = "mine", method = "mine:MyMethod" },
            { name = "ablated", method = "mine:Ablated" },
            { name = "adapted", method = "mine:MyMethod", adapter = "my_adapter:MyAdapter" },
        ]
    """)

    def run(*options):
        status, _, notices = cli("benchmark", "plan.toml", "--out", "out", *options)
        assert status == 0, notices
        errors = dict(pl.read_csv("out/plan.csv").filter(condition="mean").select("method", "value").rows())
        return errors, json.loads((folder / "out/plan.json").read_text())["runs"][0]["model"]

    before, experts = run("--jobs", 2)
    # The two start from the same weights and settings, so only their code tells their checkpoints apart.
    assert before["ablated"] > before["mine"] != before["adapted"]
    (folder / "layers.py").write_text("GAIN = -1")
    forget()
    after, experts_after = run()
    assert after["ablated"] == pytest.approx(before["mine"])
    assert experts_after == experts
