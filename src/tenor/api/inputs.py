"""Any INPUT, read, and narrowed to the rows that a task uses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

import numpy as np

from tenor.data.fingerprint import digest
from tenor.data.labels import LabelRange
from tenor.data.readers.inputs import Reader, is_store
from tenor.data.readers.manifest import MEDIA, Needs, manifest_columns
from tenor.data.readers.table import BATCH_ROWS, Table
from tenor.data.readers.tables import from_frame
from tenor.data.row_digests import seen_before, with_content_digests
from tenor.data.splits import split_name
from tenor.data.store import Store
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import DEFAULT
from tenor.extractors.sound.listening import Listening
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError, some_of
from tenor.system.files import PathLike, Scratch
from tenor.system.progress import log
from tenor.system.wording import option

_MEDIA_BATCH_ROWS = 256
_SPLITTING = ("split", "group")


class Reading(TypedDict, total=False):
    """How to read an input. Every function that takes one takes these keywords too."""

    feature: Mapping[str, Any] | None  # ready-made features by modality: a path, arrays by id, or arrays in order
    columns: Mapping[str, str] | None  # a manifest field to the user's name for that column
    label_range: LabelRange | None
    without: Sequence[str] | None  # modalities to ignore
    assume_same_features: bool  # accept features of the right width from another extractor
    sheet: str | None  # of a workbook, by name or by number from 1
    encoding: str | None  # of a text file; by default it is detected
    subtitles: PathLike | None  # a WebVTT or SRT file with the turns and words of the one recording given
    speakers: int | None  # how many voices share one channel
    language: str | None  # of the speech, as a code such as "de"; by default it is detected
    transcriber: str | None  # another Whisper, by name or folder


def _without(reading: Reading) -> list[str]:
    without = reading.get("without") or []
    return [without] if isinstance(without, str) else list(without)


def _reader(reading: Reading, needs: Needs) -> Reader:
    if unknown := set(reading) - set(Reading.__annotations__):
        raise TypeError(f"unexpected keyword arguments: {some_of(sorted(unknown))}")
    return Reader(
        reading.get("feature") or {},
        manifest_columns(reading.get("columns")),
        replace(needs, without=_without(reading)),
        reading.get("sheet"),
        reading.get("encoding"),
        reading.get("subtitles"),
    )


def _is_chosen(split: str | None) -> bool:
    return split not in (None, "all")


@dataclass(frozen=True)
class Input:
    store: Store
    extracted: bool  # a store is final: its text and paths are not read again
    reading: Reading

    @classmethod
    def read(cls, source: Any, reading: Reading, split: str | None = None, needs: Needs | None = None) -> Input:
        """With its labels, splits and groups, unless `needs` says otherwise."""
        needs = needs or Needs()
        needs = replace(needs, parsed=(*needs.parsed, *_SPLITTING)) if _is_chosen(split) else needs
        store = _reader(reading, needs).read(source)
        store = store.with_range(reading.get("label_range")) if "label" in needs.parsed else store
        return cls(store.split(str(split)) if _is_chosen(split) else store, is_store(source), reading)

    @classmethod
    def unlabelled(cls, source: Any, reading: Reading, split: str | None = None) -> Input:
        """The scale that any labels were on stays, since labels given later are most likely on it too."""
        read = cls.read(source, reading, split, Needs(("group",)))
        store = read.store.with_range()
        scale = None if store.labels_are_classes else store.label_range
        return replace(
            read, store=Store(store.samples.drop("label", strict=False), store.features, store.fingerprints, scale)
        )

    @classmethod
    def to_score(cls, source: Any, reading: Reading, split: str | None = None) -> Iterator[Input]:
        """Batches of rows with their cells as typed. One's media may be gone when the next is taken."""
        with Scratch() as scratch:
            needs = Needs((), typed=True, scratch=scratch)
            # Splits are drawn from all rows at once.
            if _is_chosen(split):
                stores: Iterable[Store] = [cls.read(source, reading, split, needs).store]
            else:
                stores = _reader(reading, needs).batches(source)
            for store in stores:
                size = _MEDIA_BATCH_ROWS if set(MEDIA) & set(store.samples.columns) else BATCH_ROWS
                for start in range(0, len(store), size):
                    yield cls(store.select(np.arange(start, min(start + size, len(store)))), is_store(source), reading)
                scratch.clear()

    def heard_by(self, extraction: Extraction) -> Extraction:
        """The extraction, told what the user knows about these recordings."""
        known = {field.name: self.reading.get(field.name) for field in fields(Listening)}
        speakers = self.reading.get("speakers")
        if speakers is not None and (not isinstance(speakers, int | np.integer) or speakers < 1):
            raise TenorError(f"{option('speakers')} is how many people speak, from 1 up.")
        given: dict[str, Any] = {name: value for name, value in known.items() if value is not None}
        return replace(extraction, listening=replace(extraction.listening, **given))

    def for_training(self) -> Input:
        """Only the labelled training and validation samples, so that no other is extracted."""
        store = self.store
        store.known_range()
        if "split" not in store.samples.columns:
            log.info("There is no split column, so 70% of the groups train, 15% validate and 15% are kept as 'test'.")
            store = store.with_splits()
        warn_of_unknown_splits(store)
        return replace(self, store=store.select(store.in_split("train") | store.in_split("valid")).labelled())

    def for_evaluation(self, scorer: Scorer, split: str | None) -> Input:
        """The labelled samples of the split, less those that the model learned from."""
        store = self.store
        store.known_range()
        if self._is_training_table(scorer):
            store = store.with_splits()  # as they were drawn then
        if split is None and (store.column("split") == "test").any():
            split = "test"
            log.info("Evaluating the split 'test'. Choose another with %s.", option("split"))
        chosen = ~np.isnan(store.labels)
        if _is_chosen(split):
            store.split(str(split))  # refuses a split that isn't there
            chosen &= store.in_split(str(split))
        # Whoever asks for the training or validation split by name means those rows.
        if len(scorer.seen_rows) and split_name(str(split)) not in ("train", "valid"):
            chosen = _unseen(chosen, seen_before(store, scorer.seen_rows))
        return replace(self, store=store.select(chosen))

    def _is_training_table(self, scorer: Scorer) -> bool:
        """Its ids and labels say so. But two tables may share those, so digests decide where the model has them."""
        if not any(record.get("input") == self.identity() for record in scorer.history):
            return False
        learned = self.store.select(self.store.in_split("train") | self.store.in_split("valid")).labelled()
        return len(scorer.seen_rows) < len(learned) or bool(seen_before(learned, scorer.seen_rows).any())

    def ignored(self, modalities: Iterable[str]) -> list[str]:
        """The modalities to go without, which must be among these or the input's own."""
        without = _without(self.reading)
        known = list(dict.fromkeys([*modalities, *self.store.features, *DEFAULT]))
        if unknown := [name for name in without if name not in known]:
            raise TenorError(f"{option('without')} names '{unknown[0]}', but the modalities are {some_of(known, 10)}.")
        return without

    def identity(self) -> str:
        return digest(self.store.ids, self.store.labels.tolist())

    def recognisable(self) -> Input:
        """Its rows keep their digests through extraction, and in a saved store."""
        return replace(self, store=with_content_digests(self.store))


def _unseen(chosen: np.ndarray, seen: np.ndarray) -> np.ndarray:
    if left_out := int((chosen & seen).sum()):
        if left_out == chosen.sum():
            raise TenorError(f"The model learned from all {left_out:,} of these labelled rows. Evaluate it on others.")
        log.warning("Left out %d of %d labelled rows, because the model learned from them.", left_out, chosen.sum())
    return chosen & ~seen


def keyword_input(keywords: Mapping[str, Any]) -> Table:
    """Keywords such as `text=` as a manifest. Each is one value or a list. Only the text comes back."""
    table = from_frame(keywords, manifest_columns(), "the input")
    return replace(table, typed=table.typed.drop(MEDIA, strict=False))


def warn_of_unknown_splits(store: Store) -> None:
    splits = store.labelled().column("split").fill_null("(empty)")
    if len(strays := splits.filter(~splits.is_in(["train", "valid", "test"]))):
        log.warning("%d labelled rows are in no known split, and go unused: %s.", len(strays), some_of(strays.unique()))
