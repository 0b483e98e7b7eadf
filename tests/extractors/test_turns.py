"""Who speaks when: by channel, and by voice."""

import numpy as np
import pytest
from media_files import dialogue, music, said, write_sound
from scipy.signal import fftconvolve
from synthetic import CPU

from tenor.extractors import decoding, pretrained
from tenor.extractors.decoding import Clip
from tenor.extractors.sound import sentences, speakers, turns, voiceprints
from tenor.extractors.sound.speech import FRAME_RATE
from tenor.extractors.sound.words import Word
from tenor.system.errors import PretrainedUnavailable

TALK = ("wonderful", "crashed", "clean", "awful")


def turns_of(path, count=None):
    clip = Clip(str(path))
    return turns.turns(clip, turns.who_speaks(clip, count, CPU), decoding.duration(clip.path), has_picture=False)


def late(samples, seconds):
    return np.pad(samples, (int(seconds * 16_000), 0))[: len(samples)]


def hall(samples):
    response = np.random.default_rng(0).normal(size=16_000) * np.logspace(0, -3, 16_000)
    return fftconvolve(samples, response / np.linalg.norm(response))[: len(samples)]


ONE_VOICE = {
    "panned": lambda voice: (voice, 0.2 * voice),
    "opposite phase": lambda voice: (voice, -voice),
    "one side": lambda voice: (voice, 0 * voice),
    "music beside": lambda voice: (voice, music(14)[: len(voice)]),
    "music under": lambda voice: (voice + music(14)[: len(voice)], voice + music(15)[-len(voice) :]),
    "echo": lambda voice: (voice, late(voice, 0.4)),
    "late, louder echo": lambda voice: (0.2 * voice, late(voice, 1.2)),
    "hall": lambda voice: (voice, hall(voice)),
    "gated bleed": lambda voice: (voice, 0.1 * voice * (np.abs(voice) > 0.05)),
}
TWO_PARTIES = {
    "clean": lambda a, b: (a, b),
    "bleed": lambda a, b: (a + 0.2 * b, b + 0.2 * a),
    "one is quiet": lambda a, b: (a, 0.05 * b),
    "echo": lambda a, b: (a + 0.2 * late(b, 0.3), b + 0.2 * late(a, 0.3)),
}


@pytest.mark.parametrize("kind", ONE_VOICE)
def test_one_voice_never_becomes_two_speakers(tmp_path, kind):
    path = write_sound(tmp_path / "a.wav", ONE_VOICE[kind](dialogue(*TALK)[0].sum(0)), layout="stereo")
    assert {turn.speaker for turn in turns_of(path)} == {None}


@pytest.mark.parametrize("kind", TWO_PARTIES)
def test_a_party_per_channel_gives_its_turns(tmp_path, kind):
    channels, changes = dialogue(*TALK)
    found = turns_of(write_sound(tmp_path / "a.wav", TWO_PARTIES[kind](*channels), layout="stereo"))
    assert [(turn.speaker, turn.clip.channel) for turn in found] == [("channel 1", 0), ("channel 2", 1)] * 2
    assert [turn.clip.start for turn in found[1:]] == pytest.approx(list(changes), abs=0.4)


def test_an_interruption_is_a_turn_of_its_own_and_does_not_end_the_other(tmp_path):
    channels, _ = dialogue("crashed", "clean")
    channels[1, 8000:24_000] = said("awful")[:16_000]
    path = write_sound(tmp_path / "a.wav", channels, layout="stereo")
    first, second, _ = turns_of(path)
    assert first.clip.start < second.clip.start < second.clip.end < first.clip.end
    assert [turn.speaker for turn in turns_of(path, 1)] == [None]


def test_two_voices_in_one_channel_are_told_apart_only_when_asked(tmp_path):
    channels, changes = dialogue(*TALK, deep=True)
    path = write_sound(tmp_path / "a.wav", channels.sum(0))
    found = turns_of(path, 2)
    assert [turn.speaker for turn in found] == ["speaker 1", "speaker 2"] * 2
    assert [turn.clip.start for turn in found[1:]] == pytest.approx(list(changes), abs=0.4)
    assert [turn.speaker for turn in turns_of(path)] == [None]


def test_more_speakers_than_there_is_speech(tmp_path):
    assert turns_of(write_sound(tmp_path / "a.wav", np.zeros(16_000)), 3) == []
    assert len(turns_of(write_sound(tmp_path / "a.wav", said("awful")), 20)) == 1


def test_a_real_call_has_most_of_its_speech_with_the_right_speaker(data):
    times, found = np.arange(0, 30, 0.01), turns_of(data / "speakers/call.opus", 2)
    truth, given = np.zeros((2, 2, len(times)), bool)
    for line in map(str.split, (data / "speakers/call.rttm").read_text().splitlines()):
        truth[int(line[7][-1])] |= (times >= float(line[3])) & (times < float(line[3]) + float(line[4]))
    for turn in found:
        given[int(turn.speaker[-1]) - 1] |= (times >= turn.clip.start) & (times < turn.clip.end)
    assert max((truth & order).any(0)[truth.any(0)].mean() for order in (given, given[::-1])) > 0.85


def test_a_change_of_speaker_must_pay_for_itself():
    scores = np.array([[1.0, 0], [0, 0.9], [1, 0], [0, 3]])
    assert speakers.likeliest_path(scores, np.full(4, 0.4)).tolist() == [0, 1, 0, 1]
    assert speakers.likeliest_path(scores, np.full(4, 0.6)).tolist() == [0, 0, 0, 1]


def test_other_weights_for_voices_are_refused(tmp_path, monkeypatch):
    (tmp_path / "resemblyzer").mkdir()
    (tmp_path / "resemblyzer/pretrained.pt").write_bytes(b"something else")
    monkeypatch.setenv("TENOR_MODELS", str(tmp_path))
    with pytest.raises(PretrainedUnavailable, match="doesn't have the SHA-256"):
        pretrained.file_in_wheel(*voiceprints._WEIGHTS)


def rows(seconds, words, pauses, speaker=None):
    times = np.arange(0, seconds, 1 / FRAME_RATE)
    chances = 1.0 - np.any([(times >= start) & (times < end) for start, end in pauses], axis=0)
    turn = turns.Turn(Clip("a.wav", 100, 100 + seconds), speaker, chances)
    timed = [Word(text, 100 + time, 100 + time) for text, time in words.items()]
    return [(round(clip.end - 100, 1), text) for clip, text in sentences.rows(turn, timed, "en")]


def test_rows_end_with_sentences_and_not_at_a_longer_hesitation():
    words, pauses = {" Dr.": 0.5, " Lee": 1, " helped.": 3.5, " Rude": 5, " staff!": 6}, [(1.5, 3), (4, 4.4)]
    assert rows(7, words, pauses) == [(4.2, "Dr. Lee helped."), (7, "Rude staff.")]
    assert rows(7, words, pauses, "channel 1") == [(7, "Dr. Lee helped. Rude staff.")]
    assert len(rows(9, words, pauses, "channel 1")) == 2
    assert rows(7, {" 很": 1, "好。": 3.5, "太": 5, "差了": 6}, pauses) == [(4.2, "很好。"), (7, "太差了")]


def test_speech_without_punctuation_is_cut_at_its_pauses():
    assert rows(24, {" a": 1, " b": 9, " c": 12}, [(10, 11)]) == [(10.5, "a b"), (24, "c")]
