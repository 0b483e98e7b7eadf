"""Tables through the command and back, and outputs that can't be written."""

import csv
import datetime
import io
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from word_model import word_model

from tenor.data.readers.table import BATCH_ROWS
from tenor.extractors.pipeline import Extraction
from tenor.reports.tables import SUFFIXES, write_batches, write_table
from tenor.system.errors import PretrainedUnavailable, TenorError


@pytest.fixture
def predict(cli, tiny_encoder, tmp_path):
    word_model(tiny_encoder).save(tmp_path / "model")
    return lambda *arguments: cli("predict", *arguments, "--model", "model")


def csv_rows(path, **dialect):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


NAMES = st.sampled_from(["ID", "Label", "Split", "group", "Start", "end", "frame", "2024", "Größe", "a, b", "Note "])
CELLS = st.sampled_from(["text", "audio, video", "dev", "09:30", "007", "-120", "1,5", "NA"]) | st.text(
    st.sampled_from(' ab1é中😀,;|\t"\n\\=@+-')
)


@given(st.dictionaries(NAMES, st.lists(CELLS, min_size=3, max_size=3), max_size=5), st.sampled_from(",;\t"), st.data())
def test_whatever_the_other_columns_hold_the_scores_are_the_same_and_the_cells_come_back(
    tiny_encoder, tmp_path_factory, others, separator, data
):
    model, folder = word_model(tiny_encoder), tmp_path_factory.mktemp("sheet")
    columns = dict(data.draw(st.permutations([*others.items(), ("Comment", ["good", " bad ", "good, bad"])])))
    with (folder / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([list(columns), *zip(*columns.values(), strict=True)])
    table = model.predict(folder / "in.csv", columns={"text": "Comment"})
    assert table["score"].equals(model.predict(columns["Comment"])["score"])
    assert table[:, table.columns.index("error") + 1 :].to_dict(as_series=False) == columns
    write_table(table, folder / "out.csv", separator)
    written = [row[-len(columns) :] for row in csv_rows(folder / "out.csv", delimiter=separator)]
    assert written[0] == list(columns)
    assert [[cell.removeprefix("'") for cell in row] for row in written[1:]] == [
        list(row) for row in zip(*columns.values(), strict=True)
    ]


def test_in_a_spreadsheet_numbers_stay_numbers_and_text_stays_text(tmp_path):
    cells = ["-120", "12.50", "007", "-1 200,50", "+49 170 1234567", "1234567890123456789", "=1+1", "@eve", "- slow"]
    frame = pl.DataFrame({"cell": cells, "day": datetime.date(2024, 3, 1)})
    for name in ("out.csv", "out.xlsx"):
        write_table(frame, tmp_path / name)
    assert [row[0] for row in csv_rows(tmp_path / "out.csv")[1:]] == [*cells[:6], "'=1+1", "'@eve", "'- slow"]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet["A"][1:]] == [-120, 12.5, *cells[2:]]
    assert (sheet["A3"].number_format, sheet["B2"].value) == ("0.00", datetime.datetime(2024, 3, 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_batches_with_other_columns_make_one_file(tmp_path, suffix):
    batches = [
        pl.DataFrame({"id": ["a"], "score": [1.5], "raw": [b"\xff"], "tags": [["x"]]}),
        pl.DataFrame({"id": ["b"], "start": [2], "score": [None], "tags": ["none"]}),
    ]
    write_batches(batches, path := tmp_path / f"out{suffix}")
    read = {".jsonl": pl.read_ndjson, ".parquet": pl.read_parquet, ".xlsx": pl.read_excel}.get(suffix)
    table = read(path) if read else pl.read_csv(path, separator="\t" if suffix == ".tsv" else ",")
    assert table.columns == ["id", "start", "score", "raw", "tags"]
    assert table.drop("raw").rows() == [("a", None, 1.5, '["x"]'), ("b", 2, None, "none")]


@contextmanager
def files_up_to(size):
    """Writes then fail partway, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("write", [write_table, lambda frame, path: write_batches([frame], path)])
def test_a_full_disk_gives_one_message_and_leaves_no_text(tmp_path, monkeypatch, suffix, rows, write):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (out := tmp_path / f"out{suffix}").write_text("precious")
    frame = pl.DataFrame({"text": [f"private {hash((n, n))}{hash((n, 1))}" for n in range(rows)]})
    with pytest.raises(TenorError, match=f"Could not write .*out{suffix}: File too large"), files_up_to(1024):
        write(frame, out)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {out.name: "precious"}


@pytest.mark.parametrize("command", ["predict --text good", "extract m.csv", "train m.csv", "adapt m.csv", "export"])
def test_an_output_that_cannot_be_written_is_found_before_the_work(cli, tmp_path, command):
    (tmp_path / "file").touch()
    status, _, notices = cli(*command.split(), "--out", "file/new/out.csv")
    assert status == 2
    assert "Could not write file/new/out.csv" in notices


def test_a_reader_that_has_seen_enough_is_no_error(predict, tmp_path, monkeypatch):
    (tmp_path / "m.txt").write_text("good\n" * 3)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert predict("m.txt", "--report", "page.html") == (0, "", "")
    assert (tmp_path / "page.html").exists()
    result = subprocess.run(
        f"set -o pipefail; {sys.executable} -m tenor inspect | true", shell=True, executable="bash", capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_mistake_far_into_the_input_leaves_no_output(predict, tmp_path):
    (tmp_path / "m.csv").write_text("id,text\n" + "1,good\n" * (BATCH_ROWS + 5) + "2,one,too many\n")
    assert predict("m.csv", "--out", "out.csv")[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.csv", "model"]


def test_a_pipe_without_the_cache_leaves_nothing_on_disk(fresh_cache, predict, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"good\nbad\n")))
    (fresh_cache / "features.sqlite").unlink(missing_ok=True)
    status, printed, _ = predict("-", "--no-cache")
    assert (status, [line.split()[2] for line in printed.splitlines()]) == (0, ["label", "positive", "negative"])
    assert [*fresh_cache.glob("features.sqlite*"), *fresh_cache.glob("scratch/*")] == []


def test_a_missing_model_is_status_2_only_if_nothing_at_all_was_scored(predict, tmp_path, monkeypatch):
    run = Extraction.run

    def without_whisper(self, store, recipe):
        if "audio" in store.samples.columns:
            raise PretrainedUnavailable("Whisper is not here.")
        return run(self, store, recipe)

    monkeypatch.setattr(Extraction, "run", without_whisper)
    (tmp_path / "m.csv").write_text("audio\na.wav\n")
    for inputs in (["a.wav"], ["a.wav", "m.csv"]):
        status, _, notices = predict(*inputs, "--out", "out.csv")
        assert (status, (tmp_path / "out.csv").exists()) == (2, False)
        assert "Whisper is not here" in notices
    assert predict("m.csv", "--text", "good", "--text", "bad", "--out", "out.csv")[0] == 1
    assert pl.read_csv(tmp_path / "out.csv")["label"].to_list() == [None, "positive", "negative"]


def test_ids_that_look_like_formulas_survive_from_suggestions_to_labels(predict, cli, tmp_path):
    rows = {"id": [f"@user {n}" for n in range(20)], "text": [f"{w} y{n}" for n in range(10) for w in ("good", "bad")]}
    pl.DataFrame(rows | {"label": "a topic"}).write_csv(tmp_path / "m.csv")
    assert cli("adapt", "m.csv", "--model", "model", "--suggest", 20, "--out", "ask.csv")[0] == 0
    labels = pl.when(pl.col("text").str.contains("good")).then(2).otherwise(-2)
    pl.read_csv(tmp_path / "ask.csv").with_columns(label=labels).write_csv(tmp_path / "labels.csv")
    status, report, notices = cli("adapt", "m.csv", "--model", "model", "--labels", "labels.csv", "--out", "new")
    assert status == 0, notices
    assert "20 labels" in report
