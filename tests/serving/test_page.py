"""The served page in real Chromium, with the bundled model. TENOR_SCREENSHOTS names a folder for pictures of it."""

import csv
import os
import shutil

import pytest
from conftest import ROOT
from playwright.sync_api import expect, sync_playwright
from servers import serving

import tenor

TOKEN = "open sesame"
expect.set_options(timeout=240_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page"), TENOR_TOKEN=TOKEN) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, server):
    """Signed in by keyboard alone. It must raise no error and ask nothing of any other server."""
    page, problems = browser.new_page(viewport={"width": 980, "height": 860}), []
    page.on("pageerror", problems.append)
    page.on("request", lambda r: r.url.removeprefix("blob:").startswith(server.url) or problems.append(r.url))
    page.goto(server.url)
    page.keyboard.press("Tab")
    page.keyboard.type("What a wonderful day.\n")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.locator("#label")).to_have_text("positive")
    yield page
    page.close()
    assert not problems


def snap(page, name):
    if folder := os.environ.get("TENOR_SCREENSHOTS"):
        page.evaluate("document.getElementById('token-field').hidden = true")
        page.screenshot(path=f"{folder}/{name}.png")


def test_a_typed_text_shows_its_score_and_interval_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    typed = "<img src=x onerror=alert(1)> This is terrible, " + "a" * 80
    page.get_by_label("Type a text").fill(typed)
    page.get_by_role("button", name="Score", exact=True).click()
    expect(page.locator("#words")).to_have_text(typed)
    row = tenor.load().predict(text=typed).row(0, named=True)
    expect(page.locator(".headline")).to_have_text(
        "{score:+.2f} {label} 90% interval {low:+.2f} to {high:+.2f}".format(**row).replace("-", "−")
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    snap(page, "phone")


def test_a_dropped_spreadsheet_is_scored_and_downloaded_with_formulas_inert(page):
    sheet = 'id,Review\na,"=HYPERLINK(""x"") great"\nb,Awful service.\n'
    dropped = page.evaluate_handle(
        "s => { const d = new DataTransfer(); d.items.add(new File([s], 'r.csv')); return d }", sheet
    )
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.get_by_label("Column of texts")).to_be_focused()
    page.keyboard.type("Review\n")
    page.get_by_role("button", name="b", exact=True).click(timeout=240_000)
    expect(page.locator("#label")).to_have_text("negative")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").press("Enter")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["text"] for row in rows] == ['\'=HYPERLINK("x") great', "Awful service."] and float(
        rows[1]["score"]
    ) < 0


def test_switching_a_modality_off_gives_the_score_without_it(page):
    page.set_input_files("#file", ROOT / "examples/spoken.mp3")
    page.get_by_role("checkbox", name="audio").focus(timeout=240_000)
    before = page.locator("#score").inner_text()
    page.get_by_role("checkbox", name="text").press("Space")
    alone = tenor.load().predict(ROOT / "examples/spoken.mp3", without=["text"])["score"][0]
    assert page.locator("#score").inner_text() == f"{alone:+.2f}".replace("-", "−") != before
    page.get_by_role("checkbox", name="audio").press("Space")
    expect(page.locator("#label")).to_have_text("no score")


@pytest.mark.parametrize("kind", ["audio", "video"])
def test_the_timeline_and_the_player_follow_each_other(page, kind, request):
    file = ROOT / "examples/review.mp3" if kind == "audio" else request.getfixturevalue("data") / "clips/mosei_talk.mp4"
    page.get_by_label("Type a text").fill("")
    page.set_input_files("#file", file)
    segments = page.locator("#timeline g")
    segments.nth(2).press("Enter", timeout=240_000)
    start = int(segments.nth(2).get_attribute("aria-label")[2:4])
    assert start > 4 and int(page.locator(kind).evaluate("player => player.currentTime")) == start
    page.locator(kind).evaluate("player => player.currentTime = 1")
    expect(segments.first).to_contain_class("current")
    page.locator(":focus").blur()
    snap(page, kind)
    page.set_viewport_size({"width": 360, "height": 1100})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    snap(page, f"{kind}-phone")
