"""The bodies of requests and replies."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.system.errors import some_of

MAX_ROWS = 10_000
MAX_FILES = 64


class Text(BaseModel):
    """There is no field for a path or a URL. Upload the file instead."""

    model_config = ConfigDict(extra="forbid")

    text: Annotated[str, Field(max_length=MAX_CHARACTERS)]
    id: Annotated[str, Field(max_length=1000)] | StrictInt | None = None


class Prediction(BaseModel):
    """The columns of `tenor predict`. Each modality's own score and a spreadsheet's other columns come too."""

    model_config = ConfigDict(extra="allow")

    id: str
    score: float | None
    label: Literal["negative", "neutral", "positive"] | None
    low: float | None
    high: float | None
    modalities: str
    error: str | None


class Refusal(BaseModel):
    detail: str


_TEXTS = TypeAdapter(Annotated[list[Text], Field(max_length=MAX_ROWS)])


def parse_texts(body: bytes) -> list[Text] | Text:
    try:
        return _TEXTS.validate_json(body) if body.lstrip().startswith(b"[") else Text.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{some_of(problem['loc']) or 'The body'}: {problem['msg']}."
        hint = ' Send {"text": "..."} or a list of such objects, and upload files as multipart/form-data.'
        raise HTTPException(413 if "too_long" in problem["type"] else 422, cause + hint) from None


def request_body() -> dict[str, Any]:
    """The OpenAPI description of /v1/predict's body, which FastAPI can't derive for two media types."""
    text = Text.model_json_schema()
    files = {"type": "array", "minItems": 1, "maxItems": MAX_FILES, "items": {"type": "string", "format": "binary"}}
    form = {"file": files, "text": {"type": "string", "description": "The words of the one media file sent."}}
    return {
        "required": True,
        "content": {
            "application/json": {"schema": {"anyOf": [text, {"type": "array", "items": text, "maxItems": MAX_ROWS}]}},
            "multipart/form-data": {"schema": {"type": "object", "properties": form, "required": ["file"]}},
        },
    }
