"""Cutting a text into sentences, in any language."""

import re

_LEADING_EMOJI = re.compile(r"(?:[ \u200d\ufe0f\u2600-\u27bf\U0001f000-\U0001faff]|:[\w+-]+:|[:;]-?[()DP](?!\w))*")


def split_sentences(text: str) -> list[str]:
    """The sentences, trimmed and in order. Emoji and marks that follow a sentence belong to it."""
    from sentencex import segment

    sentences: list[str] = []
    # The English rules know every script's full stops, and abbreviations that other languages share.
    for piece in segment("en", text):
        if sentences and not (any(map(str.isalpha, piece)) and any(map(str.isalpha, sentences[-1]))):
            sentences[-1] += piece
        elif sentences and not sentences[-1].endswith("\n"):
            trailing = _LEADING_EMOJI.match(piece)[0]  # type: ignore[index]
            sentences[-1:] = [sentences[-1] + trailing, piece.removeprefix(trailing)]
        else:
            sentences.append(piece)
    return [sentence.strip() for sentence in sentences if sentence.strip()]
