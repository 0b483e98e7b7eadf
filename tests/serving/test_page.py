"""The served page in real Chromium, with the bundled model."""

import base64
import csv
import io
import json
import random
from contextlib import contextmanager

import av
import numpy as np
import openpyxl
import pytest
from browsers import PHONE, column, fits_its_width, launched, opened, snap
from conftest import ROOT
from media_files import write_sound
from PIL import Image
from playwright.sync_api import expect
from servers import begin_upload, held_up, serving, uploads_waiting, wait_until

TOKEN = "open sésame"
SPOKEN, REVIEW = ROOT / "examples/spoken.mp3", ROOT / "examples/review.mp3"
expect.set_options(timeout=240_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page"), "--max-upload", 8, TENOR_TOKEN=TOKEN) as running:
        running.client.headers.update({b"authorization": f"Bearer {TOKEN}".encode()})
        yield running


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """Signed in by keyboard alone."""
    with opened(browser, server.url) as page:
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.insert_text(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#text")).to_be_focused()
        yield page


def drop(page, files):
    """`files` maps names to contents."""
    encoded = {n: base64.b64encode(c.encode() if isinstance(c, str) else c).decode() for n, c in files.items()}
    script = """files => {
        const data = new DataTransfer();
        for (const [name, content] of Object.entries(files))
            data.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt(0))], name));
        return data;
    }"""
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(script, encoded)})


def score_text(page, text):
    page.locator("#text").fill(text)
    page.get_by_role("button", name="Score", exact=True).click()


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


@contextmanager
def requests_to(page, ending):
    made = []
    page.on("request", lambda request: request.url.partition("?")[0].endswith(ending) and made.append(request))
    yield made


def test_the_token_is_asked_first_refused_if_wrong_and_remembered_for_the_tab(browser, server):
    with opened(browser, server.url) as page:
        expect(page.locator("#text")).to_be_hidden()
        expect(page.locator("#sign-in-problem")).to_be_empty()
        page.get_by_label("Token").fill("guess")
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in-problem")).to_contain_text("wrong")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#text")).to_be_visible()
        page.reload()
        score_text(page, "What a wonderful day.")
        expect(page.locator("#label")).to_have_text("positive")


def test_a_typed_text_shows_its_score_and_its_sentences_on_a_phone(page, server):
    page.set_viewport_size(PHONE)
    typed = "<img src=x onerror=alert(1)> I love the food! The service was terrible. " + "a" * 80
    score_text(page, typed)
    expect(page.locator("#words")).to_contain_text(typed)
    expect(page.locator("#words .very-negative").first).to_contain_text("terrible")
    expect(page.locator("#words .badge")).to_have_text("mixed")
    row = server.client.post("/v1/predict", json={"text": typed}).json()
    assert float(page.locator("#score").inner_text().replace("−", "-")) == pytest.approx(row["score"], abs=0.0051)
    expect(page.locator("#score")).to_be_in_viewport()
    expect(page.locator("#switches")).to_be_hidden()
    assert fits_its_width(page)
    assert page.evaluate("import('./page/rows.js').then(({ signed }) => signed(-0.001))") == "0.00"
    snap(page, "text-phone")


def test_a_caption_and_a_picture_give_one_score_in_either_order(page):
    Image.new("RGB", (64, 64), "gold").save(picture := io.BytesIO(), "png")
    page.locator("#text").fill("What a horrible day.")
    drop(page, {"sun.png": picture.getvalue()})
    expect(page.locator("#switches label")).to_contain_text(["words", "picture"])
    expect(page.locator("#label")).to_have_text("negative")
    score_text(page, "What a wonderful day.")
    expect(page.locator("#label")).to_have_text("positive")
    expect(page.locator("#switches label")).to_contain_text(["words", "picture"])
    expect(page.get_by_alt_text("sun.png")).to_be_visible()
    snap(page, "picture")


def test_several_files_each_get_a_result_or_an_error_by_name(page):
    drop(page, {"broken.mp4": "no video", "a.csv": "text\nI love it.\nGreat!\n", "b.txt": "This is awful.\n"})
    lines = page.locator("#tasks li")
    expect(lines).to_contain_text(["broken.mp4", "2 positive", "negative", "3 rows"])
    expect(lines.first.get_by_role("alert")).to_contain_text("broken.mp4")
    page.get_by_role("button", name="All together").click()
    expect(page.locator("#answer .counts")).to_contain_text("1 negative")
    assert column(page, "own") == ["a.csv", "a.csv", "b.txt"]
    assert page.locator("#file").get_attribute("multiple") is not None
    snap(page, "several")


