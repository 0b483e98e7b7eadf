"""`tenor summary`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable, show
from tenor.system.errors import TenorError
from tenor.system.files import write_text
from tenor.system.progress import log

if TYPE_CHECKING:
    from tenor.reports.summary import Summary

_BY_HELP = (
    "Group by this column or period; it may be repeated. Scores per person, as with `speaker`, must not be used to "
    "decide anything about that person, and the EU prohibits inferring emotions from faces or voices at work."
)


def summary(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Any input of predict, or a table that it wrote.")],
    by: Annotated[list[str] | None, Option(metavar="COLUMN|day|week|month", help=_BY_HELP)] = None,
    out: Annotated[Path | None, Option(help="Write .csv, .tsv, .jsonl, .parquet or .xlsx instead of printing.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a self-contained page.")] = None,
    model: o.Model = None,
    sentences: o.Sentences = False,
    speakers: o.Speakers = None,
    subtitles: o.Subtitles = None,
    language: o.Language = None,
    transcriber: o.Transcriber = None,
    without: o.Without = None,
    feature: o.Feature = None,
    column: o.Column = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    no_cache: o.NoCache = False,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Add scores up by group and period, and list the groups that got worse."""
    from tenor.api.summary import Scoring, summarise
    from tenor.reports.summary_text import declines_text, summary_text
    from tenor.reports.tables import check_suffix, write_table

    reading = o.reading(feature, column, without, sheet=sheet, encoding=encoding)
    reading |= {"speakers": speakers, "subtitles": subtitles, "language": language, "transcriber": transcriber}
    check_outputs([out, report], force, reading, *inputs, model)
    if out:
        check_suffix(out)
    if subtitles and len(inputs) > 1:
        raise TenorError("--subtitles goes with one recording.")
    scoring = Scoring(model, device, sentences, not no_cache)
    result = summarise(inputs, by or [], scoring, reading)
    if out:
        write_table(result.table(), out)
        for line in declines_text(result):
            log.info("%s", line)
    else:
        show(summary_text(result))
    if report:
        from tenor.reports.pages import summary_page

        write_text(report, summary_page(result, scoring if scoring.suits(result.label_range) else None))
    _conclude(result, was_scored_now=scoring.has_scored_rows)


def _conclude(result: Summary, was_scored_now: bool) -> None:
    scores = result.scores
    errors = scores["error"].drop_nulls().to_list() if "error" in scores.columns else []
    if unscored := scores["score"].null_count():
        cause = f" The first error: {errors[0]}" if len(errors) else ""
        log.warning("%d of %d rows have no score, and are not counted.%s", unscored, len(scores), cause)
    exit_if_unreadable(len(errors) * was_scored_now, len(scores))
