"""From an input to features. For each modality, `plan` decides where they come from, and the rest carries it out."""

from dataclasses import replace
from enum import Enum, auto

import polars as pl

from tenor.api.inputs import Input
from tenor.data.fingerprint import Fingerprint
from tenor.data.readers.media_paths import without_scratch_folder
from tenor.data.sequences import Sequences
from tenor.data.store import ERROR_COLUMN, Store
from tenor.extractors.pipeline import Extraction
from tenor.extractors.recipes import DEFAULT, Recipe, can_extract, named_recipe
from tenor.scoring.scorer import Scorer
from tenor.system.cluster import Cluster
from tenor.system.errors import TenorError, some_of
from tenor.system.progress import log
from tenor.system.wording import option


class Origin(Enum):
    GIVEN = auto()  # the input's own features
    COLUMNS = auto()  # those of the input's named columns that the model knows
    WORDS = auto()  # the words behind the input's text features, encoded anew
    RAW = auto()  # extracted from text and media
    NOWHERE = auto()


def _origin(read: Input, modality: str, expected: Fingerprint, width: int | None) -> Origin:
    """`width` is None for a modality that the model doesn't read yet, and so takes in any form."""
    store = read.store
    if not store.has_any([modality]).any():
        return Origin.RAW if can_extract(expected) and not read.extracted else Origin.NOWHERE
    found, fits = store.fingerprints[modality], store.widths[modality] == width
    has_words = expected.extractor == "text" and any(store.texts)
    if width is None or (found == expected and fits):
        return Origin.GIVEN
    if has_words and (expected.is_tuned or found.revision == expected.revision):
        return Origin.WORDS  # no file has a tuned model's own features, and the same encoder may read in another way
    if (columns := expected.options.get("columns")) and set(columns) <= set(found.options.get("columns", [])):
        return Origin.COLUMNS
    if fits and read.reading.get("assume_same_features"):
        return Origin.GIVEN
    if has_words and not read.extracted:
        return Origin.RAW  # another toolkit's file has the words too
    remedy = f" If they do mean the same, pass {option('assume_same_features', True)}." if fits else ""
    raise TenorError(
        f"The model's {modality} features came from {expected}, {width} wide, but the input's came from {found}, "
        f"{store.widths[modality]} wide. Pass the raw input, or ignore them with {option('without', [modality])}."
        f"{remedy}"
    )


def plan(read: Input, scorer: Scorer, recipe: Recipe) -> dict[str, Origin]:
    ignored = read.ignored(recipe)
    origins = {m: _origin(read, m, recipe[m], scorer.widths.get(m)) for m in recipe if m not in ignored}
    if origins and not ignored and all(origins[m] is Origin.NOWHERE for m in scorer.fingerprints):
        if read.store.features:
            raise TenorError(
                f"The model reads {some_of(scorer.widths)}, but the input has {some_of(read.store.features)}."
            )
        made_by = some_of(scorer.fingerprints.values())
        raise TenorError(f"This model can't read raw input. It needs {option('feature')} with features from {made_by}.")
    for modality in (m for m, origin in origins.items() if origin is Origin.NOWHERE and not read.extracted):
        log.warning("No %s: the model takes it ready-made, with %s.", modality, option("feature", {modality: "FILE"}))
    return origins


def extraction_for(scorer: Scorer, steps: bool = False) -> Extraction:
    """As the scorer needs it. With `steps`, whole sequences are kept even if it reads only their means."""
    return Extraction(scorer.device, scorer.network.pooled and not steps, scorer.text_updates)


def features_for(scorer: Scorer, read: Input, extraction: Extraction | None = None, also_new: bool = False) -> Store:
    """The model's modalities, and with `also_new` any others that the input has."""
    extraction = read.heard_by(extraction or extraction_for(scorer))
    recipe = DEFAULT | read.store.fingerprints | scorer.fingerprints if also_new else scorer.fingerprints
    origins, store = plan(read, scorer, recipe), read.store
    for modality, origin in origins.items():
        if origin is Origin.WORDS:
            store = encoded_anew(store, recipe[modality], extraction)
        elif origin is Origin.COLUMNS:
            theirs = store.fingerprints[modality].options["columns"]
            order = [theirs.index(column) for column in recipe[modality].options["columns"]]
            store = replace(
                store, features=store.features | {modality: Sequences.of(s[:, order] for s in store.features[modality])}
            )
    store = store.only(m for m, origin in origins.items() if origin not in (Origin.RAW, Origin.NOWHERE))
    store = replace(store, fingerprints={modality: recipe[modality] for modality in store.features})
    return extraction.run(store, {m: recipe[m] for m, origin in origins.items() if origin is Origin.RAW}).only(recipe)


def extraction_to_score(scorer: Scorer, cache: bool, ray: str | bool | None = None) -> Extraction:
    return replace(extraction_for(scorer), carry_on=True, cached=cache, cluster=Cluster.connect(ray, scorer.device))


def features_by_recipe(read: Input, name: str, encoder: str | Fingerprint | None, extraction: Extraction) -> Store:
    """Features for a new store or model. Ready-made features take the place of extracted ones."""
    recipe, extraction = named_recipe(name, encoder, read.store.texts), read.heard_by(extraction)
    ignored = read.ignored(recipe)
    store = read.store.without(*ignored)
    if encoder and any(store.texts) and store.fingerprints.get("text") != recipe["text"]:
        store = store.without("text")
    if name == "casp" and "vision" not in store.features:
        log.warning("CASP's vision features are OpenFace's. Add them with %s.", option("feature", {"vision": "FOLDER"}))
    lacking = [m for m in recipe if m not in (*ignored, *store.features)]
    store = extraction.run(store, {m: recipe[m] for m in lacking if not read.extracted or (encoder and m == "text")})
    return store.only(dict.fromkeys([*DEFAULT, *store.features]))


def encoded_anew(store: Store, encoder: Fingerprint, extraction: Extraction) -> Store:
    """The store with another encoder's text features, made from its words. No media is read."""
    words = [text if has else None for text, has in zip(store.texts, store.has_any(["text"]), strict=True)]
    alone = Store(pl.DataFrame({"id": store.ids, "text": pl.Series(words, dtype=pl.String)}), {}, {})
    encoded = extraction.run(alone, {"text": encoder}).features.get("text")
    return store.without("text") if encoded is None else store.with_modality("text", encoded, encoder)


def report_unreadable(store: Store) -> Store:
    errors = store.samples.select("id", store.column(ERROR_COLUMN)).drop_nulls()
    for id_, error in errors.head(10).iter_rows():
        log.warning("%s: %s", id_, without_scratch_folder(error))
    if len(errors):
        log.warning("%d of %d rows could not be read.", len(errors), len(store))
    return store