def test_the_same_file_can_be_chosen_twice(page, tmp_path):
    for text, label in [("I love it.", "positive"), ("I hate it.", "negative")]:
        (tmp_path / "a.txt").write_text(text)
        page.set_input_files("#file", tmp_path / "a.txt")
        expect(page.locator("#label")).to_have_text(label)
        assert page.locator("#file").input_value() == ""


def test_a_workbooks_sheet_and_column_are_picked_and_it_comes_back_with_scores(page):
    book = openpyxl.Workbook()
    book.active.append(["Text"])
    book.active.append(["Notes on the survey."])
    sheet, names = book.create_sheet("Answers"), [f"q{n}" for n in range(14)]
    for row in (
        [],
        [None, "Survey of May"],
        [None, "Text", *names, "Comment"],
        [None, "n/a", *range(14), "I love it."],
        [],
        [None, "n/a", "=1+1", *range(13), "This is awful."],
    ):
        sheet.append(row)
    sheet["C4"].number_format = "0.00%"
    book.save(content := io.BytesIO())
    drop(page, {"survey.xlsx": content.getvalue()})
    page.locator("#sheet").select_option("Answers")
    page.get_by_label("Column of texts").select_option("Comment")
    expect(page.locator("#preview .picked")).to_have_text(["Comment", "I love it.", "This is awful."])
    snap(page, "picker")
    page.get_by_role("button", name="Score this column").click()
    expect(page.locator(".rows td.text")).to_have_text(["I love it.", "This is awful."])
    name, content = downloaded(page, "Download with scores")
    returned = openpyxl.load_workbook(io.BytesIO(content))
    assert (name, returned.sheetnames) == ("survey-scored.xlsx", book.sheetnames)
    before, after = list(sheet.values), list(returned["Answers"].values)
    assert [row[:17] for row in after] == before and returned["Answers"]["C4"].number_format == "0.00%"
    assert [row[18] for row in after] == [None, None, "label", "positive", None, "negative"]


def test_many_rows_get_an_answer_and_can_be_sorted_searched_grouped_and_downloaded(page):
    texts = random.Random(0).choices(["I love it.", "Thanks, great work!", "It arrived on Monday."], k=619)
    lines = [f"{n};{'ab'[n % 2]};{text}" for n, text in enumerate([*texts, "=This is awful, I hate it"])]
    drop(page, {"feedback.csv": "\n".join(["2024;Team;Comment", *lines])})
    expect(page.get_by_label("Column of texts")).to_have_value("Comment")
    page.get_by_role("button", name="Score this column").click()
    expect(page.locator("#answer .counts")).to_contain_text("Of 620 rows: 1 negative")
    expect(page.locator("#panels")).to_be_hidden()
    page.get_by_role("button", name="score", exact=True).click()
    assert column(page, "own")[:2] == ["619", "b"]
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#rows [role=status]")).to_have_text("26 to 50 of 620")
    page.get_by_label("Search").fill("monday")
    expect(page.locator("#rows [role=status]")).to_contain_text(f"of {texts.count('It arrived on Monday.')}")
    snap(page, "sheet")
    page.set_viewport_size(PHONE)
    for name, count in [("2024", 30), ("Team", 2)]:
        page.get_by_label("Compare by").select_option(name)
        expect(page.locator(".group")).to_have_count(count)
    expect(page.locator(".group").first).to_be_in_viewport()
    assert fits_its_width(page)
    name, content = downloaded(page, "Download with scores")
    rows = list(csv.reader(content.decode().splitlines(), delimiter=";"))
    assert (name, rows[0][:5]) == ("feedback-scored.csv", ["2024", "Team", "Comment", "score", "label"])
    assert [";".join(row[:3]) for row in rows[1:-1]] == lines[:-1] and rows[-1][2].startswith("'=")
    assert b"I hate it" in downloaded(page, "Download report")[1]


