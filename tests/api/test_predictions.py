"""What goes into `predict` from Python, and what comes back."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import wavfile
from word_model import TRAINING_ROWS, word_model

import tenor
from tenor.api.inputs import Input, keyword_input
from tenor.api.sentences import sentences_of
from tenor.data.readers.table import BATCH_ROWS
from tenor.extractors.text.sentences import split_sentences
from tenor.system.errors import TenorError


@pytest.fixture
def model(tiny_encoder):
    return word_model(tiny_encoder)


class Dataset:
    """The part of Hugging Face's that is used."""

    num_rows = 3

    def with_format(self, name):
        return {"arrow": pa.table({"text": ["good", None, "bad"]})}[name]


def test_every_way_to_hold_texts_gives_the_same_scores_and_a_blank_is_missing(model):
    texts = ["good", None, "bad"]
    expected = model.predict(text=texts)
    assert expected["score"].sign().to_list() == [1, None, -1]
    columns = [texts, np.array(texts), pl.Series(texts), pa.array(texts), ["good", float("nan"), "bad"]]
    columns += [pd.Series(texts, index=[5, 3, 4], dtype=kind) for kind in (None, object, "string", "category")]
    for column in columns:
        assert model.predict(text=column).equals(expected), type(column)
        assert model.predict(column).equals(expected), type(column)
    frame = pl.DataFrame({"text": texts})
    for table in (frame, frame.lazy(), frame.to_pandas(), frame.to_arrow(), iter(frame.to_dicts()), Dataset()):
        assert model.predict(table).equals(expected), type(table)
    assert expected.to_pandas()["text"][0] == "good"


def test_half_an_emoji_is_scored(model):
    for source in (["good \ud83d"], pd.DataFrame({"text": ["good \ud83d"]}, dtype=object)):
        assert model.predict(source).select("text", "label").row(0) == ("good \ufffd", "positive")


@pytest.mark.parametrize("source", [[], 5, [1, 2], {"text": ["a"], "x": [1, 2]}, np.zeros((2, 2)), b"bytes"], ids=str)
def test_what_is_no_input_gets_a_message(model, source):
    with pytest.raises(TenorError):
        model.predict(source)


def media_files(**keywords):
    ((name, _),) = keywords.items()
    return Input.read(keyword_input(keywords), {}).store.samples[name].to_list()


def test_samples_with_their_rate_are_one_sound():
    wave = np.sin(np.arange(800) / 5).astype(np.float32)
    for given_as in ((wave, 8000), {"array": wave, "sampling_rate": 8000}, (np.stack([wave, wave]), 8000.0)):
        (file,) = media_files(audio=given_as)
        rate, samples = wavfile.read(file)
        assert rate == 8000
        np.testing.assert_array_equal(samples.reshape(800, -1)[:, 0], wave)
    assert media_files(audio=[(wave, 8000), None, "a.wav"])[1] is None
    with pytest.raises(TenorError, match="rate"):
        media_files(audio=wave)


def test_pictures_as_objects_arrays_bytes_and_in_parquet(tmp_path):
    picture, file = Image.new("RGB", (4, 3), "red"), io.BytesIO()
    picture.save(file, "PNG")
    files = media_files(image=[picture, np.asarray(picture), file.getvalue()]) + media_files(image=picture)
    for cell in (file.getvalue(), {"bytes": file.getvalue(), "path": "gone.png"}):
        pl.DataFrame({"png": [cell], "label": [-1]}).write_parquet(tmp_path / "m.parquet")
        read = Input.read(tmp_path / "m.parquet", {"columns": {"image": "png"}})
        files += read.store.samples["image"].to_list()
    assert [Image.open(path).getpixel((3, 2)) for path in files] == [(255, 0, 0)] * 6


def test_sound_as_bytes_scores_as_its_file_and_leaves_nothing_behind(data, fresh_cache):
    model, path = tenor.load(), ROOT / "examples/spoken.mp3"
    table = model.predict(audio=[path, path.read_bytes(), b"noise"], cache=False)
    assert table["score"][0] == table["score"][1] > 0
    assert table["error"][2].startswith("Could not read the audio of row 3")
    assert [*fresh_cache.glob("features.sqlite*"), *fresh_cache.glob("scratch/*")] == []


def test_columns_that_predict_does_not_use_are_never_parsed(model):
    own = {"label": ["billing"], "split": ["dev"], "start": ["09:30"], "end": ["noon"], "group": [[1]], "Label": [2]}
    table = model.predict({"Said": ["good"], **own, "image": ["yes"]}, columns={"text": "Said"}, without=["image"])
    assert table[:, table.columns.index("error") :].to_dicts() == [
        {"error": None, "Said": "good", "input_label": "billing", "split": "dev", "start": "09:30", "end": "noon"}
        | {"group": [1], "Label": 2, "image": "yes"}
    ]


NAMES = st.sampled_from(
    ["ID", "Label", "split", "group", "start", "End", "speaker", "mode", "2024", " x ", "^.*$", "*"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**62), 2**62)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=3,
)


