import json
import shutil

import pytest

from tenor.data.readers.inputs import Reader, read_input
from tenor.system.errors import TenorError

ZOOM = """WEBVTT

1
00:00:01.000 --> 00:00:03.000
Ana Ruiz (she/her): The build is green: all of it.

2
00:00:03.500 --> 00:00:05.000
bo.chen: Mine is still

3
00:00:05.000 --> 00:00:06.250
bo.chen: broken, since 10:30.
"""
TEAMS = """\ufeffWEBVTT

NOTE duration:"00:00:06"

0f3a/12-0
00:01.000 --> 00:03.000
<v Ana Ruiz (she/her)>The build is green:
all of it.</v>

0f3a/13-0
00:03.500 --> 00:05.000
<v.loud bo.chen>Mine is <i>still</i></v>

NOTE Confidence: 0.8

0f3a/13-1
00:05.000 --> 00:06.250
<v bo.chen>broken, since 10:30.</v>
""".replace("\n", "\r\n")
SRT = ZOOM.removeprefix("WEBVTT\n\n").replace(".000", ",000").replace(".500", ",500").replace(".250", ",250")
YOUTUBE = """WEBVTT
Kind: captions
Language: en

00:00:00.000 --> 00:00:01.990 align:start position:0%
\x20
this<00:00:00.400><c> phone</c><00:00:00.900><c> is</c>

00:00:01.990 --> 00:00:02.000 align:start position:0%
this phone is
\x20

00:00:02.000 --> 00:00:03.990 align:start position:0%
this phone is
really<00:00:02.500><c> good</c>

00:00:03.990 --> 00:00:04.000 align:start position:0%
really good
\x20

00:00:04.000 --> 00:00:07.000 align:start position:0%
really good
[Music]

00:00:07.000 --> 00:00:09.000 align:start position:0%
[Music]
&gt;&gt; salt<00:00:07.500><c> &amp; pepper</c>
"""


def turns(path, **options):
    store = Reader(**options).read(path)
    return list(zip(store.column("speaker"), *(store.samples[name] for name in ("start", "end", "text")), strict=True))