def test_switching_a_modality_off_gives_the_score_without_it(page, server):
    score_text(page, "An earlier try, which is not what the recording says.")
    expect(page.locator("#label")).to_be_visible()
    page.set_input_files("#file", SPOKEN)
    page.get_by_role("checkbox", name="voice").focus()
    expect(page.locator("#words")).not_to_contain_text("earlier try")
    page.get_by_role("checkbox", name="words").press("Space")
    files = {"file": ("a.mp3", SPOKEN.read_bytes())}
    (alone,) = server.client.post("/v1/predict?without=text", files=files).json()
    (shown,) = json.loads(downloaded(page, "Download JSON")[1])
    assert shown["score"] == pytest.approx(alone["score"], abs=1e-3)
    assert float(page.locator("#score").inner_text().replace("−", "-")) == pytest.approx(alone["score"], abs=0.006)
    page.get_by_role("checkbox", name="voice").press("Space")
    expect(page.locator("#label")).to_have_text("no score")


def test_a_talks_rows_come_with_progress_and_its_timeline_and_player_follow_each_other(page):
    page.evaluate("""() => {
        window.seen = [];
        const rows = document.getElementsByClassName("text");
        const note = () => seen.push([document.querySelector("progress")?.value, rows.length - 1]);
        new MutationObserver(note).observe(document.body, { childList: true, subtree: true });
    }""")
    page.set_input_files("#file", REVIEW)
    turns = page.locator(".lane g")
    expect(page.locator("#answer .counts")).to_be_visible()
    assert any(share and 0 < rows < turns.count() for share, rows in page.evaluate("seen"))
    page.set_viewport_size(PHONE)
    page.locator("#rows button.link").last.click()
    expect(page.locator("#score")).to_be_in_viewport()
    expect(turns.last).to_contain_class("current")
    assert page.locator("audio").evaluate("player => player.currentTime") > 15
    page.locator("audio").evaluate("player => player.currentTime = 1")
    expect(turns.first).to_contain_class("current")
    assert fits_its_width(page)
    snap(page, "talk-phone")


def test_a_recording_dropped_with_its_subtitles_has_a_lane_per_speaker(page):
    cues = "WEBVTT\n\n00:00.000 --> 00:01.500\n<v Al>Wonderful!\n\n00:01.500 --> 00:03.000\n<v Bo>I hate this.\n"
    drop(page, {"call.mp3": REVIEW.read_bytes(), "call.vtt": cues})
    expect(page.locator(".recording h3")).to_have_text(["Al", "Bo"])
    expect(page.locator("#people")).to_be_visible()
    page.locator(".lane").last.locator("g").click()
    expect(page.locator("#words")).to_have_text("I hate this.")
    assert b"I hate this." in downloaded(page, "Download with scores")[1]


def test_a_file_that_the_browser_cant_play_says_so(page, tmp_path):
    write_sound(tmp_path / "old.flv", np.zeros(44_100), 44_100, codec="adpcm_swf")
    assert av.open(tmp_path / "old.flv").format.name == "flv"
    page.set_input_files("#file", tmp_path / "old.flv")
    expect(page.locator("#player")).to_contain_text("FLV")
    expect(page.locator("video")).to_have_count(0)


def test_waiting_work_is_sent_once_and_can_be_cancelled_and_a_full_queue_is_said_plainly(page, server):
    with held_up(server):
        # Another client's request is the one under way, so cancelling doesn't cost the server its worker.
        others = [begin_upload(server)]
        wait_until(lambda: uploads_waiting(server) == 1)
        with requests_to(page, "stream") as made:
            page.set_input_files("#file", SPOKEN)
            expect(page.locator("#tasks")).to_contain_text("1 other")
            page.locator("#text").press("Enter")
            page.get_by_role("button", name="Cancel").click()
            wait_until(lambda: uploads_waiting(server) == 1)
        assert len(made) == 1
        others += [begin_upload(server) for _ in range(15)]
        wait_until(lambda: uploads_waiting(server) == 16)
        page.get_by_role("button", name="Score", exact=True).click()
        expect(page.locator("#tasks [role=alert]")).to_contain_text("busy")
    assert [connection.getresponse().status for connection in others] == [200] * 16


def test_limits_and_a_lost_server_get_plain_sentences(page):
    problem = page.locator("#tasks [role=alert]")
    page.locator("#text").evaluate("box => box.value = 'a'.repeat(100_001)")
    page.keyboard.press("Enter")
    expect(problem).to_contain_text("too long")
    page.locator("#text").fill("")
    page.set_input_files("#file", {"name": "big.mp4", "mimeType": "video/mp4", "buffer": bytes(9 << 20)})
    expect(problem).to_contain_text("8 MB")
    page.get_by_label("Remove big.mp4").click()
    page.route("**/v1/**", lambda route: route.abort("connectionrefused"))
    score_text(page, "Hello.")
    expect(problem).to_contain_text("can't be reached")
