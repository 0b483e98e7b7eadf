import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import CPU

from tenor.extractors.recipes import DEFAULT
from tenor.extractors.text.encoder import as_read, text_encoder
from tenor.extractors.text.prose import own_prose


def read(text):
    return " ".join(own_prose(text).split())


@pytest.mark.parametrize(
    ("text", "prose"),
    [
        ("Works now.\n```py\nraise Fatal()\n\nabort()\n```\nThanks", "Works now. Thanks"),
        ("Works now.\r\n~~~\r\nfatal\r\n~~~", "Works now."),
        ("- step one\n    ```\n    fatal\n    ```\n- done", "- step one - done"),
        ("Works now.\n```\nnever closed", "Works now."),
        ("> It is awful\n\nFixed.", "Fixed."),
        ("> It is awful\n>> truly\nFixed.", "Fixed."),
        (">It is awful\nFixed.", "Fixed."),
        ("> It is awful\n> 3 times over\n> :(\n\nFixed.", "Fixed."),
        ("Fine.\n\nOn Monday, Ann wrote:\n> It is awful", "Fine."),
        ("Fine.\n-----Original Message-----\nFrom: Ann\nIt is awful", "Fine."),
        ("<!-- Thanks!\n\nWe love you -->\nIt broke.", "It broke."),
        ("<p>It <b>broke</b>.<br/>Again &amp; again</p>", "It broke. Again & again"),
        ("Fine.<blockquote>awful</blockquote><pre>fatal</pre>", "Fine."),
        ("Fine.\n<details open>\n<summary>Log</summary>\n\n```\nfatal\n```\n</details>", "Fine. Log"),
        ("See [the guide](https://example.org/awful) ![shot](https://example.org/a.png)", "See the guide"),
        ("See https://example.org/awful, <https://example.org/bad> or www.example.org/vile.", "See , or ."),
        ("@happy_joy @ann-b it broke, ask hate@example.org", "@user it broke, ask"),
        ("Why use <pre> here? It is awful.", "Why use here? It is awful."),
        ("Use `abort` here\nplease", "Use abort here please"),
        ("Fine.\n2026-01-02 10:00:01 ERROR fatal crash\n[2026-01-02T10:00:02Z] [WARN] bad", "Fine."),
        ('Fine.\nTraceback (most recent call last):\n  File "a.py", line 1\n    die()\nKeyError: 3\nBye', "Fine. Bye"),
    ],
)
def test_only_the_authors_words_are_read(text, prose):
    assert read(text) == prose


@pytest.mark.parametrize(
    "text",
    [
        "Slow.\n>3 hours in the queue",
        "Slow.\n> 3 hours in the queue",
        "Slow.\n>:( and rude",
        "tea > coffee, and 2 < 3 <3",
        "A 5* hotel with 2* service, *not* f***ing worth it & more",
        "First.\n\n    An indented paragraph that I <really hate> & mean.",
        "# 1 shop\n- 1\n1. yes\n---\n[Update]: terrible & late",
        "~~~\nLoved it\nso much",
        "It is awful, and so is List<String>.",
        "¯\\_(ツ)_/¯ it`s ok & fine",
        "> only a quotation",
        "```\nonly code\n```",
        "https://example.org/only-a-link",
    ],
)
def test_plain_prose_loses_nothing_and_no_text_becomes_empty(text):
    assert read(text) == " ".join(text.split())


@given(
    st.lists(st.sampled_from(["good", "bad", " ", "\n", "\n\n", "    ", "a > ", "*", "**", "_", "#", "- ", "&", "1."]))
)
def test_stray_marks_lose_no_word(parts):
    text = "So " + "".join(parts)
    assert [read(text).count(word) for word in ("good", "bad")] == [text.count(word) for word in ("good", "bad")]


@pytest.mark.parametrize(
    ("typed", "same"),
    [
        ("the bill😡", "the bill 😡"),
        ("ok :+1:", "ok 👍"),
        ("ok:-1:", "ok 👎🏽"),
        ("yes ❤️❤️", "yes ❤ ❤"),
        (":rage:", "😡"),
    ],
)
def test_an_emoji_reads_the_same_however_it_is_typed(typed, same):
    first, second = text_encoder(DEFAULT["text"], CPU).tokenize([typed, same])
    assert first == second


def test_every_emoji_has_tokens_of_its_own():
    import emoji

    encoder = text_encoder(DEFAULT["text"], CPU)
    symbols = [s for s in emoji.EMOJI_DATA if len(s) == 1 and ord(s) > 0x2000 and not 0x1F3FB <= ord(s) <= 0x1F3FF]
    tokens = encoder.tokenize([as_read(symbol, DEFAULT["text"]) for symbol in symbols])
    assert [s for s, ids in zip(symbols, tokens, strict=True) if not ids or encoder.unknown_token() in ids] == []
    assert len(set(map(tuple, tokens))) == len(symbols)
