"""The author's own words in a text: without code, logs, quoted replies, markup and addresses."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_MARKUP = re.compile(r"[<>`~&]|\]\(")
# Markdown would take ">3 hours" and ">:(" for quotations, and "<really hate>" for a tag.
_QUOTED = re.compile(r">[\s>]*[^\s>\d=:;._<$€£]")
_TAG = re.compile(
    r"(?i)<(/?)(a|b|blockquote|body|br|center|code|del|details|div|em|font|h\d|head|hr|html|i|img|kbd|li|meta|ol|p|pre"
    r"|s|script|small|span|strong|style|sub|summary|sup|table|tbody|td|th|thead|tr|tt|u|ul|video)"
    r"(\s*/?>|\s+[\w-]+=|\sopen>)"
)
_NOT_PROSE = ("blockquote", "head", "pre", "script", "style")
_INLINE = ("a", "b", "code", "del", "em", "font", "i", "s", "span", "strong", "sub", "sup", "u")
_ATTRIBUTION = re.compile(r"(?i).{,200}\b(wrote|writes|a écrit|escribió|schrieb.{,100}) ?:\s*")
_EARLIER_MAIL = re.compile(
    r"(?im)^-{2,20} ?Original Message ?-{2,20}\s*$|^From: .+\n(?:Sent|Date): .+\n(?:To|Subject): "
)
_LOG_LINES = re.compile(
    r"""(?mx)^[ \t]{,16}(?:
        Traceback\ \(most\ recent\ call\ last\):(?:\n[ \t].*)*(?:\n[\w.]+(?::.*)?$)?
      | at\ [\w$.<>]+\ ?\(.*:\d+\)$
      | \[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d.{,40}?\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\b.*
    )"""
)
# Public corpora of posts put a bare "http" where an address was.
_ADDRESS = re.compile(r"(?a)\b(?:https?://|www\.)[!-~]*[\w/]|\bhttp\b|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_HANDLES = re.compile(r"(?a)(?<![\w@])@\w[\w-]*(?:[ ,]+@\w[\w-]*)*")


def own_prose(text: str) -> str:
    """The text itself if it is nothing but a quotation, code or a link."""
    prose = _LOG_LINES.sub("", "\n".join(text.splitlines()))
    prose = "\n".join(line.strip() for line in prose.split("\n"))  # so that a fence inside a list is a fence
    if earlier := _EARLIER_MAIL.search(prose):
        prose = prose[: earlier.start()]
    if _MARKUP.search(prose):
        prose = "".join(_without_tags(_without_quotes_and_code(prose)))
    prose = _ADDRESS.sub("", prose)
    return _HANDLES.sub("@user", prose if _HANDLES.sub("", prose).strip() else text)


@cache
def _markdown() -> MarkdownIt:
    """Only the rules that plain prose can't set off: stars and dashes stay as they were typed."""
    from markdown_it import MarkdownIt

    rules = ["fence", "blockquote", "backticks", "link", "image", "autolink", "html_inline", "entity"]
    return MarkdownIt("zero", {"html": True}).enable(rules)


def _without_quotes_and_code(text: str) -> str:
    lines = text.split("\n")
    for token in _markdown().parse(text):
        first, end = token.map or (0, 0)
        # An unclosed row of tildes is decoration.
        if token.type == "fence" and (token.markup[0] == "`" or token.content.count("\n") == end - first - 2):
            lines[first:end] = [""] * (end - first)
        elif token.type == "blockquote_open" and any(map(_QUOTED.match, lines[first:end])):
            above = next((row for row in (first - 1, first - 2) if row >= 0 and lines[row].strip()), first)
            lines[above] = "" if _ATTRIBUTION.fullmatch(lines[above]) else lines[above]
            # Line by line, since Markdown counts a reply that follows without a blank line as part of the quotation.
            lines[first:end] = ["" if line.startswith(">") else line for line in lines[first:end]]
    return "\n".join(lines)


def _without_tags(text: str) -> list[str]:
    pieces: list[str] = []
    opened: dict[str, int] = {}  # where an element that isn't prose began; it goes only if it is closed
    for token in _markdown().parseInline(text)[0].children or []:
        if token.type == "html_inline" and (tag := _TAG.match(token.content)):
            is_closing, name = tag[1], tag[2].lower()
            if is_closing and name in opened:
                del pieces[opened.pop(name) :]
            elif not is_closing and name in _NOT_PROSE:
                opened.setdefault(name, len(pieces))
            pieces.append("" if name in _INLINE else " ")
        elif token.type != "image" and not (token.type == "html_inline" and token.content.startswith("<!")):
            pieces.append(token.content)
    return pieces
