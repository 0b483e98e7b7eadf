import contextvars

import pytest

import tenor
from tenor.system.wording import interface, option


@pytest.mark.parametrize(
    ("name", "value", "python", "command", "http"),
    [
        ("without", ["audio"], "without=['audio']", "--without audio", "without=audio"),
        (
            "columns",
            {"text": "My view"},
            "columns={'text': 'My view'}",
            "--column 'text=My view'",
            "text_column=My view",
        ),
        ("label_range", None, "label_range", "--label-range", "label_range"),
    ],
)
def test_each_interface_names_an_option_in_its_own_way(name, value, python, command, http):
    def worded(where):
        interface.set(where)
        return option(name, value)

    assert option(name, value) == python
    assert [contextvars.copy_context().run(worded, where) for where in ("command", "http")] == [command, http]


def test_the_page_names_its_own_controls():
    def worded():
        interface.set("page")
        return option("columns", {"text": "My view"}), option("sheet")

    assert contextvars.copy_context().run(worded) == ("“My view” under “Column of texts”", "“Sheet”")


def test_python_users_are_not_told_of_flags():
    with pytest.raises(tenor.TenorError, match=r"label_range=\(1, 5\)") as raised:
        tenor.train({"text": ["a", "b"], "label": [1, 5]})
    assert "--" not in str(raised.value)
