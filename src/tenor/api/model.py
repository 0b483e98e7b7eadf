"""The object that users hold: extractors and a trained network, joined."""

from collections.abc import Iterator
from typing import Any, Unpack

import polars as pl

from tenor.api.features import extraction_to_score
from tenor.api.inputs import Reading
from tenor.api.predictions import prediction_table, scored_stores, sources_of
from tenor.data.cells import stacked
from tenor.data.labels import LabelRange
from tenor.scoring import model_file
from tenor.scoring.onnx_export import write_onnx
from tenor.scoring.scorer import Scorer
from tenor.system.files import PathLike
from tenor.training.history import history_table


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

    @property
    def history(self) -> pl.DataFrame:
        """A row per epoch of its training: `stage`, `epoch`, whether it was `kept`, and what a `callback` is given."""
        return history_table([stage for step in self.scorer.history for stage in step.get("stages", [])])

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
        sentences: bool = False,
        cache: bool = True,
        ray: str | bool | None = None,
        **reading: Unpack[Reading],
    ) -> pl.DataFrame:
        """Score any input, a list of texts or of files, or what the keywords give: one value or a list each.

        `audio` takes paths, bytes or `(samples, rate)`, and `image` paths, bytes, PIL images or arrays.

        Returns a row per input row, in order, or a row per turn for a long recording: `id`, `score`, `label`, `low`,
        `high`, `confidence`, `modalities`, each modality's score, `error`, and the input's columns as they were given.
        With `sentences`, there is a row per sentence.

        With `cache=False`, nothing of the input stays on disk. `ray` is a cluster's address, or True for a local one.
        """
        return stacked(
            self.predict_batches(
                source,
                text=text,
                audio=audio,
                video=video,
                image=image,
                split=split,
                sentences=sentences,
                cache=cache,
                ray=ray,
                **reading,
            )
        )

    def predict_batches(
        self,
        source: Any = None,
        *,
        text: Any = None,
        audio: Any = None,
        video: Any = None,
        image: Any = None,
        split: str | None = None,
        sentences: bool = False,
        cache: bool = True,
        ray: str | bool | None = None,
        **reading: Unpack[Reading],
    ) -> Iterator[pl.DataFrame]:
        """What `predict` returns, a batch at a time and in flat memory. A later batch may have more columns."""
        sources = sources_of(source, {"text": text, "audio": audio, "video": video, "image": image})
        extraction = extraction_to_score(self.scorer, cache, ray)
        stores = scored_stores(self.scorer, sources, reading, extraction, split, sentences)
        return (prediction_table(self.scorer, store) for store in stores)
