import shutil

import numpy as np
import pytest
import torch
import transformers
from synthetic import CPU

import tenor
from tenor.extractors import pretrained
from tenor.extractors.recipes import DEFAULT, named_recipe
from tenor.extractors.text.encoder import TextEncoder, encode_texts, normalise
from tenor.system.errors import PretrainedUnavailable


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("AND I THINK IT'S BAD. I'M SURE", "And I think it's bad. I'm sure"),
        ("NASA is so very  GREAT\n", "NASA is so very GREAT"),
        ("我们去KTV", "我们去KTV"),
        ("cafe\u0301’s", "café's"),
        (" \t", ""),
    ],
)
def test_normalise(typed, expected):
    assert normalise(typed) == expected


def reference_states(folder, texts):
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    with torch.no_grad():
        return [model(input_ids=torch.tensor([tokenizer(t).input_ids])).last_hidden_state[0].numpy() for t in texts]


@pytest.mark.parametrize("kind", ["default", "bert", "distilbert"])
def test_states_equal_transformers(kind, tiny_encoder, tmp_path):
    if kind == "distilbert":
        transformers.DistilBertModel(
            transformers.DistilBertConfig(vocab_size=100, dim=12, hidden_dim=8, n_layers=1)
        ).save_pretrained(tmp_path)
        shutil.copy(f"{tiny_encoder}/tokenizer.json", tmp_path)
    fingerprint = (
        DEFAULT["text"]
        if kind == "default"
        else pretrained.pin("text", tiny_encoder if kind == "bert" else str(tmp_path))
    )
    texts = ["good", "a rather bad film", "bad", "我不想嫁给李茶"]
    expected = reference_states(pretrained.model_folder(fingerprint), texts)
    for ours, theirs in zip(encode_texts(texts, fingerprint, CPU), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_long_text_is_encoded_in_windows_and_never_cut(tiny_encoder):
    start, end = "good " * 30, "bad " * 30
    whole, *parts = encode_texts([start * 100 + end, start, end], pretrained.pin("text", tiny_encoder), CPU)
    np.testing.assert_allclose(whole, np.concatenate([parts[0]] * 100 + [parts[1]]), atol=1e-5)


def test_text_past_the_limit_is_an_error_on_its_own_row():
    table = tenor.load().predict(text=["fine", "x" * 100_001, "", None])
    assert table["error"].to_list() == [None, "The text has 100,001 characters; the limit is 100,000.", None, None]
    assert table["score"].is_null().to_list() == [False, True, True, True]


@pytest.fixture
def encoded(monkeypatch):
    """How many texts each call sent to the encoder."""
    counts, encode = [], TextEncoder.encode
    monkeypatch.setattr(TextEncoder, "encode", lambda self, texts: counts.append(len(texts)) or encode(self, texts))
    return counts


def test_the_cache_goes_by_content_and_fingerprint(fresh_cache, tiny_encoder, encoded):
    fingerprint = pretrained.pin("text", tiny_encoder)
    whole = encode_texts(["Good", "GOOD", "bad"], fingerprint, CPU)
    pooled = encode_texts(["bad", "new"], fingerprint, CPU, pooled=True)
    np.testing.assert_allclose(pooled[0][0], whole[2].mean(0), atol=1e-6)
    assert len(encode_texts(["new"], fingerprint, CPU)[0]) == 5, "a cached mean can't stand in for the sequence"
    encode_texts(["bad"], DEFAULT["text"], CPU)
    assert encoded == [2, 1, 1, 1]
    assert fresh_cache.stat().st_mode & 0o077 == 0


def test_a_store_from_another_encoder_is_refused_but_raw_input_is_not(tiny_encoder):
    rows = {"text": ["good", "bad"] * 20, "label": [1, -1] * 20}
    model = tenor.train(rows, text_encoder=tiny_encoder)
    assert model.predict(text=["good", "bad"])["label"].to_list() == ["positive", "negative"]
    with pytest.raises(tenor.TenorError, match="Pass the raw input"):
        model.predict(tenor.extract(rows))


def test_other_weights_under_the_same_name_are_refused(tiny_encoder, tmp_path, monkeypatch):
    shutil.copytree(tiny_encoder, tmp_path / DEFAULT["text"].name)
    monkeypatch.setenv("TENOR_MODELS", str(tmp_path))
    with pytest.raises(PretrainedUnavailable, match="are not the ones of text"):
        pretrained.model_folder(DEFAULT["text"])


def test_the_hub_is_not_asked_once_a_model_is_fetched(monkeypatch, tmp_path):
    folder = pretrained.model_folder(DEFAULT["text"])
    monkeypatch.setattr(pretrained, "_snapshot", lambda *_: pytest.fail("asked the hub"))
    monkeypatch.setenv("TENOR_CACHE", str(tmp_path))
    assert TextEncoder(DEFAULT["text"], CPU)._folder == folder


@pytest.mark.parametrize(("words", "encoder"), [("so good", "bert-base-uncased"), ("很好", "bert-base-chinese")])
def test_casps_recipe_picks_the_languages_bert(monkeypatch, words, encoder):
    monkeypatch.setattr(pretrained, "pin", lambda extractor, name, **_: name)
    assert named_recipe("casp", None, [words, None])["text"] == f"google-bert/{encoder}"
