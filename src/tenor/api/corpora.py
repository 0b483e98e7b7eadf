"""A training recipe: several corpora, each on its own scale, read from TOML and joined into one store."""

import tomllib
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import Field

from tenor.api.inputs import Input, warn_of_unknown_splits
from tenor.data.labels import COMMON_RANGE, classes_of
from tenor.data.readers.manifest import MEDIA
from tenor.data.splits import held_for_validation, shuffled_positions
from tenor.data.store import ERROR_COLUMN, Store
from tenor.extractors.text.prose import own_prose
from tenor.nn.supervision import CORPUS, GRADED, VISITS, WEIGHT
from tenor.settings import Chance, Count, Positive, Settings
from tenor.system.errors import TenorError
from tenor.system.progress import log

_CLASS_SCORE = 2.0  # stands for a class where a point is needed: clearly of that side, but not extremely


class Corpus(Settings):
    input: str
    columns: dict[str, str] = Field(default_factory=dict)
    label_range: tuple[float, float] | None = None
    without: list[str] = Field(default_factory=list)
    samples: Count | None = None  # the most training samples, drawn at random
    validates: bool = True  # off for a corpus that is unlike real input, such as one written from templates
    visits: Annotated[float, Field(gt=0, le=100)] = 1  # per epoch of tuning; a fraction is the chance of one more
    tuned_share: Chance = 1.0  # of its groups; the rest show the fusion how words that are new to the encoder fare
    weight: Positive = 1.0  # times the root of its size, after tuning
    balance: Chance = 0.0  # after tuning: 0 weighs every sample alike, and 1 every class


class TrainingRecipe(Settings):
    corpora: dict[str, Corpus] = Field(min_length=1)
    method: str = "hurdle"
    settings: dict[str, Any] = Field(default_factory=dict)
    tune_text: str | None = None  # an encoder, a tuned model, or a recipe to train first
    teacher: str | None = None  # a model to distil while tuning
    avoid: list[str] = Field(default_factory=list)  # inputs whose texts must not be learned from
    validation_samples: Count = 1000  # the most from each corpus


def is_recipe(source: Any) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".toml"


def read_recipe(path: Path) -> TrainingRecipe:
    try:
        return TrainingRecipe.parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
    except (tomllib.TOMLDecodeError, UnicodeError, FileNotFoundError) as error:
        raise TenorError(f"{path} can't be read as TOML: {error}") from None


def gist(text: str | None) -> str:
    """Equal for texts that differ only in case, spacing, punctuation, links and handles."""
    plain = unicodedata.normalize("NFKC", own_prose(text or "")).replace("@user", "").casefold()
    return "".join(character for character in plain if unicodedata.category(character)[0] in "LMNS")


def _with_validation(store: Store, corpus: Corpus) -> Store:
    store = store.with_splits()
    if store.in_split("valid").any() or not corpus.validates:
        return store
    held = store.in_split("train") & held_for_validation(store.groups)
    splits = pl.Series(np.where(held, "valid", store.column("split").fill_null("")))
    return replace(store, samples=store.samples.with_columns(split=splits))


def choose_rows(recipe: TrainingRecipe, locate: Callable[[str], Path]) -> dict[str, Input]:
    """Each corpus's training and validation samples, with how often tuning meets them.

    A text stays only where it comes first: in any test split, then validation, then training. A repeat that has
    other modalities stays for their sake, and is kept from tuning.
    """
    reads, stores, gists = {}, {}, {}
    for name, corpus in recipe.corpora.items():
        reading: Any = corpus.model_dump(include={"columns", "label_range", "without"})
        reads[name] = Input.read(locate(corpus.input), reading)
        stores[name] = store = _with_validation(reads[name].store.labelled(), corpus)
        warn_of_unknown_splits(store)
        gists[name] = np.array([gist(None if "text" in corpus.without else text) for text in store.texts], object)
    taken = {gist(text) for path in recipe.avoid for text in Input.read(locate(path), {}).store.texts}
    repeated = {name: np.zeros(len(store), bool) for name, store in stores.items()}
    for split in ("test", "valid", "train"):
        for name, store in stores.items():
            for row in np.flatnonzero(store.in_split(split) & (gists[name] != "")):
                repeated[name][row] = gists[name][row] in taken
                taken.add(gists[name][row])

    for name, corpus in recipe.corpora.items():
        store = stores[name]
        has_more = store.without("text").has_any() | _has_media(store)
        random, limits = np.random.default_rng(0), {"train": corpus.samples, "valid": recipe.validation_samples}
        usable = {split: np.flatnonzero(store.in_split(split) & (has_more | ~repeated[name])) for split in limits}
        rows = np.sort(np.concatenate([random.permutation(usable[split])[:most] for split, most in limits.items()]))
        is_tuned = ~repeated[name] & (shuffled_positions(store.groups, seed=1) < corpus.tuned_share)
        samples = store.samples.with_columns(pl.Series(VISITS, corpus.visits * is_tuned))
        reads[name] = replace(reads[name], store=replace(store, samples=samples).select(rows))
        log.info(
            "%s: %d samples, with %d repeated texts.", name, len(rows), (repeated[name] & ~store.in_split("test")).sum()
        )
    return reads


def _has_media(store: Store) -> np.ndarray:
    return np.any([store.column(column).is_not_null().to_numpy() for column in MEDIA], axis=0)


def on_common_scale(name: str, corpus: Corpus, store: Store) -> Store:
    """Its total weight grows with the root of its size, so that no corpus drowns the rest."""
    labels = store.labels * _CLASS_SCORE if store.labels_are_classes else store.common_labels()
    classes, is_training = classes_of(labels), store.in_split("train")
    weights = np.bincount(classes[is_training], minlength=3).clip(min=1)[classes] ** -corpus.balance
    samples = store.samples.select(
        VISITS,
        "split",
        store.column("text"),
        store.column(ERROR_COLUMN),
        pl.lit(name).alias(CORPUS),
        pl.lit(not store.labels_are_classes).alias(GRADED),
        pl.Series(WEIGHT, corpus.weight * weights / weights.mean() / np.sqrt(len(store))),
        id=f"{name}/" + pl.col("id"),
        group=f"{name}/" + pl.Series(store.groups).cast(pl.String),
        label=pl.Series(labels),
    )
    return Store(samples, store.features, store.fingerprints, COMMON_RANGE)
