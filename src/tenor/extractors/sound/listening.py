"""What the user knows about their recordings."""

from dataclasses import dataclass, replace
from numbers import Integral

from tenor.data.fingerprint import Fingerprint
from tenor.extractors import pretrained
from tenor.extractors.recipes import TRANSCRIBER
from tenor.system.errors import TenorError, some_of
from tenor.system.wording import option

MAX_SPEAKERS = 20


@dataclass(frozen=True)
class Listening:
    speakers: int | None = None  # how many voices share one channel
    language: str | None = None  # a code such as "de"; by default it is detected
    transcriber: str | None = None  # another Whisper, by name or folder

    def __post_init__(self) -> None:
        count = self.speakers
        if count is not None and not (isinstance(count, Integral) and 1 <= count <= MAX_SPEAKERS):
            raise TenorError(f"{option('speakers')} is a whole number from 1 to {MAX_SPEAKERS}, not {count!r}.")

    def transcription(self) -> Fingerprint:
        """The transcriber, told the language. One that the user named is fetched and checked now."""
        whisper = pretrained.pin("transcript", str(self.transcriber)) if self.transcriber else TRANSCRIBER
        if not (self.transcriber or self.language):
            return whisper
        folder = pretrained.model_folder(whisper)
        generation = pretrained.settings(folder, "generation_config.json")
        if "no_timestamps_token_id" not in generation or not (folder / "tokenizer.json").exists():
            raise TenorError(
                f"{option('transcriber', self.transcriber)} is not a Whisper with its generation_config.json and "
                "tokenizer.json. Try openai/whisper-small."
            )
        if not self.language:
            return whisper
        known = sorted(token.strip("<|>") for token in generation.get("lang_to_id") or ["en"])
        code = self.language.lower().replace("_", "-").partition("-")[0]
        if code not in known:
            raise TenorError(f"{option('language')} is one of {some_of(known, len(known))}; not '{self.language}'.")
        return in_language(whisper, code)


def in_language(transcriber: Fingerprint, code: str) -> Fingerprint:
    return replace(transcriber, options={"language": code})
