"""The manual's examples run, its links lead somewhere, and its reference is current."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
import typer.main
from conftest import ROOT
from servers import serving

from tenor.cli.commands import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = r"[+-]?\d+\.\d+"


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def commands(code):
    return filter(None, (shlex.split(line, comments=True) for line in code.splitlines()))


def assert_alike(printed, shown):
    """Processors round differently, and 8-bit arithmetic magnifies that a little."""
    assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", shown).split(), printed
    numbers = [list(map(float, re.findall(NUMBER, text))) for text in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], abs=0.15), printed


# The guide writes files and installs a package, so scripts/check_install.sh follows it, outside the checkout.
EXAMPLES = [page for page in PAGES if blocks(page, "bash", "python", "console") and page.stem != "adding-a-method"]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(page, cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    names = {"__name__": "example"}

    def run(words):
        status, printed, notices = cli(*words[1:])
        assert (words[0], status) == ("tenor", 0), notices
        return printed

    with ExitStack() as servers:
        for language, code in blocks(page, "bash", "python", "console"):
            if language == "python":
                exec(code, names)
            for example in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:] if language == "console" else []:
                typed, _, shown = example.partition("\n")
                assert_alike(run(shlex.split(typed)), shown)
            for words in commands(code) if language == "bash" else []:
                if words[:2] == ["tenor", "serve"]:
                    url = servers.enter_context(serving(tmp_path)).url
                elif words[0] == "curl":
                    line = [word.replace("http://127.0.0.1:8000", url) for word in words]
                    reply = json.loads(subprocess.check_output([*line, "--fail", "--silent", "--noproxy", "*"]))
                    assert all(row["score"] is not None for row in (reply if isinstance(reply, list) else [reply]))
                else:
                    run(words)


def test_commands_that_are_not_run_have_real_options():
    known = typer.main.get_command(app).commands
    lines = [words for page in PAGES for _, code in blocks(page, "sh") for words in commands(code) if "tenor" in words]
    assert lines
    for words in lines:
        name, *rest = words[words.index("tenor") + 1 :]
        assert {w for w in rest if w.startswith("--")} <= {o for p in known[name].params for o in p.opts}, words


def test_the_plan_shown_is_the_example():
    assert blocks(ROOT / "docs/reproducing.md", "toml") == [("toml", (ROOT / "examples/plan.toml").read_text())]


def test_the_reference_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "scripts/write_reference.py"], text=True)
    assert written == (ROOT / "docs/reference.md").read_text(), "python scripts/write_reference.py > docs/reference.md"


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (page.name, anchor)
