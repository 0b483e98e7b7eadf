"""From recordings to rows: a turn of a conversation, or a sentence of a longer speech."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tenor.data.fingerprint import Fingerprint, digest
from tenor.data.store import Store
from tenor.extractors import containers
from tenor.extractors.cache import FeatureCache, open_cache
from tenor.extractors.clip_features import CHANNEL_COLUMN, CUT, STAGE_COLUMN, TRANSCRIBED, clip_of, clip_steps
from tenor.extractors.decoding import Clip
from tenor.extractors.sound import sentences, speech, turns, words
from tenor.extractors.sound.listening import in_language
from tenor.extractors.sound.turns import Turn
from tenor.extractors.sound.words import Passage
from tenor.system.errors import PretrainedUnavailable, UnreadableMedia
from tenor.system.progress import progress

if TYPE_CHECKING:
    from tenor.extractors.pipeline import Extraction

Cells = dict[str, Any]  # those of a row that cutting sets
_TYPES = {
    "speaker": pl.String,
    "start": pl.Float64,
    "end": pl.Float64,
    "text": pl.String,
    CHANNEL_COLUMN: pl.Int16,
    STAGE_COLUMN: pl.String,
}
# A word or two is easily taken for another language. Below this chance, the recording's main language is assumed.
_SURE_OF_LANGUAGE = 0.9


@dataclass(frozen=True)
class _Request:
    """To find out who speaks in a clip: to cut it, or else to place the turns that the input gives."""

    clip: Clip
    speakers: int | None
    to_cut: bool


@dataclass(frozen=True, eq=False)
class _Survey:
    speakers: np.ndarray  # as from `who_speaks`
    seconds: float


def cut_recordings(store: Store, how: Extraction) -> Store:
    rows = store.samples.to_dicts()
    requests = [_request(row, has, how.listening.speakers) for row, has in zip(rows, store.has_any(), strict=True)]
    distinct = list(dict.fromkeys(filter(None, requests)))
    surveys = dict(zip(distinct, _each(how, _survey_all, distinct, "Finding speech"), strict=True))
    cells: list[list[Cells]] = [[{}] for _ in rows]
    to_cut: dict[int, list[Turn]] = {}
    given: dict[_Survey, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        if request is None or (survey := surveys[request]) is None:
            continue
        cells[index] = [{STAGE_COLUMN: CUT}]
        if not request.to_cut:
            given[survey].append(index)
        elif len(survey.speakers) > 1 or survey.seconds > speech.LONGEST_CLIP:
            to_cut[index] = turns.turns(request.clip, survey.speakers, survey.seconds, _has_picture(rows[index]))
    for survey, indices in given.items():
        for index, placed in zip(indices, _placed([rows[i] for i in indices], survey.speakers), strict=True):
            cells[index][0] |= placed
    for index, parts in zip(to_cut, _rows_of(list(to_cut.values()), how), strict=True):
        cells[index] = parts or cells[index]
    return _with_cells(store, cells)


def _request(row: dict[str, Any], has_features: bool, speakers: int | None) -> _Request | None:
    clip = clip_of(row, "transcript")
    if clip is None or has_features or row.get(STAGE_COLUMN):
        return None
    is_named, is_labelled = row.get("speaker") is not None, row.get("label") is not None
    is_short_span = clip.end is not None and clip.end - clip.start <= speech.LONGEST_CLIP
    if not (row.get("text") or is_labelled or (is_named and is_short_span)):
        return _Request(clip, 1 if is_named else speakers, to_cut=True)
    # A corpus's labelled clips are left alone: listening to all of their source videos would be slow.
    if clip.end is not None and (is_named or not is_labelled):
        return _Request(Clip(clip.path), None if is_named else speakers, to_cut=False)
    return None


def _each(how: Extraction, work: Callable[..., list[Any]], items: Sequence[Any], description: str) -> Iterator[Any]:
    return chain.from_iterable(how.share_out(work, items, description) if items else [])


def _survey_all(how: Extraction, requests: Sequence[_Request]) -> list[_Survey | None]:
    with open_cache(how.cached) as cache:
        return [_survey(request, how, cache) for request in progress(requests, "Finding speech")]


def _survey(request: _Request, how: Extraction, cache: FeatureCache) -> _Survey | None:
    """None where the row stays as it is, whoever speaks in it."""
    clip, count = request.clip, request.speakers
    try:
        seconds = speech.seconds_in(clip)
        may_be_several = containers.contents(clip.path).channels > 1 if count is None else count > 1
        if not may_be_several and not (request.to_cut and seconds > speech.LONGEST_CLIP):
            return None
        key = digest("who speaks", count, clip.identity())
        if (speakers := cache.get(key)) is None:
            speakers = turns.who_speaks(clip, count, how.device)
            cache.put({key: speakers})
    except UnreadableMedia:
        return None  # the extractors meet the same error and report it
    return _Survey(speakers, seconds)


def _has_picture(row: dict[str, Any]) -> bool:
    try:
        return bool(row.get("video")) and "video" in containers.contents(row["video"]).spans
    except UnreadableMedia:
        return False


def _placed(rows: list[dict[str, Any]], speakers: np.ndarray) -> Iterator[Cells]:
    """For one recording's given turns, who is heard most in them. One name goes with one channel throughout."""
    heard = [turns.speech_between(speakers, row.get("start") or 0.0, row["end"]) for row in rows]
    by_name: dict[object, np.ndarray] = defaultdict(lambda: np.zeros(len(speakers), int))
    for row, frames in zip(rows, heard, strict=True):
        by_name[row.get("speaker")] += frames
    for row, frames in zip(rows, heard, strict=True):
        is_named = row.get("speaker") is not None
        index = int((by_name[row["speaker"]] if is_named else frames).argmax())
        name, channel = turns.identify(speakers, index) if frames[index] else (None, None)
        yield {"speaker": None if is_named else name, CHANNEL_COLUMN: channel}


