"""`tenor predict`."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tenor
from tenor.cli import options as o
from tenor.cli.outputs import check_outputs, exit_if_unreadable, show_batches
from tenor.system.errors import TenorError
from tenor.system.files import write_text
from tenor.system.progress import log

if TYPE_CHECKING:
    import polars as pl


def predict(
    inputs: Annotated[list[Path] | None, Argument(metavar="[INPUT]...", help=o.INPUT_HELP)] = None,
    text: Annotated[list[str] | None, Option(help="A text to score, or the words of the one media file given.")] = None,
    model: o.Model = None,
    out: Annotated[Path | None, Option(help="Write .csv, .tsv, .jsonl, .parquet or .xlsx instead of printing.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a self-contained page.")] = None,
    sentences: o.Sentences = False,
    speakers: o.Speakers = None,
    subtitles: o.Subtitles = None,
    language: o.Language = None,
    transcriber: o.Transcriber = None,
    split: o.Split = None,
    without: o.Without = None,
    feature: o.Feature = None,
    column: o.Column = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    assume_same_features: o.AssumeSame = False,
    no_cache: o.NoCache = False,
    device: o.Device = None,
    ray: o.Ray = None,
    force: o.Force = False,
) -> None:
    """Score texts, recordings, videos and pictures."""
    from tenor.reports.tables import check_suffix

    inputs = inputs or []
    reading = o.reading(feature, column, without, None, assume_same_features, sheet, encoding)
    reading |= {"speakers": speakers, "subtitles": subtitles, "language": language, "transcriber": transcriber}
    if not inputs and not text:
        raise TenorError('Name a file to score, or pass --text "...".')
    check_outputs([out, report], force, reading, *inputs, model)
    if out:
        check_suffix(out)
    sources = _sources(inputs, text or [])
    if subtitles and len(sources) > 1:
        raise TenorError("--subtitles goes with one recording.")
    from tenor.api.features import extraction_to_score
    from tenor.api.predictions import prediction_table, scored_stores

    loaded = tenor.load(model, device)
    extraction = extraction_to_score(loaded.scorer, not no_cache, ray)
    stores = scored_stores(loaded.scorer, sources, reading, extraction, split, sentences)
    tally = _Tally(keeps_tables=report is not None)
    tables = tally.count(prediction_table(loaded.scorer, store) for store in stores)
    show_batches(tables, out)
    if report:
        deque(tables, 0)  # the page needs the rows that `head` didn't wait for
        _write_report(tally.tables, loaded, None if sentences else (reading["columns"] or {}).get("text"), report)
    tally.conclude()


def _sources(inputs: list[Path], texts: list[str]) -> list[Any]:
    from tenor.api.inputs import keyword_input
    from tenor.data.readers.inputs import is_media, media_column

    if len(texts) == len(inputs) == 1 and is_media(inputs[0]):
        return [keyword_input({"id": str(inputs[0]), "text": texts, media_column(inputs[0]): str(inputs[0])})]
    files: list[Any] = [inputs] if inputs and all(map(is_media, inputs)) else [*inputs]
    return files + ([keyword_input({"text": texts})] if texts else [])


def _write_report(tables: list[pl.DataFrame], model: tenor.Model, text_column: str | None, path: Path) -> None:
    from tenor.data.cells import stacked
    from tenor.reports.pages import prediction_page

    write_text(path, prediction_page(stacked(tables), model.label_range, model, text_column))


@dataclass
class _Tally:
    """What has passed by on its way to the output."""

    keeps_tables: bool
    tables: list[pl.DataFrame] = field(default_factory=list)
    rows: int = 0
    scored: int = 0
    unreadable: int = 0
    first_error: str | None = None

    def count(self, tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for table in tables:
            errors = table["error"].drop_nulls()
            self.rows += len(table)
            self.scored += table["score"].count()
            self.unreadable += len(errors)
            self.first_error = self.first_error or next(iter(errors), None)
            if self.keeps_tables:
                self.tables.append(table)
            yield table

    def conclude(self) -> None:
        if self.unreadable:
            log.warning("%d of %d rows could not be read. The first: %s", self.unreadable, self.rows, self.first_error)
        elif not self.scored:
            log.warning("There was nothing to score: no text, speech, face or picture that this model reads.")
        exit_if_unreadable(self.unreadable, self.rows)
