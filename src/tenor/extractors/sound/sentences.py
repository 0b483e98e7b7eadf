"""Cutting a turn into rows where its sentences end."""

from bisect import bisect_left
from itertools import accumulate, pairwise

import sentencex

from tenor.extractors.decoding import Clip
from tenor.extractors.sound import speech
from tenor.extractors.sound.speech import FRAME_RATE, SPEECH
from tenor.extractors.sound.turns import Turn
from tenor.extractors.sound.words import Word, text_of

# In seconds.
_SHORT_TURN = 8.0  # in a conversation, it is one remark, however many sentences it has
_SHORTEST_PIECE, _LONGEST_PIECE = 10.0, 27.0  # for the transcriber
_SHORTEST_ROW, _LONGEST_SENTENCE = 0.4, 20.0


def _at_pauses(turn: Turn, start: float, end: float, **lengths: float) -> list[float]:
    """The times between `start` and `end` at which to cut."""
    chances = turn.chances[round((start - turn.clip.start) * FRAME_RATE) :]
    return [round(start + cut, 2) for cut in speech.cut_at_pauses(chances, end - start, **lengths)[1:-1]]


def _span(turn: Turn) -> tuple[float, float]:
    assert turn.clip.end is not None
    return turn.clip.start, turn.clip.end


def pieces(turn: Turn) -> list[Clip]:
    """The parts of a turn to transcribe."""
    start, end = _span(turn)
    cuts = _at_pauses(turn, start, end, shortest=_SHORTEST_PIECE, longest=_LONGEST_PIECE)
    return [turn.clip.between(*span) for span in pairwise([start, *cuts, end])]


def _sentence_starts(words: list[Word], language: str) -> list[int]:
    """The index of the first word of each sentence after the first."""
    offsets = [0, *accumulate(len(word.text) for word in words)]
    sentences = sentencex.get_sentence_boundaries(language, "".join(word.text for word in words))
    ends = (sentence["start_index"] + len(sentence["text"].rstrip()) for sentence in sentences)
    return sorted({bisect_left(offsets, end) for end in ends} - {0, len(words)})


def _pause_between(turn: Turn, before: Word, after: Word) -> float:
    first, last = (round((time - turn.clip.start) * FRAME_RATE) for time in (before.last, after.first))
    frame = speech.clearest_pause(turn.chances, min(first, last), last + 1)
    # A word's time is only good to a syllable or so, while a pause has sharp edges.
    middles = (pause.mean() for pause in speech.runs(turn.chances <= SPEECH) if pause[0] <= frame < pause[1])
    return round(turn.clip.start + float(next(middles, frame)) / FRAME_RATE, 2)


def rows(turn: Turn, words: list[Word], language: str) -> list[tuple[Clip, str | None]]:
    """Consecutive parts that cover the turn, each with its text. Where no sentence ends, pauses have to serve."""
    start, end = _span(turn)
    if turn.speaker and end - start <= _SHORT_TURN:
        return [(turn.clip, text_of(words))]
    cuts = [(start, 0)]  # each a time, and the index of the next word
    for index in _sentence_starts(words, language):
        time = _pause_between(turn, words[index - 1], words[index])
        if cuts[-1][0] + _SHORTEST_ROW <= time <= end - _SHORTEST_ROW:
            cuts.append((time, index))
    cuts.append((end, len(words)))
    moments = [word.first for word in words]
    for (opens, first), (closes, last) in list(pairwise(cuts)):
        if closes - opens > _LONGEST_SENTENCE:
            cuts += [(time, bisect_left(moments, time, first, last)) for time in _at_pauses(turn, opens, closes)]
    return [
        (turn.clip.between(opens, closes), text_of(words[first:last]))
        for (opens, first), (closes, last) in pairwise(sorted(cuts))
    ]