def _rows_of(recordings: list[list[Turn]], how: Extraction) -> Iterator[list[Cells]]:
    pieces = [[sentences.pieces(turn) for turn in recording] for recording in recordings]
    clips = [list(chain.from_iterable(of_turns)) for of_turns in pieces]
    transcriber = how.listening.transcription()
    try:
        heard = _transcribed(clips, transcriber, how)
    except PretrainedUnavailable:
        if not how.carry_on:
            raise
        heard = {}  # pauses must serve
    words.report_doubts(heard.items())
    for recording, of_turns in zip(recordings, pieces, strict=True):
        rows = []
        for turn, parts in zip(recording, of_turns, strict=True):
            passages = [passage for part in parts for passage in heard.get(part, [])]
            # Where a piece wasn't heard, the extractors meet the same error and report it.
            stage = TRANSCRIBED if all(part in heard for part in parts) else CUT
            for clip, text in sentences.rows(turn, words.words_of(passages), _main_language(passages)):
                where = {"start": clip.start, "end": clip.end, CHANNEL_COLUMN: clip.channel}
                rows.append({"speaker": turn.speaker, "text": text, STAGE_COLUMN: stage} | where)
        yield sorted(rows, key=lambda row: row["start"])


def _main_language(passages: Iterable[Passage]) -> str:
    votes: Counter[str] = Counter()
    for passage in passages:
        votes[passage.language] += round(100 * passage.language_chance) * len(passage.words)
    return max(votes, key=votes.__getitem__, default="en")


def _transcribed(recordings: list[list[Clip]], transcriber: Fingerprint, how: Extraction) -> dict[Clip, list[Passage]]:
    """By piece, for those that can be read."""

    def hear(clips: list[Clip], fingerprint: Fingerprint) -> dict[Clip, list[Passage]]:
        results = _each(how, partial(_transcribe_all, fingerprint), clips, "Transcribing")
        return {clip: passages for clip, passages in zip(clips, results, strict=True) if passages is not None}

    heard = hear(list(chain.from_iterable(recordings)), transcriber)
    strays: dict[str, list[Clip]] = defaultdict(list)
    for clips in recordings:
        main = _main_language(passage for clip in clips for passage in heard.get(clip, []))
        for clip in clips:
            passages = heard.get(clip, [])
            if passages and all(p.language != main and p.language_chance < _SURE_OF_LANGUAGE for p in passages):
                strays[main].append(clip)
    for language, clips in strays.items():
        heard |= hear(clips, in_language(transcriber, language))
    return heard


def _transcribe_all(transcriber: Fingerprint, how: Extraction, clips: Sequence[Clip]) -> list[list[Passage] | None]:
    results = clip_steps(clips, transcriber, how.device, how.cached)
    return [None if isinstance(steps, UnreadableMedia) else words.from_bytes(steps) for steps in results]


def _with_cells(store: Store, cells: list[list[Cells]]) -> Store:
    """Each row repeated for each of its parts. A cell that cutting didn't set keeps the row's own value."""
    parts = list(chain.from_iterable(cells))
    if len(parts) > len(store):
        store = store.select(np.arange(len(store)).repeat([len(of_row) for of_row in cells]))
    columns = (pl.Series(name, [part.get(name) for part in parts], kind) for name, kind in _TYPES.items())
    merged = [new.fill_null(store.column(new.name).cast(new.dtype)) for new in columns if new.count()]
    return replace(store, samples=store.samples.with_columns(merged))
