"""A real support call, with a party per channel."""

import polars as pl
import pytest

import tenor


@pytest.fixture(scope="module")
def call(data):
    folder = data.parent / "cases/conversations"
    return folder, pl.read_csv(folder / "call_turns.csv"), tenor.load()


def test_it_gives_its_eleven_turns_with_the_right_speakers_and_a_negative_customer(call):
    folder, turns, model = call
    table = model.predict(folder / "call.ogg")
    parties = table["speaker"].replace({"channel 1": "agent", "channel 2": "customer"})
    assert parties.to_list() == turns["speaker"].to_list(), table
    assert len(table) == 11
    for edge in ("start", "end"):
        assert table[edge].to_list() == pytest.approx(turns[edge].to_list(), abs=0.5)
    customer, agent = (table["score"].filter(parties == party).mean() for party in ("customer", "agent"))
    assert customer < 0 < agent, table
    assert "cancel my contract" in table["text"][9].lower()


def test_subtitles_and_a_manifest_supply_the_same_turns_under_their_own_names(call, tmp_path):
    folder, turns, model = call
    cue = "00:{start:06.3f} --> 00:{end:06.3f}\n<v {speaker}>{text}\n"
    (tmp_path / "call.vtt").write_text("\n".join(["WEBVTT\n", *(cue.format(**turn) for turn in turns.to_dicts())]))
    subtitled = model.predict(folder / "call.ogg", subtitles=tmp_path / "call.vtt")
    listed = model.predict(folder / "call_turns.csv")
    given = ["speaker", "start", "end", "text"]
    assert subtitled[given].rows() == listed[given].rows() == turns[given].rows()
    assert subtitled["score"].to_list() == listed["score"].to_list()
    assert set(subtitled["modalities"]) == {"text+audio"}
