"""Raw clips, recordings and posts through the model that ships in the package."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from media_files import music, write_sound

import tenor
from tenor.api.corpora import read_recipe
from tenor.extractors import pretrained, recipes
from tenor.system.files import BUNDLED_MODELS


@pytest.fixture(scope="module")
def model():
    return tenor.load()


@pytest.fixture(scope="module")
def clips(data, model):
    return model.predict(sorted((data / "clips").glob("*.[mfa]*")))


def row(table, name):
    return table.filter(pl.col("id").str.contains(f"{name}.", literal=True)).row(0, named=True)


def test_together_they_are_small():
    assert sum(path.stat().st_size for path in BUNDLED_MODELS.values()) < 25e6


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_each_is_made_from_its_recipe_and_scores_speech(name):
    model, recipe = tenor.load(name), read_recipe(ROOT / f"recipes/{name}.toml")
    assert list(model.describe()["history"][0]["corpora"]) == list(recipe.corpora)
    assert model.modalities == (["text"] if name == "open" else ["text", "audio", "vision", "image"])
    assert model.predict(audio=ROOT / "examples/spoken.mp3")["label"].to_list() == ["positive"]


def test_the_open_model_learned_only_from_open_corpora():
    allowed = "goemotions dynasent cebab vader_tweets afrisenti wisesight arsarcasm xed github senti4sd"
    for recipe in map(read_recipe, (ROOT / "recipes/open.toml", ROOT / "recipes/first_pass/open.toml")):
        assert {Path(corpus.input).stem for corpus in recipe.corpora.values()} <= set(allowed.split())
        assert recipe.teacher is None


def test_scores_are_graded(model):
    texts = ["The worst junk I have ever paid for!", "It's a little slow.", "It's on the table.", "It's good."]
    scores = model.predict(text=[*texts, "The best thing I ever bought!"])["score"]
    assert scores.diff().min() > 0.4, scores


def test_confidence_is_lower_where_the_words_are_unclear(model):
    clear, unclear = model.predict(text=["I absolutely love it.", "Well, that was something."])["confidence"]
    assert clear > 0.9 > 0.75 > unclear


def test_an_angry_or_sad_voice_is_not_positive_and_a_calm_one_is_neutral(clips):
    assert "positive" not in [row(clips, f"cremad_{mood}")["label"] for mood in ("angry", "sad")]
    assert row(clips, "cremad_neutral")["label"] == "neutral"
    talk = clips.filter(pl.col("id").str.contains("mosei_talk|mosei_lecture"))["audio_score"]
    assert (talk.abs() < 0.5).mean() > 0.75, talk


def test_posts_in_six_languages(model):
    table = model.predict(ROOT / "examples/posts.csv")
    right = table.group_by("input_label").agg((pl.col("label") == pl.col("input_label")).mean())
    assert right["label"].min() >= 0.85
    assert (table["score"].is_between(table["low"], table["high"]) & (table["low"] < table["high"])).all()


def test_hard_phrases(model):
    table = model.predict(ROOT / "benchmarks/hard_phrases.csv")
    right = table.group_by("kind").agg((pl.col("label") == pl.col("input_label")).mean())
    assert right["label"].min() >= 0.75 and (table["label"] == table["input_label"]).mean() >= 0.9, right
    assert model.predict(text=["1/10", "Sorry for the delay"])["label"].to_list() == ["negative", "neutral"]
    assert model.predict(text=["kill the process", "fatal error fixed"])["label"].to_list() == ["neutral", "positive"]


def test_a_voice_does_not_sound_angrier_for_talking_longer(model, data):
    starts = np.array([0, 0, 3, 6, 9])
    spans = {"audio": [str(data / "clips/mosei_talk.mp4")] * 5, "start": starts, "end": [12, *(starts[1:] + 3)]}
    whole, *parts = model.predict(spans, without=["text"])["audio_score"]
    assert whole == pytest.approx(np.mean(parts), abs=0.4)


def test_scoring_a_video_imports_none_of_the_slow_libraries():
    slow = "{'sympy', 'transformers', 'librosa', 'onnx'}"
    code = f"import sys, tenor; tenor.load().predict(sys.argv[1], cache=False); print(*{slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, ROOT / "examples/praise.mp4"], text=True) == "\n"


def test_capitals_score_like_normal_text(model):
    shouted, normal = model.predict(text=["AND I REALLY DIDN'T LIKE IT", "And I really didn't like it"])["score"]
    assert shouted == normal < -1


def test_every_clip_scores_with_the_right_modalities(clips):
    expected = {"voice.mp3": "text+audio", "silent_5": "", "silent": "vision", "": "text+audio+vision"}
    assert clips["id"].n_unique() == 19
    assert clips["error"].null_count() == len(clips)
    for id_, modalities, score in clips.select("id", "modalities", "score").iter_rows():
        assert modalities == next(value for key, value in expected.items() if key in id_.rpartition("/")[2]), id_
        assert (score is None) == (not modalities)


def test_the_mosi_clip_is_positive_from_the_video_alone(clips):
    assert row(clips, "mosi_positive")["label"] == "positive"
    assert "favorite actors" in row(clips, "mosi_positive")["text"]


def test_with_the_same_words_given_the_sad_take_is_below_zero_and_the_happy_one_above(model, data):
    takes = [str(data / f"clips/cremad_{mood}.flv") for mood in ("sad", "happy")]
    sad, happy = model.predict({"video": takes, "text": ["Don't forget a jacket."] * 2})["score"]
    assert sad < 0 < happy


def weak_spot(column, other, cause):
    return pytest.param(column, other, marks=pytest.mark.xfail(reason=f"in the model card: {cause}", strict=True))


@pytest.mark.parametrize(
    ("column", "other"),
    [
        *(("score", other) for other in ("cremad_angry", "enterface_angry")),
        ("vision_score", "cremad_angry"),
        ("vision_score", "cremad_sad"),
        ("audio_score", "enterface_angry"),
        weak_spot("vision_score", "enterface_angry", "a broad smile can read as a grimace"),
        weak_spot("audio_score", "cremad_sad", "a voice alone can take joy for anger"),
    ],
)
def test_happy_ranks_above_angry_and_sad(clips, column, other):
    assert row(clips, other.partition("_")[0] + "_happy")[column] > row(clips, other)[column]


def test_a_long_recording_becomes_a_timeline(clips, cli, data, tmp_path):
    talk = clips.filter(pl.col("id").str.contains("mosei_talk"))
    assert len(talk) >= 4
    assert [0, *talk["end"]] == [*talk["start"], pytest.approx(58.68, abs=0.05)]
    assert cli("predict", data / "clips/mosei_talk.mp4", "--report", "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("<g data-row") == len(talk)
    assert "crucial" in page


def test_a_given_transcript_is_used_and_start_and_end_cut_the_clip(model, data):
    talk = str(data / "clips/mosei_lecture.mp4")
    table = model.predict({"video": [talk] * 2, "start": [0, 20], "end": [9, 24], "text": [None, "This is awful."]})
    assert "Sonoma State University" in table["text"][0]
    assert table["text_score"][1] < -1


def test_music_and_silence_invent_no_words(model, tmp_path):
    files = [write_sound(tmp_path / "music.wav", music()), write_sound(tmp_path / "silence.wav", np.zeros(32_000))]
    assert model.predict(files).select("score", "modalities", "error").rows() == [(None, "", None)] * 2


def test_a_post_with_a_picture(model, data):
    table = model.predict(
        pl.read_csv(data / "posts/mvsa.csv")[:4].with_columns(image=f"{data}/posts/" + pl.col("image"))
    )
    assert all(modalities.startswith("text") and modalities.endswith("image") for modalities in table["modalities"])
    assert table["image_score"].n_unique() == 4


def test_without_the_face_detector_predict_goes_on_and_extract_stops(cli, data, tmp_path, fresh_cache, monkeypatch):
    def unreachable(*_):
        raise OSError("no route")

    clip = data / "clips/cremad_happy.flv"
    with monkeypatch.context() as patch:
        patch.delenv("TENOR_MODELS")
        patch.setattr(pretrained._hub(), "hf_hub_download", unreachable)
        patch.setattr(recipes, "_LOADED", {})
        status, table, notices = cli("predict", clip, "--text", "Hello")
        assert status == 0
        assert " text+audio " in table
        assert "Left out vision" in notices
        assert "face_detection_yunet_2023mar.onnx" in notices
        assert "TENOR_MODELS" in notices
        assert (cli("extract", clip, "--out", "store")[0], (tmp_path / "store").exists()) == (2, False)
        (tmp_path / "face_detection_yunet_2023mar.onnx").write_bytes(b"something else")
        patch.setenv("TENOR_MODELS", str(tmp_path))
        assert "doesn't have the SHA-256" in cli("extract", clip, "--out", "store")[2]
    assert "text+audio+vision" in cli("predict", clip, "--text", "Hello")[1], "nothing degraded was cached"


def test_casps_recipe(data, tiny_encoder):
    clip, faces = data / "clips/mosi_positive.mp4", data / "formats/openface2_action_units.csv"
    manifest = {"id": [faces.stem], "text": ["good"], "video": [str(clip)]}
    store = tenor.extract(manifest, features="casp", text_encoder=tiny_encoder, feature={"vision": faces})
    assert store.widths == {"text": 16, "audio": 33, "vision": 35}
    assert store.features["audio"].lengths[0] == pytest.approx(2.44 * 22_050 / 512, abs=2)
