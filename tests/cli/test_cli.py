import csv
import json
import subprocess
import sys

import openpyxl
import polars as pl
import pytest
from conftest import ROOT
from synthetic import changed, make_store, small_model

import tenor
from tenor.adapters import ADAPTERS
from tenor.methods import METHODS


def test_help_and_inspect_do_not_load_pytorch():
    for command in ("--help", "inspect"):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "tenor", command], capture_output=True, text=True
        )
        assert (result.returncode, "torch" in result.stderr) == (0, False)


def test_help_lists_every_method_and_adapter(cli):
    for command, names in (("train", METHODS), ("adapt", ADAPTERS)):
        shown = "".join(cli(command, "--help")[1].split())
        assert [name for name in names if name not in shown] == []


def test_train_adapt_evaluate_predict_inspect(cli, tmp_path):
    make_store(200).save(tmp_path / "home")
    changed(make_store(200, seed=1), "text", lambda steps: steps * 5 + 9).save(tmp_path / "away")
    assert cli("train", "home", "--out", "source", "--epochs", 5, "--set", "centres=8")[:2] == (0, "")
    status, report, _ = cli(
        "adapt", "away", "--model", "source", "--split", "train", "--out", "new", "--report", "r.html"
    )
    (change,) = tenor.load(tmp_path / "new").describe()["history"][-1]["changes"]
    assert status == 0
    assert change in report
    assert change in (tmp_path / "r.html").read_text()
    before, after = (json.loads(cli("evaluate", "away", "--model", model, "--json")[1]) for model in ("source", "new"))
    assert after["samples"] == 40
    assert (
        after["intervals"]["mae"][0] < after["metrics"]["mae"] < min(before["metrics"]["mae"], after["constant"]["mae"])
    )
    assert "constant" in cli("evaluate", "away", "--model", "new", "--missing", "any=0.5")[1]
    assert cli("predict", "away", "--model", "new", "--without", "audio", "--out", "scores.parquet")[0] == 0
    table = pl.read_parquet(tmp_path / "scores.parquet")
    assert table.columns[:11] == [
        "id", "score", "label", "low", "high", "confidence", "modalities", "text_score", "audio_score",
        "vision_score", "error",
    ]  # fmt: skip
    assert (table["id"].to_list(), set(table["modalities"])) == (make_store(200).ids, {"text+vision"})
    assert table["input_label"].to_list() == make_store(200, seed=1).labels.tolist()
    described = json.loads(cli("inspect", "new", "--json")[1])
    assert (described["settings"]["centres"], [step["method"] for step in described["history"]]) == (
        8,
        ["experts", "auto"],
    )
    assert "samples: 200" in cli("inspect", "away")[1]


def test_suggested_samples_come_back_as_labels(cli, tmp_path):
    store = make_store(200)
    store.save(tmp_path / "target")
    small_model("experts").save(tmp_path / "model")
    assert cli("adapt", "target", "--model", "model", "--suggest", 20, "--out", "ask.csv")[0] == 0
    pl.read_csv(tmp_path / "ask.csv").drop("label").join(store.samples, "id").write_csv(tmp_path / "labels.csv")
    status, _, notices = cli("adapt", "target", "--model", "model", "--labels", "labels.csv", "--out", "new")
    assert status == 0, notices
    assert (
        len(tenor.load(tmp_path / "new").scorer.seen_rows) == len(tenor.load(tmp_path / "model").scorer.seen_rows) + 20
    )


