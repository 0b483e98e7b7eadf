"""Recipes: which extractor makes each modality."""

from collections.abc import Iterable
from pkgutil import resolve_name

import torch

from tenor.data.fingerprint import Fingerprint
from tenor.extractors import pretrained
from tenor.extractors.base import MediaExtractor
from tenor.extractors.text.bert_tokens import bert_for
from tenor.system.errors import TenorError
from tenor.system.wording import option

Recipe = dict[str, Fingerprint]

# Hub name, digest of the weights, commit. Pinned here so that nothing is fetched until it is needed.
_MPNET = (
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    "09fd6de32abb66b8a1265c65c7d56447",
    "4328cf26390c98c5e3c738b4460a05b95f4911f5",
)
_WHISPER = ("openai/whisper-base", "78b70980a808a310d434973ed6a2f76a", "e37978b90ca9030d5170a5c07aadb050351a65bb")
_DINO = ("facebook/dinov2-small", "8a9a15ecc6045f162a260252c66fd9e7", "ed25f3a31f01632728cabb09d1542f84ab7b0056")
_SIGLIP = (
    "google/siglip-base-patch16-224",
    "f6aceed339e3ec93fe49edf83a3ba811",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
)


def _pinned(extractor: str, weights: tuple[str, str, str], **options: object) -> Fingerprint:
    name, revision, commit = weights
    return Fingerprint(extractor, name, revision, options, commit)


TRANSCRIBER = _pinned("transcript", _WHISPER)
DEFAULT: Recipe = {
    "text": _pinned("text", _MPNET, prose=True),
    "audio": _pinned("voice", _WHISPER, layers=6, moments=[3, 6], seconds=3),
    "vision": _pinned("face", _DINO, side=112, layers=10, per_second=2),
    "image": _pinned("picture", _SIGLIP, side=224),
}

# Imported on first use, since their libraries are slow to load.
_MEDIA_EXTRACTORS = {
    "transcript": "sound.transcript:Transcriber",
    "voice": "sound.voice:VoiceExtractor",
    "librosa": "sound.acoustic:AcousticExtractor",
    "face": "sight.face:FaceExtractor",
    "picture": "sight.picture:PictureExtractor",
}
_LOADED: dict[tuple[str, torch.device], MediaExtractor] = {}


def can_extract(fingerprint: Fingerprint) -> bool:
    """False for features that came ready-made from a file."""
    return fingerprint.extractor in ("text", *_MEDIA_EXTRACTORS)


def media_extractor(fingerprint: Fingerprint, device: torch.device) -> MediaExtractor:
    key = (fingerprint.key, device)
    if key not in _LOADED:
        _LOADED[key] = resolve_name(f"tenor.extractors.{_MEDIA_EXTRACTORS[fingerprint.extractor]}")(fingerprint, device)
    return _LOADED[key]


def named_recipe(name: str, text_encoder: str | Fingerprint | None, texts: Iterable[str | None]) -> Recipe:
    if name not in ("default", "casp"):
        raise TenorError(f"{option('features')} is default or casp, not '{name}'.")
    recipe = dict(DEFAULT) if name == "default" else {"audio": Fingerprint("librosa")}
    if name == "casp" and not text_encoder:
        text_encoder = bert_for([text for text in texts if text])
    text = text_encoder if isinstance(text_encoder, Fingerprint) else named_encoder(text_encoder)
    return {"text": text, **{m: f for m, f in recipe.items() if m != "text"}}


def named_encoder(name: str | None) -> Fingerprint:
    return pretrained.pin("text", name, prose=True) if name and name != _MPNET[0] else DEFAULT["text"]
