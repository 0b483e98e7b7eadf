import shutil

import numpy as np
import pytest
import torch
import transformers
from synthetic import CPU, small_settings

import tenor
from tenor.data.splits import draw_splits
from tenor.extractors.recipes import named_encoder
from tenor.extractors.text import encoder as text
from tenor.extractors.text.lexicon import EVIDENCE, TOKENS, lexical_evidence
from tenor.extractors.text.packed_bert import PackedBert
from tenor.methods.experts.method import Experts
from tenor.scoring.calibration import class_thresholds
from tenor.training import fit_scorer
from tenor.training import tune_encoder as tuning
from tenor.training.tuning import Tuning, TuningSettings

QUICK = {"tune.layers": 1, "tune.epochs": 2, "tune.rank": 4}


def reviews(count=120, seed=0):
    random = np.random.default_rng(seed)
    labels = random.choice([-1, 1], count)
    fillers = ["".join(random.choice(list("abcdef"), random.integers(1, 9))) for _ in labels]
    texts = [f"{'good' if label > 0 else 'bad'} {filler}" for label, filler in zip(labels, fillers, strict=True)]
    return {"text": texts, "label": labels.tolist(), "split": draw_splits(np.arange(count))}


def train(encoder, rows=None, settings=None, **more):
    return tenor.train(rows or reviews(), tune_text=encoder, settings=QUICK | (settings or {}), **more)


@pytest.fixture(scope="module")
def distilbert(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilbert")
    config = transformers.DistilBertConfig(vocab_size=100, dim=12, hidden_dim=8, n_layers=2)
    transformers.DistilBertModel(config).save_pretrained(folder)
    shutil.copy(f"{tiny_encoder}/tokenizer.json", folder)
    return str(folder)


@pytest.mark.parametrize("pools", [False, True])
@pytest.mark.parametrize("kind", ["tiny_encoder", "distilbert"])
def test_the_saved_updates_and_head_compute_what_was_trained(kind, pools, request):
    settings, name = TuningSettings(layers=1, bits=32), request.getfixturevalue(kind)
    untuned, texts = Tuning.of(name, settings, pools).encoder, ["good a", "bad " * 30]
    encoder = text.text_encoder(untuned, CPU)
    tuner = tuning.Tuner(encoder, settings, encoder.tokenize(texts), pools, {}).eval().requires_grad_(False)
    before = tuner.features([0, 1])
    whole = text.encode_texts(texts, named_encoder(name), CPU, pooled=True)
    np.testing.assert_allclose(whole.values, before, atol=1e-5)
    for changed in (*tuner.ups, tuner.pooling, tuner.centre):
        changed.normal_(std=0.3)
    tuned = tuner.result()
    saved = text.encode_texts(texts, text.tuned(untuned, tuned.updates), CPU, True, updates=tuned.updates).values
    np.testing.assert_allclose(saved, tuner.features([0, 1]), atol=5e-3)
    np.testing.assert_allclose(saved @ tuned.head[:, :-1].T + tuned.head[:, -1], tuner([0, 1]), atol=1e-2)
    assert (tuner.features([0, 1]) - before).abs().max() > 0.1


def test_pooling_can_favour_the_end_of_a_text():
    states, pooling = torch.tensor([[0.0], [4.0]]), torch.tensor([0.0, np.log(3)], dtype=torch.float32)
    assert text.attention_pool(states, pooling).item() == pytest.approx(3)


def test_a_tuned_model_fits_its_fusion_and_calibrates_on_different_samples(tiny_encoder, monkeypatch):
    used, fit, calibrate = {}, Experts.fit, fit_scorer.calibrate
    monkeypatch.setattr(Experts, "fit", lambda self, t: used.update(fusion=t.valid.feed.store.ids) or fit(self, t))
    monkeypatch.setattr(
        fit_scorer, "calibrate", lambda s, rows: used.update(calibration=rows.ids) or calibrate(s, rows)
    )
    train(tiny_encoder, reviews(200))
    assert len(used["fusion"]) == len(used["calibration"]) == 15
    assert not set(used["fusion"]) & set(used["calibration"])


@pytest.mark.parametrize("method", ["experts", "hurdle", "late-fusion", "pamd"])
def test_a_tuned_model_saves_predicts_without_text_adapts_and_gives_intervals(method, tiny_encoder, tmp_path):
    rows = reviews()
    voices = {"audio": np.array(rows["label"])[:, None] + np.random.default_rng(0).normal(size=(120, 3))}
    settings = small_settings(method, epochs=15, learning_rate=0.01)
    model = train(tiny_encoder, rows, settings, method=method, feature=voices)
    model.save(tmp_path / "model")
    loaded, table = tenor.load(tmp_path / "model"), model.predict(rows, feature=voices)
    assert loaded.predict(rows, feature=voices, cache=False).equals(table)
    assert np.corrcoef(table["score"], rows["label"])[0, 1] > 0.8 and (table["low"] < table["high"]).all()
    assert loaded.predict(rows, feature=voices, without=["text"])["score"].null_count() == 0
    store = tenor.extract(rows, text_encoder=tiny_encoder, feature=voices)
    assert loaded.predict(store)["score"].equals(table["score"]), "a store's words are encoded anew"
    for adapter in ("auto", "norm"):
        tenor.adapt(loaded, store, method=adapter)[0].save(tmp_path / adapter)
        assert np.corrcoef(tenor.load(tmp_path / adapter).predict(store)["score"], rows["label"])[0, 1] > 0.8


def test_the_file_holds_only_the_top_layers_updates(tiny_encoder):
    updates = dict(train(tiny_encoder).scorer.text_updates)
    assert updates.pop(text.POOLING).shape == (17,)
    assert {name[0] for name in updates} == {"1"} and sum(a.size for a in updates.values()) == 4 * (64 + 32 + 48 + 48)
    assert all(array.any() for array in updates.values())


def test_frozen_layers_run_once_for_any_number_of_epochs(tiny_encoder, monkeypatch):
    seen, lower = [], PackedBert.lower
    monkeypatch.setattr(PackedBert, "lower", lambda self, w, depth: seen.extend(w) or lower(self, w, depth))
    counts = []
    for epochs in (1, 3):
        train(tiny_encoder, reviews(), {"tune.bits": 32, "tune.epochs": epochs})
        counts.append(len(seen))
    validated = (reviews()["split"] == "valid").sum()  # after each epoch
    assert counts[1] == 2 * counts[0] + 2 * validated > 0


def test_only_the_seed_and_the_visible_training_data_decide_the_tuning(tiny_encoder):
    def digest(rows, **more):
        return train(tiny_encoder, rows, **more).scorer.fingerprints["text"].options["tuning"]

    rows = reviews()
    flipped = rows | {"label": [-y if s == "test" else y for y, s in zip(rows["label"], rows["split"], strict=True)]}
    assert digest(rows) == digest(flipped) != digest(rows, seed=1)
    assert digest(rows) not in (digest(rows, missing="text=0.5"), digest(rows, missing="steps=0.3"))


def test_thresholds_rescue_a_rare_class_whose_logit_is_too_low():
    labels = np.repeat([-3.0, 0, 3], [20, 160, 20])
    logits = 2.0 * np.eye(3)[np.repeat([0, 1, 2], [20, 160, 20])] - [0, 0, 2.5]
    assert 2 not in logits.argmax(1)
    assert ((logits - class_thresholds(logits, labels)).argmax(1) - 1).tolist() == np.sign(labels).tolist()


def test_the_command_and_its_mistakes(cli, tiny_encoder, tmp_path):
    words = {-1: "negative", 1: "positive"}
    rows = reviews()
    lines = [f"{text},{words[label]}" for text, label in zip(rows["text"], rows["label"], strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *lines]))
    command = ("train", "rows.csv", "--out", "model")
    assert "needs --tune-text" in cli(*command, "--set", "tune.rank=4")[2]
    assert "no setting 'depth'" in cli(*command, "--tune-text", tiny_encoder, "--set", "tune.depth=4")[2]
    assert "Leave out --text-encoder" in cli(*command, "--tune-text", tiny_encoder, "--text-encoder", "other")[2]
    assert cli(*command, "--tune-text", tiny_encoder, "--set", "tune.epochs=1", "--set", "tune.bits=32")[0] == 0
    assert "positive" in cli("predict", "--model", "model", "--text", "good a")[1]
    assert cli("extract", "rows.csv", "--model", "model", "--out", "store")[0] == 0
    assert tenor.Store.open("store").fingerprints == tenor.load("model").scorer.fingerprints
    with pytest.raises(tenor.TenorError, match="needs the words"):
        train(tiny_encoder, {"id": range(120), "label": rows["label"]}, feature={"text": np.ones((120, 3))})


