from functools import cache

import numpy as np
import polars as pl
import pytest
from synthetic import changed, make_store, small_settings

import tenor
from tenor.adapters.collapse import collapse
from tenor.methods import METHODS

WIDTHS = {"text": 40, "audio": 3, "vision": 5}


def data(samples=600, seed=1, **more):
    return make_store(samples, seed, WIDTHS, **{"noise": 2.5, "longest": 2} | more)


@cache
def source(*modalities, task="regression"):
    return tenor.train(data(1500, 0).only(modalities or WIDTHS), task=task)


def error(model, store):
    return tenor.evaluate(model, store, split="all").metrics["mae"]


@pytest.mark.parametrize("modality", ["text", "vision"])
@pytest.mark.parametrize("change", [lambda x: 4 * x, lambda x: x + 4, lambda x: x / 10 - 3], ids=["×4", "+4", "/10-3"])
def test_a_rescaled_or_offset_modality_is_repaired(modality, change):
    clean = data()
    target = changed(clean, modality, change)
    adapted, report = tenor.adapt(source(), target)
    assert list(adapted.scorer.correction.repairs) == [modality]
    assert len(report.changes) == 1
    assert error(adapted, target) < 1.04 * error(source(), clean)


def test_a_really_more_negative_target_is_not_corrected():
    negative = data(labels=np.random.default_rng(0).choice([-3.0, -2, -1, 2], 600, p=[0.3, 0.3, 0.25, 0.15]))
    adapted, report = tenor.adapt(source(), negative)
    assert report.kept_source
    assert adapted.predict(negative).equals(source().predict(negative))
    broken = changed(negative, "text", lambda steps: 3 * steps + 5)
    repaired = tenor.adapt(source(), broken)[0].predict(broken)["score"].mean()
    assert repaired == pytest.approx(source().predict(negative)["score"].mean(), abs=0.2)


def test_it_learns_a_modality_that_the_source_never_had(tmp_path):
    target = data(1500).without("text")
    model = source("audio")
    tenor.adapt(model, target)[0].save(tmp_path / "adapted")
    adapted = tenor.load(tmp_path / "adapted")
    assert adapted.modalities == ["audio", "vision"]
    assert error(adapted, target) < 0.9 * error(model, target)
    assert tenor.evaluate(adapted, target, without=["audio"], split="all").metrics["corr"] > 0.5


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_one_pass_gives_what_each_modality_would_say_alone(task):
    target = changed(data(), "audio", lambda steps: 4 * steps)
    adapted, passes = tenor.adapt(source(task=task), target)[0], []
    assert adapted.scorer.correction
    with adapted.scorer.network.register_forward_hook(lambda *_: passes.append(1)):
        table = adapted.predict(target)
    assert len(passes) == 1
    for name in WIDTHS:
        np.testing.assert_allclose(table[f"{name}_score"], adapted.predict(target.only([name]))["score"], atol=2e-4)


def test_a_new_modality_of_noise_is_not_learned():
    random = np.random.default_rng(0)
    target = changed(data().without("text"), "vision", lambda steps: random.standard_normal(steps.shape))
    assert tenor.adapt(source("audio"), target)[0].modalities == ["audio"]


def test_a_modality_that_turned_to_noise_is_muted():
    random = np.random.default_rng(0)
    target = changed(data(), "text", lambda steps: 2.7 * random.standard_normal(steps.shape))
    adapted, report = tenor.adapt(source(), target)
    assert report.modalities[0].trust_before > 0.3 > 1e-4 > report.modalities[0].trust_after
    assert error(adapted, target) < 0.9 * error(source(), target)


def test_smoothing_reorders_scores_and_keeps_their_distribution():
    away = np.resize([1.0, 1.0, -1.0, -1.0], 40)
    target = changed(data().only(["text"]), "text", lambda steps: steps + away)
    adapted, report = tenor.adapt(source("text"), target)
    assert adapted.scorer.correction.smoothing
    assert np.abs(report.before - report.after).max() > 0.05
    np.testing.assert_allclose(
        np.quantile(report.after, [0.1, 0.5, 0.9]), np.quantile(report.before, [0.1, 0.5, 0.9]), atol=0.03
    )


def test_scores_beyond_those_seen_in_adaptation_are_not_flattened():
    def moved(labels):
        return changed(data(labels=labels).only(["text"]), "text", lambda x: x + np.resize([0.7, 0.7, -0.7, -0.7], 40))

    adapted, report = tenor.adapt(source("text"), moved(np.resize([-1.0, 0, 1], 100)))
    assert adapted.scorer.correction.smoothing
    assert adapted.predict(moved(np.full(20, 6.0)))["score"].mean() > report.after.max() + 0.3


