import runpy

import numpy as np
import polars as pl
import pytest
from conftest import ROOT

import tenor
from tenor.api.corpora import choose_rows, gist, on_common_scale, read_recipe
from tenor.nn.supervision import WEIGHT


def write(folder, recipe, **corpora):
    for name, rows in corpora.items():
        pl.DataFrame(rows, ["text", "label", "split"], orient="row").write_csv(folder / f"{name}.csv")
    (folder / "recipe.toml").write_text(recipe)
    return folder / "recipe.toml"


def reviews(prefix, labels, count=90):
    splits = np.resize(["train"] * 4 + ["valid", "train", "test"], count)
    words = [f"{'good' if row % 2 else 'bad'} {prefix}{row}" for row in range(count)]
    return [(words[row], labels[row % 2], str(splits[row])) for row in range(count)]


def test_texts_that_differ_only_in_trifles_have_one_gist():
    assert gist("Thanks, @ann!! https://example.org/a") == gist('"thanks" @bob') != gist("thanks 👎")


def test_a_text_in_any_test_split_is_never_learned_from_and_weights_ignore_test_rows(tmp_path):
    first = [("Great!", "positive", "train"), ("fine", "neutral", "train"), ("Bad", "negative", "train")]
    first += [("poor", "negative", "train"), ("so so", "neutral", "valid"), ("Awful.", "negative", "train")]
    first += [(f"nice {row}", "positive", "test") for row in range(9)]
    second = [("GREAT", 3, "test"), ("So-so", 0, "train"), ("poor!", -2, "train"), ("new", -1, "valid")]
    text = 'avoid = ["other.csv"]\n[corpora]\na = { input = "a.csv", balance = 1 }\nb = { input = "b.csv" }'
    recipe = read_recipe(write(tmp_path, text, a=first, b=second, other=[("awful", -1, "train")]))
    reads = choose_rows(recipe, lambda name: tmp_path / name)
    assert (reads["a"].store.texts, reads["b"].store.texts) == (["fine", "Bad", "poor", "so so"], ["new"])
    joined = on_common_scale("a", recipe.corpora["a"], reads["a"].store)
    assert joined.labels.tolist() == [0, -2, -2, 0]
    assert (joined.samples[WEIGHT] / joined.samples[WEIGHT][1]).to_list() == pytest.approx([2, 1, 1, 2])


def test_corpora_on_their_own_scales_train_one_model_which_can_teach_another(cli, tiny_encoder, tmp_path):
    recipe = f"""
        tune_text = "{tiny_encoder}"
        settings = {{ "tune.layers" = 1, "tune.epochs" = 3 }}
        [corpora]
        words = {{ input = "words.csv", visits = 2 }}
        stars = {{ input = "stars.csv", label_range = [1, 5] }}
    """
    (data := tmp_path / "data").mkdir()
    write(data, "", words=reviews("w", ("negative", "positive")), stars=reviews("s", (1, 5)))
    write(tmp_path, recipe)
    status, _, notices = cli("train", "recipe.toml", "--data", data, "--out", "teacher")
    assert status == 0, notices
    student = tenor.train(
        write(tmp_path, f'teacher = "teacher"\n{recipe}'), data=data, settings={"tune.kept_layers": 1}
    )
    for model in (tenor.load(tmp_path / "teacher"), student):
        assert model.predict(text=["good x", "bad x"])["label"].to_list() == ["positive", "negative"]
        assert model.describe()["history"][0]["corpora"] == {"words": 78, "stars": 78}


@pytest.mark.parametrize(
    ("recipe", "message"),
    [("[corpora", "can't be read as TOML"), ("epochs = 3", "corpora"), ('corpora.a = { input = "no.csv" }', "no.csv")],
)
def test_a_bad_recipe_is_refused(recipe, message, tmp_path):
    with pytest.raises(tenor.TenorError, match=message):
        tenor.train(write(tmp_path, recipe))


def test_the_phrases_are_those_that_their_script_writes():
    written = runpy.run_path(str(ROOT / "recipes/write_phrases.py"))["phrases"]()
    assert written.equals(pl.read_csv(ROOT / "recipes/phrases.csv"))


def test_a_first_pass_is_trained_first_and_rows_of_unknown_splits_are_mentioned(cli, tiny_encoder, tmp_path):
    corpora = '[corpora]\nwords = { input = "words.csv", visits = 0.5 }'
    first = f'tune_text = "{tiny_encoder}"\nsettings = {{ "tune.layers" = 1, "tune.rank" = 3 }}\n{corpora}'
    (tmp_path / "first.toml").write_text(first)
    words = [*reviews("w", ("negative", "positive")), ("good day", "positive", "holdout")]
    status, _, notices = cli(
        "train", write(tmp_path, f'tune_text = "first.toml"\n{corpora}', words=words), "--out", "m"
    )
    assert status == 0 and "holdout" in notices, notices
    assert len(tenor.load(tmp_path / "m").scorer.text_updates["1.expand.down"]) == 3
    with pytest.raises(tenor.TenorError, match="can't be a recipe"):
        tenor.train(write(tmp_path, f'tune_text = "recipe.toml"\n{corpora}'))
