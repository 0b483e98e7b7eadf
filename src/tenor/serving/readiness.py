"""A server that could score nothing doesn't start."""

from tenor.api.model import Model
from tenor.extractors.pretrained import model_folder
from tenor.extractors.recipes import can_extract
from tenor.system.errors import PretrainedUnavailable, TenorError


def check_ready(model: Model) -> None:
    """This also loads the text encoder. Other pretrained files wait for the first upload that needs them."""
    raw = [fingerprint for fingerprint in model.scorer.fingerprints.values() if can_extract(fingerprint)]
    if not raw:
        raise TenorError("This model takes only ready-made features, and a server is sent only texts and media.")
    if any(fingerprint.extractor == "text" for fingerprint in raw):
        model.predict(text="Ready.", cache=False)
        return
    missing = []
    for fingerprint in (fingerprint for fingerprint in raw if fingerprint.revision):
        try:
            model_folder(fingerprint)
        except PretrainedUnavailable as error:
            missing.append(str(error))
    if len(missing) == len(raw):
        raise PretrainedUnavailable(" ".join(missing))