def test_a_displaced_lone_modality_is_repaired():
    target = changed(data().only(["text"]), "text", lambda steps: 4 * steps + 9)
    adapted, _ = tenor.adapt(source("text"), target)
    assert (list(adapted.scorer.correction.repairs), adapted.scorer.correction.smoothing) == (["text"], None)
    assert error(adapted, target) < 0.7 * error(source("text"), target)


def test_few_samples_keep_the_source():
    adapted, report = tenor.adapt(source(), changed(data(30), "text", lambda x: x + 9))
    assert report.kept_source
    assert adapted.scorer.correction is None


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("method", METHODS)
def test_it_repairs_every_methods_models(method, task):
    model = tenor.train(
        make_store(200), method=method, task=task, settings=small_settings(method, epochs=3, learning_rate=0.01)
    )
    clean = make_store(200, seed=1, absent=0.1)
    target = changed(clean, "text", lambda steps: steps + 8 * np.random.default_rng(12).choice([-1, 1], 12))
    before, after = (
        (m.predict(target)["score"] - model.predict(clean)["score"]).abs().mean()
        for m in (model, tenor.adapt(model, target)[0])
    )
    assert after < 0.4 * before


def test_a_collapse_is_seen_though_it_is_consistent():
    scores = np.random.default_rng(0).standard_normal(100)
    assert collapse(scores, np.full(100, 0.3))
    assert collapse(scores, scores[::-1])
    assert collapse(scores, 0.8 * scores + 1) is None


def test_a_papers_method_runs_as_published_but_its_collapse_is_flagged():
    model = tenor.train(make_store(), method="late-fusion", settings=small_settings("late-fusion", learning_rate=0.01))
    adapted, report = tenor.adapt(model, make_store(seed=1), method="st", settings={"learning_rate": 3})
    assert report.collapse
    assert not adapted.predict(make_store()).equals(model.predict(make_store()))


def harsher_raters(store):
    return tenor.Store(
        store.samples.with_columns(label=(store.labels - 1).clip(-3)), store.features, store.fingerprints, (-3, 3)
    )


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_suggested_labels_correct_an_offset_that_no_feature_shows(task):
    target, model = harsher_raters(data()), source(task=task)
    asked = tenor.suggest(model, target, 32)
    assert asked["id"].n_unique() == 32 == asked["label"].null_count()
    adapted, _ = tenor.adapt(model, target, labels=target.samples.join(asked.select("id"), "id").select("id", "label"))
    before, after = (tenor.evaluate(m, target, split="all").metrics for m in (model, adapted))
    assert after["acc"] > before["acc"] + 0.03
    assert after["coverage"] > 0.8


def test_many_labels_teach_what_the_source_got_wrong():
    target = changed(data(1000), "text", lambda steps: steps[:, ::-1])
    labels = dict(zip(target.ids[:300], target.labels[:300], strict=True))
    adapted, _ = tenor.adapt(source("text"), target.only(["text"]), labels=labels)
    assert adapted.scorer.refinement.readouts["text"].weights.any()
    rest = target.select(np.arange(300, 1000))
    assert error(adapted, rest) < 0.7 * error(source("text"), rest)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"id": ["s1"], "label": [-1]}, "labels 1 of the samples; it takes at least 16"),
        ({"id": ["s1", "s1"], "label": [-1, 1]}, "different labels for the id s1"),
        ({"id": ["s1"], "rating": [1]}, "needs the columns id and label"),
        ({"id": [f"s{n}" for n in range(20)], "label": [1, 5] * 10}, r"outside label_range=\(-3"),
    ],
)
def test_bad_label_tables(labels, message):
    with pytest.raises(tenor.TenorError, match=message):
        tenor.adapt(source(), data(), labels=pl.DataFrame(labels))


def test_a_stream_adapts_survives_a_change_of_domain_and_resets():
    first, second = (
        changed(data(640, seed), "text", change) for seed, change in [(1, lambda x: 4 * x + 9), (2, lambda x: x - 9)]
    )
    stream, clean = tenor.Stream(source(), window=256), error(source(), data())
    for domain in (first, second):
        errors = []
        for rows in np.split(np.arange(640), 20):
            errors.append(np.abs(stream.predict(domain.select(rows))["score"].to_numpy() - domain.labels[rows]).mean())
            assert len(stream) <= 256
        assert np.mean(errors[4:]) < 1.15 * clean < error(source(), domain)
    assert stream.domain_changes == 1
    stream.reset()
    assert stream.predict(second, update=False).equals(source().predict(second))
    assert len(stream) == 0
