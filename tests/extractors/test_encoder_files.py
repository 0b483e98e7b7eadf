"""A text encoder that the user names is read as transformers reads it, or refused."""

import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest
import transformers
from safetensors.torch import load_file, save_file
from tokenizers.implementations import BertWordPieceTokenizer

import tenor
from tenor.extractors import pretrained
from tenor.extractors.recipes import DEFAULT
from tenor.extractors.text.encoder import text_encoder
from tenor.extractors.text.tokenizer import load_tokenizer

TEXTS = ["Good, GOOD and bad", "Café ﬁne ½ 还不错 😡", "don't <mask> me [SEP]"]


@pytest.fixture
def folder(tiny_encoder, tmp_path, fresh_cache):
    text_encoder.cache.clear()  # it has the same weights as any other copy
    return Path(shutil.copytree(tiny_encoder, tmp_path / "encoder"))


def extract(folder):
    return tenor.extract({"text": ["good"]}, text_encoder=str(folder))


def assert_ids_equal_auto_tokenizers(folder):
    ours, theirs = load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    assert [ours.encode(text).ids for text in TEXTS] == theirs(TEXTS).input_ids


def test_the_default_tokenizer_equals_auto_tokenizer():
    assert_ids_equal_auto_tokenizers(pretrained.model_folder(DEFAULT["text"]))


@pytest.mark.parametrize("lower", [True, False])
def test_settings_overrule_the_tokenizers_own_file(folder, lower):
    BertWordPieceTokenizer(load_tokenizer(folder).get_vocab(False), lowercase=not lower).save(
        f"{folder}/tokenizer.json"
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower}))
    assert_ids_equal_auto_tokenizers(folder)
    assert load_tokenizer(folder).encode("GOOD").tokens[1] == ("good" if lower else "[UNK]")


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("BertTokenizer", {}),
        ("XLMRobertaTokenizer", {}),
        ("BertweetTokenizer", {"vocab.txt": "good 1\nbad 1\n", "bpe.codes": "g o 1\n"}),
        ("XLMRobertaTokenizer", {"sentencepiece.bpe.model": "not readable here"}),
        ("BertTokenizer", {"vocab.txt": "\n".join(["[UNK]", "[CLS]", "[SEP]", *map(str, range(500))])}),
    ],
)
def test_a_missing_or_unusable_tokenizer_is_refused(folder, kind, files):
    (folder / "tokenizer.json").unlink()
    for name, content in (files | {"tokenizer_config.json": json.dumps({"tokenizer_class": kind})}).items():
        (folder / name).write_text(content)
    with pytest.raises(tenor.TenorError, match=r"can't be used: .*(tokenizer|Tokenizer)"):
        extract(folder)


@pytest.mark.parametrize("activation", ["gelu", "relu"], ids=["packed", "through transformers"])
def test_missing_weights_are_refused_unless_unused(folder, activation):
    config = pretrained.settings(folder, "config.json")
    (folder / "config.json").write_text(json.dumps(config | {"hidden_act": activation}))

    def remove(prefix):
        weights = load_file(folder / "model.safetensors")
        save_file({k: v.clone() for k, v in weights.items() if not k.startswith(prefix)}, folder / "new")
        (folder / "new").replace(folder / "model.safetensors")

    remove("pooler.")
    assert extract(folder).widths == {"text": 16}
    remove("encoder.layer.1.output")
    with pytest.raises(tenor.TenorError, match=r"no weights for encoder\.layer\.1\.output"):
        extract(folder)


def test_a_timeout_that_means_never_is_cut_to_one_that_a_socket_takes(monkeypatch, fresh_cache):
    seen = []

    def download(*_, **__):
        seen.append(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(tenor.TenorError, match="no network"):
        pretrained.pin("text", "nobody/nothing")
    assert seen == [86_400]
