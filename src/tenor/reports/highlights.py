"""Why a text scored as it did: the score of each of its sentences, and whether they pull both ways."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import polars as pl

from tenor.data.labels import LabelRange, convert
from tenor.extractors.text.prose import own_prose
from tenor.extractors.text.sentences import split_sentences

Tone = Literal["very-negative", "negative", "neutral", "positive", "very-positive"]

# Sentences are scored on top of the rows, so their cost is bounded whatever the table's size.
MOST_SENTENCES, _MOST_CHARACTERS = 5_000, 500_000
_CLEAR = 0.9  # on the common scale


class Predictor(Protocol):
    def predict(self, *, text: Any, cache: bool) -> pl.DataFrame: ...


class Span(NamedTuple):
    start: int
    end: int
    score: float
    tone: Tone


@dataclass(frozen=True)
class Highlight:
    """A text's sentences, by their places in it."""

    spans: list[Span]
    mixed: bool = False


def _span(start: int, end: int, score: float, label: Any, label_range: LabelRange) -> Span:
    is_clear = label != "neutral" and abs(convert(score, label_range)) >= _CLEAR
    tone: Any = f"very-{label}" if is_clear else label
    return Span(start, end, round(score, 2), tone)


def _is_mixed(spans: Iterable[Span]) -> bool:
    return {"very-negative", "very-positive"} <= {span.tone for span in spans}


def _places(text: str) -> Iterator[tuple[int, int]]:
    """Where the author's own sentences lie. Code, logs and quoted replies are not scored, and so not coloured."""
    end = 0
    for sentence in split_sentences(own_prose(text)):
        # One that has lost a link or a name is found by the words that it has left.
        found = []
        for part in [sentence] if text.find(sentence, end) >= 0 else sentence.split():
            if (start := text.find(part, end)) >= 0:
                found.append(start)
                end = start + len(part)
        if found:
            yield found[0], end


class Highlighter:
    """Scores sentences until its allowance is spent. A text of one sentence has its row's score, which is free."""

    def __init__(self, model: Predictor | None, label_range: LabelRange) -> None:
        self._model, self._label_range = model, label_range
        self._sentences_left, self._characters_left = MOST_SENTENCES, _MOST_CHARACTERS

    def __call__(self, texts: pl.Series, scores: pl.DataFrame, first: Sequence[int] = ()) -> list[Highlight | None]:
        """A highlight per row, or None where there is none. The rows numbered in `first` are served first."""
        found: list[Highlight | None] = [None] * len(texts)
        rows = list(zip(texts, scores["score"], scores["label"], strict=True))
        split: dict[int, list[tuple[int, int]]] = {}
        for row in dict.fromkeys([*first, *range(len(rows))]):
            text, score, label = rows[row]
            if not text or score is None or label is None:
                continue
            places = list(_places(text))
            if len(places) == 1:
                found[row] = Highlight([_span(*places[0], score, label, self._label_range)])
            elif places and self._affords(len(places), len(text)):
                split[row] = places
        sentences = [rows[row][0][start:end] for row, places in split.items() for start, end in places]
        if sentences and self._model:
            scored = self._model.predict(text=sentences, cache=False).select("score", "label").iter_rows()
            for row, places in split.items():
                results = [(*place, *next(scored)) for place in places]
                spans = [_span(a, b, score, label, self._label_range) for a, b, score, label in results if label]
                found[row] = Highlight(spans, _is_mixed(spans)) if spans else None
        return found

    def _affords(self, sentences: int, characters: int) -> bool:
        if sentences > self._sentences_left or characters > self._characters_left:
            return False
        self._sentences_left -= sentences
        self._characters_left -= characters
        return True


def mixed_across_rows(highlights: Sequence[Highlight | None], text_numbers: pl.Series) -> list[Highlight | None]:
    """Where each sentence has a row, it is a text's rows together that are mixed."""
    by_text: dict[int, list[Span]] = {}
    for number, highlight in zip(text_numbers, highlights, strict=True):
        by_text.setdefault(number, []).extend(highlight.spans if highlight else [])
    mixed = {number for number, spans in by_text.items() if len(spans) > 1 and _is_mixed(spans)}
    return [
        Highlight(highlight.spans, True) if highlight and number in mixed else highlight
        for number, highlight in zip(text_numbers, highlights, strict=True)
    ]
