"""From a multipart request to a job. Files lie in a private folder, under names that the server chooses."""

import mimetypes
from dataclasses import replace
from pathlib import Path, PurePosixPath

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from tenor.data.readers.inputs import is_media, media_column
from tenor.data.readers.manifest import MEDIA
from tenor.data.readers.subtitles import SUBTITLES
from tenor.data.readers.tables import TABLES
from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.serving.jobs import Job

MAX_TABLE_BYTES = 16 << 20


def _kind(field: str, name: PurePosixPath, content_type: str | None) -> str:
    if field in MEDIA:
        return field
    if is_media(name):
        return media_column(Path(name))
    if name.suffix.lower() in SUBTITLES:
        return "subtitles"
    if name.suffix.lower() in (*TABLES, ".zip"):
        return "table"
    declared = (content_type or mimetypes.guess_type(name)[0] or "").partition("/")[0]
    if declared not in MEDIA:
        raise HTTPException(
            415, f"{name} is not a video, sound, picture, spreadsheet or transcript, going by its name."
        )
    return declared


def _words(field: str, value: str) -> str:
    if field != "text":
        raise HTTPException(422, f"The field '{field}' must be an uploaded file. Paths and URLs are not taken.")
    if len(value) > MAX_CHARACTERS:
        raise HTTPException(413, f"The text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    return value


async def _save(upload: UploadFile, path: Path) -> None:
    """Not in a thread, which would go on writing after the request is cancelled and its folder removed."""
    with path.open("wb") as file:
        while chunk := await upload.read(1 << 20):
            file.write(chunk)


async def with_uploads(job: Job, form: FormData, folder: Path) -> Job:
    names: dict[str, str] = {}
    kinds: dict[Path, str] = {}
    words = None
    for field, value in form.multi_items():
        if not isinstance(value, UploadFile):
            words = _words(field, value)
            continue
        name = PurePosixPath(PurePosixPath((value.filename or field).replace("\\", "/")).name)
        kind = _kind(field, name, value.content_type)
        if kind not in MEDIA and (value.size or 0) > MAX_TABLE_BYTES:
            raise HTTPException(413, f"{name} is larger than the limit for spreadsheets, {MAX_TABLE_BYTES >> 20} MB.")
        path = folder / f"{len(names):02}{'.upload' if kind in MEDIA else name.suffix.lower()}"
        await _save(value, path)
        names[str(path)], kinds[path] = str(name), kind
    return _arranged(replace(job, names=names), kinds, words)


def _arranged(job: Job, kinds: dict[Path, str], words: str | None) -> Job:
    rows = [{"id": job.names[str(path)], kind: str(path)} for path, kind in kinds.items() if kind in MEDIA]
    others = [path for path, kind in kinds.items() if kind not in MEDIA]
    if not kinds and not words:
        raise HTTPException(422, "The form has no file and no text.")
    if words and len(kinds) > 1:
        raise HTTPException(422, "`text` gives the words of one file, but several were sent.")
    if not others:
        return replace(job, rows=[{"id": "1", **(rows[0] if rows else {}), "text": words}] if words else rows)
    if len(kinds) == 1 and not words:
        return replace(job, table=others[0])
    if len(others) == len(rows) == 1 and kinds[others[0]] == "subtitles":
        return replace(job, rows=rows, subtitles=others[0])
    raise HTTPException(422, "Send a spreadsheet by itself, and subtitles by themselves or with their one recording.")
