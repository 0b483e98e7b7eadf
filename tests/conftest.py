import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tenor.cli import main

# Some tests import ONNX Runtime before Tenor does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TENOR_TEST_DATA", ROOT.parent / "shared/data"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests never touch the user's cache. TENOR_TEST_CACHE keeps theirs between runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENOR_CACHE", os.environ.get("TENOR_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        if DATA.is_dir():
            patch.setenv("TENOR_MODELS", str(DATA / "models"))
        yield


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        message = f"the real data is not at {DATA}; set TENOR_TEST_DATA"
        pytest.fail(message) if os.environ.get("TENOR_REQUIRE_DATA") else pytest.skip(message)
    return DATA


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command in this process, in a scratch folder. Returns its status, output and notices."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tenor", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A random two-layer BERT in a folder, for tests of plumbing that need no meaning."""
    import torch
    from tokenizers.implementations import BertWordPieceTokenizer
    from transformers import BertConfig, BertModel

    folder, letters = tmp_path_factory.mktemp("tiny_bert"), "abcdefghijklmnopqrstuvwxyz0123456789"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", *letters, *(f"##{letter}" for letter in letters)]
    BertWordPieceTokenizer({word: index for index, word in enumerate(words)}).save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=34, **sizes)).save_pretrained(folder)
    return str(folder)
