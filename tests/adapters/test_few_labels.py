import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from synthetic import make_store

import tenor
from tenor.adapters.from_classes import _added
from tenor.data.scaling import Scaling
from tenor.scoring.correction import Readout
from tenor.scoring.refinement import Lesson

FACTS = ["The parcel came on Thursday.", "I ordered the large one.", "The shop is next to the station."]


def error(model, store):
    return tenor.evaluate(model, store, split="all").metrics["mae"]


def test_what_labels_taught_stays_when_the_model_is_adapted_again_or_streams(tmp_path):
    store = make_store(400, seed=1)
    harsher = tenor.Store(
        store.samples.with_columns(label=(store.labels - 1).clip(-3)), store.features, store.fingerprints, (-3, 3)
    )
    source, rest = tenor.train(make_store(600)), harsher.select(np.arange(40, 400))
    tenor.adapt(source, harsher, labels=harsher.samples.select("id", "label").head(40))[0].save(tmp_path / "refined")
    refined = tenor.load(tmp_path / "refined")
    stream = tenor.Stream(refined)
    stream.update(harsher)
    assert error(refined, rest) < 0.7 * error(source, rest)
    for again in (tenor.adapt(refined, harsher)[0], stream.model):
        assert error(again, rest) == pytest.approx(error(refined, rest), abs=0.01)


def test_a_released_model_keeps_its_labels_too():
    released, posts = tenor.load(ROOT / "tests/scoring/released/tuned_refined.tenor"), ROOT / "examples/posts.csv"
    assert tenor.adapt(released, posts)[0].scorer.refinement.slope == pytest.approx(1.0263, abs=1e-4)


def test_word_labels_that_agree_with_the_model_dont_inflate_its_scores():
    store, source = make_store(400, seed=1), tenor.train(make_store(600))
    before = source.predict(store)
    after = tenor.adapt(source, store, labels=before.select("id", "label").head(64))[0].predict(store)
    assert (after["score"] - before["score"]).abs().mean() < 0.05


def test_labels_that_dont_help_are_not_used():
    store, source = make_store(400, seed=1), tenor.train(make_store(600))
    labels = source.predict(store).select("id", label="score").head(40)
    adapted, report = tenor.adapt(source, store, labels=labels)
    assert report.kept_source
    assert adapted.scorer.refinement is None


def test_stars_on_opinions_leave_plain_facts_neutral():
    posts = pl.read_csv(ROOT / "examples/posts.csv").filter(pl.col("label") != "neutral")
    stars = posts.select("id", label=pl.col("label").replace_strict({"negative": 1, "positive": 3}))
    adapted, _ = tenor.adapt(None, posts.drop("label"), labels=stars, label_range=(1, 5))
    assert adapted.predict(posts)["score"].mean() < tenor.load().predict(posts)["score"].mean() - 0.5
    assert adapted.predict(text=FACTS)["label"].to_list() == ["neutral"] * 3


def test_without_labels_no_text_changes_its_side_and_plain_facts_stay_neutral():
    posts = pl.read_csv(ROOT / "examples/posts.csv")
    mostly_neutral = pl.concat([posts, *[posts.filter(label="neutral")] * 4]).drop("id")
    adapted, _ = tenor.adapt(None, mostly_neutral)
    before, after = (model.predict(posts)["score"].to_numpy() for model in (tenor.load(), adapted))
    assert adapted.scorer.correction.opinion > 0.3
    assert (after / before > 0.999).all()
    assert adapted.predict(text=FACTS)["label"].to_list() == ["neutral"] * 3


@pytest.mark.parametrize(("method", "task"), [("hurdle", "regression"), ("experts", "classification")])
def test_classes_teach_a_new_line_round_neutral_in_two_sittings(method, task, tmp_path):
    store, source = make_store(500, seed=1), tenor.train(make_store(600), method=method, task=task)
    words = np.select([store.labels < -2.5, store.labels > 1.5], ["negative", "positive"], "neutral")

    def accuracy(model):
        return (model.predict(store)["label"].to_numpy() == words)[200:].mean()

    model, accuracies = source, [accuracy(source)]
    for rows in (slice(0, 40), slice(40, 200)):
        adapted, report = tenor.adapt(model, store, labels={"id": store.ids[rows], "label": words[rows].tolist()})
        adapted.save(tmp_path / "refined")
        accuracies.append(accuracy(model := tenor.load(tmp_path / "refined")))
        changed = model.predict(store)["label"] != source.predict(store)["label"]
        assert rows.start or sum(report.relabelled.values()) == changed.sum()
    assert min(accuracies[1:]) > accuracies[0] + 0.03


def test_two_lessons_add_up_to_one_after_the_other():
    scaling = Scaling(np.zeros(1, np.float32), np.ones(1, np.float32))
    first = Lesson(0.5, 1, {"text": Readout(scaling, np.array([2.0]))})
    both = _added(first, np.array([-0.2, 3, 4]), {"text": scaling})
    # With x = 1, evidence 2 becomes 2 + 1 + 1 + 2 = 6, and then 6 - 1.2 + 3 + 4.
    assert 2 + both.more_evidence(lambda readout, _: readout.weights[0], 2) == pytest.approx(11.8)
