"""The options, bodies and replies of requests."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.reports.highlights import Highlight
from tenor.system.errors import some_of

MAX_ROWS = 10_000
MAX_REPORT_ROWS = 100_000
MAX_FILES = 64
MAX_SPEAKERS = 20

Name = Annotated[str, Field(max_length=1000)]


class SheetOptions(BaseModel):
    sheet: Name | None = Field(None, description="A workbook's sheet, by name or by number from 1.")
    encoding: Name | None = Field(
        None, description="A text file's encoding, such as cp1251. It is detected by default."
    )


class Options(SheetOptions):
    text_column: Name | None = Field(None, description="A spreadsheet's column of texts.")
    without: list[Name] = Field([], description="Modalities to ignore.")
    sentences: bool = Field(False, description="Give a row per sentence.")
    speakers: int | None = Field(None, ge=1, le=MAX_SPEAKERS, description="How many voices share one channel.")
    language: Name | None = Field(None, description="The spoken language, such as de. It is detected by default.")
    transcriber: Name | None = Field(None, description="One of those that the server was started with.")


class PredictOptions(Options):
    subsets: bool = Field(False, description="Also score from every subset of the modalities.")


class StreamOptions(PredictOptions):
    highlights: bool = Field(False, description="Also give the scores of each text's sentences.")
    download: bool = Field(False, description="End with the uploaded spreadsheet, with the scores added.")


class SummaryOptions(Options):
    by: list[Name] = Field([], description="Columns to group by, or day, week or month.")
    time_column: Name | None = Field(None, description="The column of dates.")


class ReportOptions(BaseModel):
    by: list[Name] = Field([], description="Columns to compare by, or day, week or month.")
    format: Literal["html", "overview", "csv"] = Field(
        "html", description="The whole report, only the part above its rows, or only the rows."
    )


class Text(BaseModel):
    """There is no field for a path or a URL. Upload the file instead."""

    model_config = ConfigDict(extra="forbid")

    text: Annotated[str, Field(max_length=MAX_CHARACTERS)]
    id: Name | StrictInt | None = None


class Prediction(BaseModel):
    """The columns of `tenor predict`. Each modality's own score and a spreadsheet's other columns come too."""

    model_config = ConfigDict(extra="allow")

    id: str
    score: float | None
    label: Literal["negative", "neutral", "positive"] | None
    low: float | None
    high: float | None
    confidence: float | None = Field(description="The calibrated chance that the label is right.")
    modalities: str
    error: str | None


class Group(BaseModel):
    """A row of `tenor summary`. The columns that were grouped by come too."""

    model_config = ConfigDict(extra="allow")

    count: int
    score: float | None
    low: float | None
    high: float | None
    negative: float | None
    neutral: float | None
    positive: float | None
    worse_since: str | None = Field(None, description="The day since which it has been worse. Only with dates.")


class Preview(BaseModel):
    sheets: list[str]
    sheet: str | None
    columns: list[str]
    rows: list[list[str | None]] = Field(description="The first few.")
    text_column: str | None = Field(description="The column that most likely holds the texts.")
    is_certain: bool = Field(description="Whether that column is named `text`.")


class StreamedEvent(BaseModel):
    """One line of the reply. The last is `done` or `error`."""

    model_config = ConfigDict(extra="allow")

    event: Literal["queued", "notice", "progress", "rows", "file", "heartbeat", "done", "error"]


class ScoredRows(BaseModel):
    """Rows as /v1/predict gave them."""

    rows: list[Prediction] = Field(min_length=1, max_length=MAX_REPORT_ROWS)
    columns: list[Name] | None = Field(None, max_length=2000, description="Those to show; the first row's by default.")
    text_column: Name | None = None
    highlights: list[Highlight | None] | None = Field(None, description="One per row, as the stream gave them.")


class Refusal(BaseModel):
    detail: str


_TEXT, _TEXTS = TypeAdapter(Text), TypeAdapter(Annotated[list[Text], Field(max_length=MAX_ROWS)])
_SCORED_ROWS = TypeAdapter(ScoredRows)


def _parsed[T](adapter: TypeAdapter[T], body: bytes, hint: str) -> T:
    try:
        return adapter.validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{some_of(problem['loc']) or 'The body'}: {problem['msg']}."
        raise HTTPException(*((413, cause) if "too_long" in problem["type"] else (422, f"{cause} {hint}"))) from None


def parse_texts(body: bytes) -> list[Text] | Text:
    hint = 'Send {"text": "..."} or a list of such objects, and upload files as multipart/form-data.'
    return _parsed(_TEXTS, body, hint) if body.lstrip().startswith(b"[") else _parsed(_TEXT, body, hint)


def parse_scored_rows(body: bytes) -> ScoredRows:
    return _parsed(_SCORED_ROWS, body, 'Send {"rows": [...]}, with rows that /v1/predict gave.')


def _described(content: dict[str, Any]) -> dict[str, Any]:
    schemas = {media_type: {"schema": schema} for media_type, schema in content.items()}
    return {"requestBody": {"required": True, "content": schemas}}


def input_body(takes_texts: bool = True) -> dict[str, Any]:
    """The OpenAPI description of a body that the route parses itself, since it may be of two media types."""
    text, file = Text.model_json_schema(), {"type": "string", "format": "binary"}
    form = {
        "file": {"type": "array", "minItems": 1, "maxItems": MAX_FILES, "items": file},
        "text": {"type": "string", "description": "The words of the one media file sent."},
        "subtitles": file | {"description": "WebVTT or SRT with the turns and words of the one recording sent."},
    }
    texts = {"application/json": {"anyOf": [text, {"type": "array", "items": text, "maxItems": MAX_ROWS}]}}
    upload = {"multipart/form-data": {"type": "object", "properties": form, "required": ["file"]}}
    return _described(texts | upload if takes_texts else upload)


def scored_rows_body() -> dict[str, Any]:
    here = "#/paths/~1v1~1report/post/requestBody/content/application~1json/schema/$defs/{model}"
    return _described({"application/json": ScoredRows.model_json_schema(ref_template=here)})
