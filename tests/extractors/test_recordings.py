"""Recordings and pictures from end to end, on the project's own inputs."""

import shutil

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from media_files import dialogue, said, write_sound, write_video
from polars.testing import assert_frame_equal
from synthetic import CPU

import tenor
from tenor.data.fingerprint import digest
from tenor.data.store import Store, concatenate
from tenor.extractors import decoding, pretrained, recipes
from tenor.extractors.cache import open_cache
from tenor.extractors.pipeline import Extraction
from tenor.system.errors import PretrainedUnavailable

FACE = decoding.picture(str(ROOT / "examples/face.jpg"))
VOICE = {"audio": recipes.DEFAULT["audio"]}


@pytest.fixture(scope="module")
def model():
    return tenor.load()


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    channels, _ = dialogue("wonderful", "awful", "happy", "disappointed")
    return str(write_sound(tmp_path_factory.mktemp("call") / "call.wav", channels, layout="stereo"))


def manifest(**columns):
    return Store(pl.DataFrame(columns).with_row_index("id").cast({"id": pl.String}), {}, {})


def test_a_call_is_scored_turn_by_turn(model, call):
    table = model.predict(call)
    assert table.select("speaker", "label").rows() == [("channel 1", "positive"), ("channel 2", "negative")] * 2
    assert "disappointed" in table["text"][3]
    assert not [name for name in table.columns if name.startswith("tenor_")]


def test_praise_and_complaint_in_successive_sentences_are_separate_rows(model, tmp_path):
    talk = np.concatenate([said("wonderful"), said("awful"), np.zeros(30 * 16_000), said("disappointed")])
    table = model.predict(write_sound(tmp_path / "talk.wav", talk))
    assert table["label"].to_list() == ["positive", "negative", "negative"], table["text"].to_list()
    expected = [[0, 2], [2, 3.5], [33.4, 35.5]]
    np.testing.assert_allclose(table.select("start", "end"), expected, atol=0.35)
    assert "speaker" not in table.columns


def test_a_short_clip_and_a_row_with_a_text_or_label_stay_whole(call):
    long = str(ROOT / "examples/review.mp3")
    rows = manifest(
        audio=[str(ROOT / "examples/spoken.mp3"), call, long], text=[None, "a", None], label=[None, None, 1]
    )
    assert_frame_equal(Extraction(CPU).cut(rows).samples, rows.samples)


def test_slices_of_the_cut_rows_give_the_whole_runs_result(call, tiny_encoder):
    rows, how = manifest(audio=[call, "nowhere.wav", str(ROOT / "examples/spoken.mp3")]), Extraction(CPU)
    recipe = {"text": recipes.named_encoder(tiny_encoder), **VOICE}
    whole, cut = how.run(rows, recipe), how.cut(rows)
    sliced = concatenate(how.run(cut.select(np.array([row])), recipe) for row in range(len(cut)))
    assert whole.ids == ["0"] * 4 + ["1", "2"]
    assert_frame_equal(sliced.samples, whole.samples, check_column_order=False)
    assert sliced.checksum() == whole.checksum()


def test_given_turns_get_their_own_speakers_voice(tmp_path):
    first, second = np.pad(said("crashed"), (0, 48_000)), np.pad(said("clean"), (60_000, 48_000))[:132_000]
    both = str(write_sound(tmp_path / "both.wav", [first[:132_000], second], layout="stereo"))
    alone = [str(write_sound(tmp_path / f"{n}.wav", samples)) for n, samples in enumerate((first, second))]
    turns = {"text": ["a", "b"], "start": [0.0, 3.7], "end": [5.2, 8.0]}
    expected = Extraction(CPU).run(manifest(audio=alone, **turns), VOICE).features["audio"]
    for names, found in ((["Ann", "Bo"], ["Ann", "Bo"]), ([None, None], ["channel 1", "channel 2"])):
        store = Extraction(CPU).run(manifest(audio=[both] * 2, speaker=names, **turns), VOICE)
        assert store.samples["speaker"].to_list() == found
        np.testing.assert_allclose(store.features["audio"].values, expected.values, atol=1e-3)


def test_a_video_is_scored_from_words_voice_and_face(model, tmp_path):
    path = write_video(tmp_path / "v.mkv", [FACE] * 4, np.arange(4) / 2, tracks=[{0: said("wonderful")}])
    assert model.predict(path).select("label", "modalities").rows() == [("positive", "text+audio+vision")]


def test_a_picture_is_scored_from_its_face_and_as_a_whole(model):
    table = model.predict([ROOT / "examples/face.jpg", ROOT / "examples/face.heic"])
    assert table["modalities"].to_list() == ["vision+image"] * 2
    assert table["score"][0] == pytest.approx(table["score"][1], abs=0.3)


def test_a_turn_has_no_face_where_several_are_in_view(tmp_path):
    one, two = (str(write_video(tmp_path / f"{n}.mp4", [np.hstack([FACE] * n)] * 2, [0, 0.5])) for n in (1, 2))
    rows = manifest(video=[one, two, two, two], speaker=["Ann", "Ann", None, None], end=[None, None, 0.9, None])
    faces = Extraction(CPU).run(rows, {"vision": recipes.DEFAULT["vision"]}).features["vision"]
    assert faces.present.tolist() == [True, False, False, True]


def test_identical_broken_files_are_each_named(model, tmp_path):
    (tmp_path / "a.mp3").write_bytes(b"broken" * 100)
    shutil.copy(tmp_path / "a.mp3", tmp_path / "b.mp3")
    first, second = model.predict([tmp_path / "a.mp3", tmp_path / "b.mp3"])["error"]
    assert "a.mp3" in first
    assert "b.mp3" in second


def test_what_release_0_1_0_cached_from_a_file_is_not_served(fresh_cache):
    path = str(ROOT / "examples/spoken.mp3")
    old_key = digest(VOICE["audio"].key, (decoding.Clip(path).identity()[1], 0.0, None, None, False))
    with open_cache() as cache:
        cache.put({old_key: np.zeros((1, 512), np.float32)})
    assert Extraction(CPU).run(manifest(audio=[path]), VOICE).features["audio"].values.any()


def test_nothing_to_score_for_want_of_a_model_is_an_error(tiny_encoder, monkeypatch):
    def unavailable(fingerprint):
        raise PretrainedUnavailable(f"No {fingerprint.name}.")

    recipe = {"text": recipes.named_encoder(tiny_encoder), **VOICE}
    how, review = Extraction(CPU, carry_on=True, cached=False), str(ROOT / "examples/review.mp3")
    found = pretrained.model_folder
    monkeypatch.setattr(pretrained, "model_folder", lambda f: (found if f.extractor == "text" else unavailable)(f))
    monkeypatch.setattr(recipes, "_LOADED", {})
    with pytest.raises(PretrainedUnavailable, match=r"^No openai/whisper-base\.$"):
        how.run(manifest(audio=[review]), recipe)
    assert list(how.run(manifest(audio=[review], text=["good"]), recipe).features) == ["text"]
