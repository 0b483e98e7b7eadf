"""From a multipart request to a job. Files lie in a private folder, under names that the server chooses."""

import mimetypes
import shutil
from pathlib import Path, PurePosixPath

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from tenor.data.readers.inputs import is_media, media_column
from tenor.data.readers.manifest import MEDIA
from tenor.data.readers.tables import TABLES
from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.serving.jobs import Job, Options, Row

MAX_TABLE_BYTES = 16 << 20


def _kind(field: str, name: PurePosixPath, content_type: str | None) -> str:
    if field in MEDIA:
        return field
    if is_media(name):
        return media_column(Path(name))
    if name.suffix.lower() in TABLES:
        return "table"
    declared = (content_type or mimetypes.guess_type(name)[0] or "").partition("/")[0]
    if declared not in MEDIA:
        raise HTTPException(415, f"{name} is not a video, sound, picture or spreadsheet, going by its name.")
    return declared


def save_uploads(form: FormData, folder: Path, options: Options) -> tuple[Job, dict[str, str]]:
    """The job, and the client's name for each of its paths."""
    rows: list[Row] = []
    names: dict[str, str] = {}
    words, tables = None, []
    for field, value in form.multi_items():
        if not isinstance(value, UploadFile):
            if field != "text":
                raise HTTPException(422, f"The field '{field}' must be an uploaded file. Paths and URLs are not taken.")
            if len(value) > MAX_CHARACTERS:
                raise HTTPException(413, f"The text is longer than the limit of {MAX_CHARACTERS:,} characters.")
            words = value
            continue
        name = PurePosixPath(PurePosixPath((value.filename or field).replace("\\", "/")).name)
        kind = _kind(field, name, value.content_type)
        path = folder / f"{len(names):02}{name.suffix.lower() if kind == 'table' else '.upload'}"
        if kind == "table" and (value.size or 0) > MAX_TABLE_BYTES:
            raise HTTPException(413, f"{name} is larger than the limit for spreadsheets, {MAX_TABLE_BYTES >> 20} MB.")
        with path.open("wb") as file:
            shutil.copyfileobj(value.file, file)
        names[str(path)] = str(name)
        tables += [path] * (kind == "table")
        rows.append({"id": str(name), kind: str(path)})
    if tables and (len(rows) > 1 or words):
        raise HTTPException(422, "Send a spreadsheet by itself.")
    if words and len(rows) > 1:
        raise HTTPException(422, "`text` gives the words of one file, but several were sent.")
    if not rows and not words:
        raise HTTPException(422, "The form has no file and no text.")
    if words:
        rows = [{"id": "1", **(rows[0] if rows else {}), "text": words}]
    return Job(options, rows, tables[0] if tables else None), names


def with_clients_names(message: str, names: dict[str, str]) -> str:
    for path, name in names.items():
        message = message.replace(path, name)
    return message
