"""What made a modality's features. Equal widths do not mean equal features."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Fingerprint:
    """Two fingerprints are equal when their features can stand in for each other.

    `name` and `commit` say where to find pretrained weights. They are left out of the comparison,
    because `revision`, a digest of content, identifies the weights wherever they lie.
    """

    extractor: str
    name: str = field(default="", compare=False)
    revision: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    commit: str = field(default="", compare=False)

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def key(self) -> str:
        return digest(self.extractor, self.revision, self.options)

    @property
    def is_tuned(self) -> bool:
        """If so, the option `tuning` is the digest of updates to the weights, which a model file holds."""
        return "tuning" in self.options

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        details = " ".join(filter(None, [self.name, self.revision[:8], "tuned" * self.is_tuned]))
        return f"{self.extractor} ({details})" if details else self.extractor