@given(st.dictionaries(NAMES, st.lists(VALUES, min_size=2, max_size=2), max_size=5))
def test_whatever_json_holds_besides_the_scores_are_the_same_and_it_comes_back(tiny_encoder, tmp_path_factory, others):
    model, path = word_model(tiny_encoder), tmp_path_factory.mktemp("rows") / "m.jsonl"
    columns = {**others, "text": [" good\r\n", "bad"]}
    path.write_text("\n".join(json.dumps({name: cells[row] for name, cells in columns.items()}) for row in (0, 1)))
    table = model.predict(path)
    assert table["score"].equals(model.predict(["good", "bad"])["score"])
    assert table.columns[-len(columns) :] == list(columns)
    for name, cells in columns.items():
        for back, cell in zip(table[name].to_list(), cells, strict=True):
            assert back == cell or json.loads(back) == cell, "a column of several types comes back as JSON text"


def test_batches_come_as_they_are_read_and_may_gain_columns(model, tmp_path):
    lines = '{"text": "good", "n": 1}\n' * BATCH_ROWS + '{"text": "bad", "n": "two", "late": true}\n'
    (tmp_path / "m.jsonl").write_text(lines)
    table = model.predict(tmp_path / "m.jsonl")
    assert table[-2:].select("id", "label", "n", "late").rows() == [
        (str(BATCH_ROWS), "positive", "1", None),
        (str(BATCH_ROWS + 1), "negative", "two", True),
    ]
    (tmp_path / "m.jsonl").write_text(lines + "{broken")
    batches = model.predict_batches(tmp_path / "m.jsonl")
    assert len(next(batches)) == BATCH_ROWS
    with pytest.raises(TenorError, match=f"row {BATCH_ROWS + 2}"):
        next(batches)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid $3.50.", "Awful! 😡", "Never again"],
        ["菜很好吃。", "服务太差了！"],
        ["यह अच्छा है।", "वह बुरा है।"],
        ["هل هذا جيد؟", "لا."],
        ["Еда вкусная.", "Сервис ужасный."],
    ],
)
def test_sentences_in_any_script(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_only_the_authors_own_sentences_get_rows():
    comment = "> It is broken. Fix it.\n\nThanks @ana. It works.\n```\nError. Abort.\n```"
    assert sentences_of(comment) == ["Thanks @ana.", "It works."]


def test_a_row_per_sentence_under_its_texts_id(model):
    table = model.predict(
        {"id": ["a", "b", "c"], "Said": ["Good. Bad!", None, "bad"]}, columns={"text": "Said"}, sentences=True
    )
    assert table.select("id", "text", "Said").rows() == [
        ("a", "Good.", "Good. Bad!"),
        ("a", "Bad!", "Good. Bad!"),
        ("b", None, None),
        ("c", "bad", "bad"),
    ]
    assert table["score"].equals(model.predict(table["text"])["score"])


def test_a_stores_sentences_score_as_the_raw_texts_do(model):
    texts = ["bad", "Good. Bad!", "good"]
    by_store, by_text = (model.predict(source, sentences=True) for source in (tenor.extract(texts, model=model), texts))
    assert by_store["text"].to_list() == ["bad", "Good.", "Bad!", "good"]
    assert by_store["score"].to_list() == pytest.approx(by_text["score"].to_list(), abs=1e-3)


def test_training_rows_are_left_out_however_the_table_was_changed(model, tmp_path):
    rows = pl.DataFrame(TRAINING_ROWS)
    held_out = tenor.evaluate(model, rows).samples
    assert held_out == 9
    assert tenor.evaluate(model, rows, split="all").samples == held_out
    assert tenor.evaluate(model, rows.reverse()).samples == held_out
    assert tenor.evaluate(model, rows[1:]).samples in (held_out, held_out - 1)
    assert tenor.evaluate(model, tenor.extract(rows.reverse(), model=model)).samples == held_out
    assert tenor.evaluate(model, rows.with_columns(pl.col("text") + " too")).samples == len(rows)
    assert tenor.evaluate(model, rows, split="train").samples == 42
    released = tenor.Model(replace(model.scorer, seen_rows=np.zeros(0, np.int64)))
    assert tenor.evaluate(released, rows).samples == held_out


def test_rows_whose_labels_refined_a_model_are_left_out(model):
    rows = pl.DataFrame(
        {"text": [f"{word} x{n}" for n in range(15) for word in ("good", "bad")], "label": [2, -2] * 15}
    )
    refined, _ = tenor.adapt(model, rows, labels={str(n + 1): rows["label"][n] for n in range(20)})
    assert tenor.evaluate(refined, rows.reverse()).samples == 10
    assert tenor.evaluate(refined, TRAINING_ROWS, split="all").samples == 9
    with pytest.raises(TenorError, match="learned from all 20"):
        tenor.evaluate(refined, rows[:20])
