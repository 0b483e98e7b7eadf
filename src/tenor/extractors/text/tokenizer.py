"""An encoder's own tokenizer, with the ids that transformers' AutoTokenizer gives."""

import hashlib
import math
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from tokenizers import Tokenizer

from tenor.extractors import pretrained
from tenor.system.errors import TenorError
from tenor.system.files import cache_folder, write_text

# A tokenizer.json may be overruled by the settings beside it. These are known not to be, which spares the seconds that
# importing transformers takes: the paraphrase-multilingual MPNet's and MiniLM's.
_WHOLE_AS_THEY_ARE = ("287b92f48797594a58ba27163d6852f6", "646de32c22f41e31f8089789cdd17d9e")
_PROBE = "The Café's 2 NEW menus aren't good… 还不错 :) @ann"


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths if path.is_file())).hexdigest()[:32]


def load_tokenizer(folder: Path) -> Tokenizer:
    if _digest([folder / "tokenizer.json", folder / "tokenizer_config.json"]) in _WHOLE_AS_THEY_ARE:
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    sources = sorted(path for path in folder.iterdir() if path.suffix in (".json", ".txt", ".model"))
    built = cache_folder("tokenizers") / f"{_digest(sources)}-{version('transformers')}.json"
    if not built.exists():
        write_text(built, _build(folder).to_str())
    return Tokenizer.from_file(str(built))


def _build(folder: Path) -> Tokenizer:
    def refusal(cause: str) -> TenorError:
        return TenorError(f"The text encoder in {folder} can't be used: {cause}.")

    try:
        theirs = pretrained.import_transformers().AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        expected = theirs(_PROBE).input_ids
    except Exception as error:  # each kind of tokenizer fails in its own way
        reason = str(error).strip().partition("\n")[0][:160]
        raise refusal(f"its tokenizer can't be loaded ({reason}). It needs a tokenizer.json") from error
    ours = getattr(theirs, "backend_tokenizer", None)
    if ours is None or ours.encode(_PROBE).ids != expected:
        raise refusal(f"its {type(theirs).__name__} is not of the kind that the tokenizers library runs")
    words = set(ours.get_vocab().values()) - set(theirs.all_special_ids)
    if len(words) <= 1:  # transformers makes one up from the special tokens and a word boundary
        raise refusal("it has no tokenizer. Save the encoder's own beside its weights")
    if max(words) >= pretrained.settings(folder, "config.json").get("vocab_size", math.inf):
        raise refusal("its tokenizer has more tokens than it has embeddings, so it is another model's")
    return ours
