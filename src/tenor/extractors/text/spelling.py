"""One spelling for texts that read the same, in which an encoder's tokenizer loses nothing."""

import re
import unicodedata
from collections.abc import Callable

_MAY_HAVE_EMOJI = re.compile(r"[\u203c-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]|:[\w+-]+:")
_SKIN_TONES_AND_STYLES = re.compile(r"[\U0001f3fb-\U0001f3ff\ufe0e\ufe0f]")


def normalise(text: str) -> str:
    """Cased encoders barely know words in capitals."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())
    letters = sum(map(str.isalpha, text))
    if sum(map(str.isupper, text)) > 0.8 * letters:
        text = re.sub(r"(^\W*|[.!?] )\w|\bi\b", lambda start: start[0].upper(), text.lower())
    return text


def spell_emoji(text: str, is_known: Callable[[str], bool]) -> str:
    """Each emoji or :shortcode: as a word of its own, or by its name if the tokenizer doesn't know it."""
    if not _MAY_HAVE_EMOJI.search(text):
        return text
    import emoji

    def spelled(symbol: str, described: dict[str, str]) -> str:
        return f" {symbol} " if is_known(symbol) else f" ({described['en'].strip(':').replace('_', ' ')}) "

    symbols = _SKIN_TONES_AND_STYLES.sub("", emoji.emojize(text, language="alias"))
    return " ".join(emoji.replace_emoji(symbols, spelled).split())
