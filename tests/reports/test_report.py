"""The report, opened from disk in a real browser."""

from contextlib import ExitStack

import polars as pl
import pytest
from browsers import PHONE, column, fits_its_width, launched, opened, snap
from playwright.sync_api import expect
from scored_tables import scored, teams_over_time

from tenor.reports import highlights
from tenor.reports.pages import prediction_page, summary_page
from tenor.reports.summary import Summary

SCALE = (-3, 3)


class WordModel:
    """Scores a sentence by whether it says good or bad."""

    def __init__(self):
        self.asked = []

    def predict(self, *, text, cache):
        assert not cache
        self.asked += text
        return scored([2 * ("good" in sentence) - 2 * ("bad" in sentence) for sentence in text])


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    with ExitStack() as pages:

        def show(html):
            (tmp_path / "report.html").write_text(html, encoding="utf-8")
            return pages.enter_context(opened(browser, (tmp_path / "report.html").as_uri()))

        yield show


def test_the_answer_comes_first_with_the_group_that_got_worse(show):
    table = teams_over_time(drop=1.5)
    page = show(summary_page(Summary(table, SCALE, ["team", "week"])))
    parts = page.locator("section[id]").evaluate_all("parts => parts.map(part => part.id)")
    assert parts[:4] == ["answer", "trend", "groups", "quotations"]
    expect(page.locator("#answer .counts .negative")).to_contain_text(str((table["label"] == "negative").sum()))
    expect(page.locator("#worse li")).to_contain_text(["billing"])
    expect(page.locator("#trend .point")).to_have_count(12)
    expect(page.locator(".group").first).to_contain_text("billing")
    expect(page.locator("blockquote").first).to_have_text(table.sort("score", maintain_order=True)["text"][0])
    expect(page.locator("#people")).to_have_count(0)
    page.set_viewport_size(PHONE)
    assert fits_its_width(page)
    snap(page, "report-phone")


def test_the_histogram_colours_rows_by_their_labels(show):
    page = show(prediction_page(scored([0.1] * 20 + [-0.1] * 5 + [2] * 3 + [-3]), SCALE))
    bars = page.locator(".histogram rect").evaluate_all("bars => bars.map(b => [b.classList[0], +b.dataset.count])")
    assert bars == [["negative", 1], ["neutral", 5], ["neutral", 20], ["positive", 3]]


def test_a_recording_has_a_lane_per_speaker_and_the_warning_about_people(show):
    turns = {"speaker": ["agent", "customer"] * 2, "start": [0.0, 5, 10, 15], "end": [5.0, 10, 15, 20]}
    page = show(prediction_page(scored([2, -2, 1, -0.001], **turns).with_columns(id=pl.lit("call.wav")), SCALE))
    expect(page.locator(".recording h3")).to_have_text(["agent", "customer"])
    expect(page.locator(".lane").last.locator(".bar.negative")).to_have_attribute("x", "25.00%")
    expect(page.locator(".lane").first.locator(".axis")).to_have_text(["−3", "0", "3"])
    expect(page.locator("#people")).to_be_visible()
    assert column(page, "score")[-1] == "0.00"


def test_sentences_are_coloured_and_a_text_that_pulls_both_ways_is_mixed(show):
    texts = ["😀 The food was good. We paid. The service was bad.", "It was good. Very good.", "Just bad."]
    page = show(prediction_page(scored([0, 2, -2], text=texts), SCALE, model := WordModel()))
    assert "Just bad." not in model.asked
    for place in (".rows tbody tr:first-child", "figure:has(.badge)"):
        expect(page.locator(f"{place} .very-positive")).to_have_text("😀 The food was good.")
        expect(page.locator(f"{place} .very-negative")).to_have_text("The service was bad.")
    page.get_by_label("Show").select_option("mixed")
    assert column(page, "id") == ["1"]


def test_rows_of_sentences_are_mixed_together(show):
    table = scored([2, -2, 2, 1], id=list("aabb"), text=["Good.", "Bad.", "Good.", "Fine."])
    page = show(prediction_page(table, SCALE))
    page.get_by_label("Show").select_option("mixed")
    assert column(page, "id") == ["a", "a"]


def test_scoring_sentences_has_a_bounded_cost_and_serves_the_quotations_first(monkeypatch):
    monkeypatch.setattr(highlights, "MOST_SENTENCES", 10)
    model, texts = WordModel(), ["Fine. Fine."] * 99 + ["So bad. Really bad."]
    prediction_page(scored([0] * 99 + [-2], text=texts), SCALE, model)
    assert len(model.asked) == 10 and "So bad." in model.asked


def test_users_text_stays_text(show):
    markup = "</script><script>document.title='run'</script><img src=x onerror=alert(1)><!--"
    table = scored([-2, 2, 1] * 3, text=[markup] * 9, **{markup: [markup, "b", "c"] * 3})
    page = show(summary_page(Summary(table, SCALE, [markup])))
    assert column(page, "text") == [markup] * 9
    expect(page.locator("blockquote").first).to_have_text(markup)
    expect(page.locator("#groups h2")).to_contain_text(markup)
    expect(page.locator("img")).to_have_count(0)
    assert page.title() != "run"


def test_a_hundred_thousand_rows_can_be_sorted_searched_and_paged(show):
    table = teams_over_time(100_000).with_columns(**{"2024": pl.int_range(pl.len(), 0, -1).cast(pl.String)})
    page = show(prediction_page(table, SCALE))
    expect(page.get_by_role("status")).to_have_text("1 to 25 of 100,000")
    page.get_by_role("button", name="score", exact=True).click()
    assert column(page, "id")[0] == table.sort("score")["id"][0]
    page.get_by_role("button", name="2024").click()
    page.get_by_role("button", name="Next").click()
    assert column(page, "id")[:2] == ["99975", "99974"]
    page.get_by_label("Search").fill("remark 77777.")
    assert column(page, "text") == ["Remark 77777."]


def test_a_table_without_any_score_still_gives_a_report(show):
    page = show(prediction_page(scored([None]).with_columns(error=pl.lit("It is damaged.")), SCALE))
    assert column(page, "error") == ["It is damaged."]
