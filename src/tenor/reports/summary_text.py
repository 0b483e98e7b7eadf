"""A summary for a terminal."""

from typing import Any

from tenor.data.labels import CLASSES
from tenor.reports.summary import Summary
from tenor.reports.text import aligned, printable

_MOST_DECLINES = 50


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if column in CLASSES:
        return f"{value:.0%}"
    return f"{value:+z.2f}" if column in ("score", "low", "high") else printable(str(value))


def declines_text(summary: Summary) -> list[str]:
    if (declines := summary.declines()) is None:
        return []
    if not declines:
        return ["No drop over time stands out from chance."]
    lines = [
        f"- {printable(d.name)}: from {d.before:+z.2f} to {d.after:+z.2f}, since about {d.since}"
        for d in declines[:_MOST_DECLINES]
    ]
    rest = [f"- and {len(declines) - len(lines):,} more"] if len(declines) > len(lines) else []
    return ["Got worse, by more than chance explains:", *lines, *rest]


def summary_text(summary: Summary) -> str:
    table = summary.table().drop("worse_since", strict=False)
    rows = [
        list(map(printable, table.columns)),
        *(list(map(_cell, table.columns, row, strict=True)) for row in table.iter_rows()),
    ]
    return "\n\n".join(filter(None, [aligned(rows), "\n".join(declines_text(summary))]))