def test_lexical_evidence_counts_each_known_token_once_over_the_root_of_all():
    lexicon = {TOKENS: np.array([3, 7]), EVIDENCE: np.array([[1, 2], [-4, 6]], np.float16)}
    assert lexical_evidence([7, 7, 3, 5, 9], lexicon).tolist() == [-1.5, 4]


def test_a_lexicon_learns_from_the_labels_and_is_saved(tiny_encoder, tmp_path):
    train(tiny_encoder, settings={"tune.lexicon": 1, "tune.learning_rate": 1e-9}, method="hurdle").save(tmp_path / "m")
    model = tenor.load(tmp_path / "m")
    encoder = text.text_encoder(model.scorer.fingerprints["text"], CPU, model.scorer.text_updates)
    good, bad = (lexical_evidence(ids, model.scorer.text_updates) for ids in encoder.tokenize(["good", "bad"]))
    assert good[0] > 1 and bad[0] < -1
    assert model.predict(text=["good a", "bad a"])["label"].to_list() == ["positive", "negative"]


def test_tuning_goes_on_from_a_tuned_model_and_remembers_what_that_saw(tiny_encoder, tmp_path):
    (first := train(tiny_encoder, settings={"tune.lexicon": 0.3})).save(path := tmp_path / "first.tenor")
    second = tenor.train(reviews(seed=1), tune_text=str(path), settings={"tune.learning_rate": 1e-9}).scorer
    for name, array in first.scorer.text_updates.items():
        np.testing.assert_allclose(second.text_updates[name], array, atol=1e-4)
    assert set(first.scorer.seen_rows) < set(second.seen_rows)
    with pytest.raises(tenor.TenorError, match=r"settled tune\.rank"):
        tenor.train(reviews(), tune_text=str(path), settings={"tune.rank": 8})