def test_stars_need_a_range_and_scores_come_back_on_it(cli, tmp_path, tiny_encoder):
    (tmp_path / "m.csv").write_text("text,label\n" + "good,5\nbad,1\n" * 30)
    train = ("train", "m.csv", "--text-encoder", tiny_encoder, "--out", "model")
    status, _, notices = cli(*train)
    assert status == 2
    assert "--label-range 1 5" in notices
    assert cli(*train, "--label-range", 1, 5)[0] == 0
    assert tenor.load(tmp_path / "model").predict(text=["good", "bad"])["score"].round().to_list() == [5, 1]
    result = json.loads(cli("evaluate", "m.csv", "--model", "model", "--label-range", 1, 5, "--json")[1])
    assert result["samples"] == 9, "a file without splits is not scored on the rows that were trained on"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict", "Name a file to score"),
        ("predict nowhere.csv", "no file or folder nowhere.csv"),
        ("predict nowhere.mp4", "No such file"),
        ("predict store --model nowhere", "no model file at nowhere"),
        ("predict store --model model --out scores.doc", "End its name in"),
        ("predict store --model model --without sound", "--without names 'sound'"),
        ("predict store --model model --device abacus", "device 'abacus' isn't available"),
        ("predict store", "Pass the raw input, or ignore them with --without text"),
        ("predict --text good --model model", "This model can't read raw input"),
        ("train store --out new --method svm", "no method 'svm'"),
        ("train store --out new --set depth=2", "experts has no setting 'depth'"),
        ("train store --out new --epochs 0", "epochs=0 won't do"),
        ("train store --out new --task ranking", "--task is regression or classification"),
        ("train store --out new --method mult --set heads=7", "must be a multiple of heads"),
        ("train store --out model", "model exists already. Pass --force"),
        ("train store --out ./store --force", "is an input of this command"),
        ("train model --out new", "is a model, but a store is needed"),
        ("adapt store --model model --out model --force", "is an input of this command"),
        (
            "adapt store --model model --out new --split holdout",
            "No sample is in the split 'holdout'. Found: test, train",
        ),
        ("adapt store --model model --out new --labels nowhere.csv", "nowhere.csv"),
        ("extract store --out new --feature audio", "--feature takes NAME=VALUE"),
        ("extract store --out .", "is a folder"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(cli, tmp_path, arguments, message):
    make_store().save(tmp_path / "store")
    small_model("experts").save(tmp_path / "model")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, notices = cli(*arguments.split())
    assert status == 2
    assert message in notices
    assert len(notices.splitlines()) == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_force_never_replaces_what_an_input_refers_to(cli, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/label.csv").write_text("text,video\nfine,a.mp4\n")
    (tmp_path / "set/a.mp4").write_text("precious")
    for output in ("set/label.csv", "set/a.mp4"):
        assert "is an input of this command" in cli("extract", "set", "--out", output, "--force")[2]


def test_users_text_stays_text(cli, tmp_path):
    texts = [
        "=1+1",
        "@SUM(A1)",
        "-2+3+cmd|' /C calc'!A0",
        "<script>alert(1)</script>",
        "\x1b[2Jgone",
        "http://example.com",
    ]
    pl.DataFrame({"id": ["-3g5yACwYnA", *texts[1:]], "text": texts, "=score": "-0.5"}).write_csv(tmp_path / "m.csv")
    assert "\x1b" not in cli("predict", "m.csv", "--report", "page.html")[1]
    page = (tmp_path / "page.html").read_text()
    assert "<script>alert" not in page
    assert "alert(1)" in page
    assert "src=" not in page
    for name in ("out.csv", "out.xlsx", "out.jsonl"):
        assert cli("predict", "m.csv", "--out", name)[0] == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:3]] + texts[3:]
    assert (rows[0]["id"], rows[0]["'=score"]) == ("-3g5yACwYnA", "-0.5")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active for cell in row]
    assert "=1+1" in [cell.value for cell in cells]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)
    assert pl.read_ndjson(tmp_path / "out.jsonl")["text"].to_list() == texts


def test_an_unreadable_file_is_an_error_on_its_own_row(cli, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video" * 100)
    (tmp_path / "m.csv").write_text(f"id,video,audio\na,broken.mp4,\nb,,{ROOT / 'examples/spoken.mp3'}\nc,gone.mp4,\n")
    status, _, notices = cli("predict", "m.csv", "--out", "out.jsonl")
    table = pl.read_ndjson(tmp_path / "out.jsonl")
    assert status == 1
    assert "2 of 3 rows could not be read" in notices
    assert table["label"].to_list() == [None, "positive", None]
    assert "broken.mp4: it is damaged" in table["error"][0]
