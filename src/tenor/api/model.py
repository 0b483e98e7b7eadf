"""The object that users hold: extractors and a trained network, joined."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from tenor.api.features import features_to_score
from tenor.api.inputs import Input, Reading, keyword_input
from tenor.data.labels import CLASSES, COMMON_RANGE, LabelRange, convert
from tenor.data.readers.manifest import MEDIA
from tenor.data.store import ERROR_COLUMN, Store
from tenor.scoring import model_file
from tenor.scoring.onnx_export import write_onnx
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError
from tenor.system.files import PathLike


class Model:
    """Get one from `tenor.load`, `tenor.train` or `tenor.adapt`."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def __repr__(self) -> str:
        return f"<tenor.Model {self.scorer.method_name} on {', '.join(self.modalities)}>"

    @property
    def modalities(self) -> list[str]:
        return list(self.scorer.fingerprints)

    @property
    def label_range(self) -> LabelRange:
        return self.scorer.label_range

    def describe(self) -> dict[str, Any]:
        """What `tenor inspect` shows of it."""
        return model_file.describe(self.scorer)

    def save(self, path: PathLike) -> None:
        """Write the model file, which `tenor.load` reads. A file at that path is replaced."""
        model_file.save(self.scorer, path)

    def export(self, path: PathLike) -> None:
        """Write the network as ONNX: features and masks in, scores out."""
        write_onnx(self.scorer, path)

    def predict(
        self,
        source: Any = None,
        *,
        text: Any = None,
        audio: Any = None,
        video: Any = None,
        image: Any = None,
        split: str | None = None,
        cache: bool = True,
        ray: str | bool | None = None,
        **reading: Unpack[Reading],
    ) -> pl.DataFrame:
        """Score any input, or the samples that the keywords make: each is one value or a list.

        Returns a row per input row, in order, or a row per segment for a long recording: `id`, `score`,
        `label`, `low`, `high`, `confidence`, `modalities`, each modality's score, `error`, and the input's columns.

        With `cache=False`, nothing of the input stays on disk. `ray` is a cluster's address, or True for a local one.
        """
        given = {"text": text, "audio": audio, "video": video, "image": image}
        fields = {name: value for name, value in given.items() if value is not None}
        if (source is None) == (not fields):
            raise TenorError("Pass either an input, or any of text=, audio=, video= and image=.")
        read = Input.read(keyword_input(fields) if fields else source, reading, split)
        return prediction_table(self.scorer, features_to_score(self.scorer, read, cache, ray))


def prediction_table(scorer: Scorer, store: Store) -> pl.DataFrame:
    scores = scorer.score(store)
    names = list(scorer.fingerprints)
    presence = store.presence(names)
    # With nothing to go on, no score is better than the training mean dressed up as one.
    scored = presence.any(1)

    def shown(values: np.ndarray) -> pl.Series:
        on_range = convert(values.astype(np.float64), COMMON_RANGE, scorer.label_range).round(4) + 0.0
        return pl.Series(np.where(scored, on_range, np.nan)).fill_nan(None)

    samples = store.samples
    ours = {
        **{name: samples[name] for name in ("id", "start", "end") if name in samples.columns},
        "score": shown(scores.score),
        "label": pl.Series(np.where(scored, np.array(CLASSES)[scores.classes], "")).replace("", None),
        "low": shown(scores.bounds[0]),
        "high": shown(scores.bounds[1]),
        "confidence": pl.Series(np.where(scored, scores.confidence.round(4), np.nan)).fill_nan(None),
        "modalities": pl.Series(["+".join(n for n, has in zip(names, row, strict=True) if has) for row in presence]),
        **{f"{name}_score": shown(values) for name, values in scorer.scores_by_modality(store, scores).items()},
        "error": store.column(ERROR_COLUMN),
    }
    carried = samples.drop("id", "start", "end", ERROR_COLUMN, *MEDIA, strict=False)
    if store.labels_are_classes and "label" in carried.columns:
        words = pl.col("label").replace_strict([-1.0, 0.0, 1.0], CLASSES, default=None)
        carried = carried.with_columns(words)
    for column in carried:
        name = column.name
        while name in ours:
            name = f"input_{name}"
        ours[name] = column
    return pl.DataFrame(ours)
