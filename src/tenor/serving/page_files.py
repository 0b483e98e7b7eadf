"""The page: its HTML, with what it must know of this server, and its scripts and styles."""

from pathlib import Path

from tenor.api.model import Model
from tenor.data.readers.inputs import MEDIA_COLUMNS
from tenor.data.readers.subtitles import SUBTITLES
from tenor.data.readers.tables import TABLES
from tenor.extractors.text.encoder import MAX_CHARACTERS
from tenor.reports.pages import WEB, templates
from tenor.serving.access import Policy
from tenor.serving.schemas import MAX_SPEAKERS
from tenor.system.wording import CONTROLS, MODALITY_WORDS

_PAGE = Path(__file__).with_name("page")
ASSETS = {path.name: path for folder in (WEB, _PAGE) for kind in ("js", "css") for path in folder.glob(f"*.{kind}")}
# Windows' registry, which Python would ask, often calls a script plain text, and browsers then refuse it.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}


def index_html(model: Model, policy: Policy) -> str:
    """Anyone may fetch it, so it holds nothing that the token guards besides the scale."""
    settings = {
        "needs_token": bool(policy.token),
        "label_range": model.label_range,
        "limits": {"characters": MAX_CHARACTERS, "upload_bytes": policy.max_upload_bytes},
        "kinds": MEDIA_COLUMNS | dict.fromkeys(TABLES, "table") | dict.fromkeys(SUBTITLES, "subtitles"),
        "modality_words": MODALITY_WORDS,
    }
    template = templates().from_string((_PAGE / "index.html").read_text(encoding="utf-8"))
    transcribers = [Path(name).name for name in policy.transcribers]
    return template.render(settings=settings, controls=CONTROLS, most_speakers=MAX_SPEAKERS, transcribers=transcribers)