@pytest.mark.parametrize(("name", "content"), [("zoom.vtt", ZOOM), ("teams.vtt", TEAMS), ("zoom.srt", SRT)])
def test_meeting_transcripts_give_whole_sentences_with_their_speakers(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert turns(tmp_path / name) == [
        ("Ana Ruiz (she/her)", 1.0, 3.0, "The build is green: all of it."),
        ("bo.chen", 3.5, 6.25, "Mine is still broken, since 10:30."),
    ]


def test_rolling_captions_say_everything_once(tmp_path):
    (tmp_path / "a.vtt").write_text(YOUTUBE)
    assert turns(tmp_path / "a.vtt") == [(None, 0, 3.99, "this phone is really good"), (None, 7, 9, "salt & pepper")]


def test_plain_subtitles_keep_repeats_colons_and_numbers(tmp_path):
    said = ["No.", "No.", "Warning: it bites.", "42"]
    cues = (f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{words}\n" for n, words in enumerate(said))
    (tmp_path / "a.srt").write_text("\n".join(cues))
    assert turns(tmp_path / "a.srt") == [(None, n, n + 1, words) for n, words in enumerate(said)]


@pytest.mark.parametrize("name", ["talk.vtt", "talk.en.vtt"])
def test_subtitles_beside_a_recording_supply_its_turns(tmp_path, name):
    (tmp_path / name).write_text(ZOOM)
    for recording in ("other.mp3", "talk.mp4"):
        (tmp_path / recording).touch()
    store = read_input(tmp_path)
    assert store.samples.select("id", "speaker", "start").rows() == [
        ("other.mp3", None, None),
        ("talk.mp4", "Ana Ruiz (she/her)", 1.0),
        ("talk.mp4", "bo.chen", 3.5),
    ]
    assert turns(tmp_path / "other.mp3", subtitles=tmp_path / name) == turns(tmp_path / name)
    assert read_input({"video": [str(tmp_path / "talk.mp4")], "text": ["Known"]}).texts == ["Known"]
    with pytest.raises(TenorError, match="one recording"):
        turns(tmp_path, subtitles=tmp_path / name)


def post(login, body, day, time="createdAt"):
    return {"author": {"login": login}, "body": body, time: f"2026-03-0{day}T10:00:00Z"}


def test_the_github_clis_issues_and_pull_requests(tmp_path):
    pull = post("ana", "", 1) | {
        "number": 7,
        "title": "Faster start",
        "comments": [post("github-actions", "Build failed", 2), post("", "Nice", 4), post("helper", "Rebased", 5)],
        "reviews": [post("bo", "Too risky", 3, "submittedAt"), post("cy", "", 3, "submittedAt")],
    }
    bump = post("app/helper", "Bumps a version", 1) | {"number": 8, "comments": [post("talbot", "Fine", 2)]}
    expected = [
        ("7", "ana", "2026-03-01T10:00:00Z", "Faster start"),
        ("7", "bo", "2026-03-03T10:00:00Z", "Too risky"),
        ("7", "ghost", "2026-03-04T10:00:00Z", "Nice"),
        ("8", "talbot", "2026-03-02T10:00:00Z", "Fine"),
    ]
    (tmp_path / "list.json").write_text(json.dumps([pull, bump]))
    (tmp_path / "view.json").write_text(json.dumps(bump))
    for name, rows in {"list.json": expected, "view.json": expected[3:]}.items():
        assert read_input(tmp_path / name).samples.select("thread", "speaker", "time", "text").rows() == rows


def test_other_json_with_a_number_and_a_body_is_a_plain_table(tmp_path):
    (tmp_path / "sms.json").write_text('[{"number": 5550100, "body": "Thanks"}]')
    with pytest.raises(TenorError, match="it has number, body"):
        read_input(tmp_path / "sms.json")


def test_a_slack_export_as_a_folder_a_zip_a_channel_or_a_day(tmp_path):
    users = [{"id": "U1", "name": "ana", "profile": {"real_name": "Ana Ruiz"}}, {"id": "U9", "is_bot": True}]
    posts = [
        {"user": "U2", "text": "<@U1> see <https://a.test|this> &amp; <#C1|ops>", "user_profile": {"name": "bo"}},
        {
            "user": "U1",
            "text": "&gt; it broke\nNo: ```ok```",
            "thread_ts": "86400.000100",
            "subtype": "thread_broadcast",
        },
        {"user": "U3", "text": "<@U3> has joined the channel", "subtype": "channel_join"},
        {"bot_id": "B1", "text": "Deploy failed"},
        {"user": "U9", "text": "Reminder"},
    ]
    day = tmp_path / "export/eng/1970-01-02.json"
    day.parent.mkdir(parents=True)
    day.write_text(json.dumps([{"type": "message", "ts": f"{86400 + n}.000100"} | p for n, p in enumerate(posts)]))
    (tmp_path / "export/users.json").write_text(json.dumps(users))
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    for source in (tmp_path / "export", archive, day.parent, day):
        assert read_input(source).samples.select("thread", "speaker", "time", "text").rows() == [
            ("eng/86400.000100", "bo", "1970-01-02T00:00:00Z", "@Ana_Ruiz see [this](https://a.test) & #ops"),
            ("eng/86400.000100", "Ana Ruiz", "1970-01-02T00:00:01Z", "> it broke\n\nNo: \n```\nok\n```"),
        ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.vtt", "WEBVTT\n"),
        ("a.zip", "not a zip"),
        ("a.json", '[{"number": 1, "comments": []}, 5]'),
        ("a.json", '[{"number": 1, "body": "x", "comments": [{"author": "bo", "body": 3}]}]'),
        ("a.json", '[{"type": "message", "ts": "soon", "text": "x"}]'),
    ],
)
def test_broken_conversations_get_a_message(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(TenorError, match=name):
        read_input(tmp_path / name)
