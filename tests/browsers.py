"""A real browser for a test: Chromium, or the Firefox whose path is in TENOR_TEST_FIREFOX.

TENOR_SCREENSHOTS names a folder for pictures of the pages.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 980, "height": 860}, {"width": 360, "height": 740}


@contextmanager
def launched():
    if firefox := os.environ.get("TENOR_TEST_FIREFOX"):
        with sync_playwright() as playwright:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        return
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, url):
    """The page must raise no error, and ask nothing of any other place."""
    page, problems = browser.new_page(viewport=DESKTOP), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.removeprefix("blob:").startswith((url, "data:")) or problems.append(r.url))
    page.set_default_timeout(240_000)
    page.goto(url)
    try:
        yield page
    finally:
        page.close()
    assert not problems


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def snap(page, name):
    if folder := os.environ.get("TENOR_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def column(page, kind):
    """The cells in view of the table of rows."""
    return page.locator(f".rows td.{kind}").all_inner_texts()
