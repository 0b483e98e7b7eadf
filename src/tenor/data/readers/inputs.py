"""Whatever a user passes as INPUT, as a store. Raw text and media are not extracted here."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from tenor.data import container
from tenor.data.readers import csd, iemocap, openface, slack
from tenor.data.readers.columns import Columns
from tenor.data.readers.features import join_features, read_keyed
from tenor.data.readers.folders import visible_files
from tenor.data.readers.manifest import CONTENT, Needs, manifest_columns, no_content, read_manifest
from tenor.data.readers.media_paths import shown_name, text_path
from tenor.data.readers.pickles import PICKLES, read_pickle
from tenor.data.readers.recordings import with_subtitles
from tenor.data.readers.subtitles import SUBTITLES, as_rows
from tenor.data.readers.table import Table, whole
from tenor.data.readers.tables import TABLES, from_frame, read_tables
from tenor.data.readers.text_files import read_text
from tenor.data.store import Store
from tenor.system.errors import TenorError, some_of
from tenor.system.files import PathLike, Scratch
from tenor.system.progress import log
from tenor.system.wording import option

STANDARD_INPUT = "-"
_MEDIA_SUFFIXES = {
    "video": "mp4 m4v mov mkv webm avi flv wmv mpg mpeg ts mts m2ts 3gp ogv",
    "audio": "wav mp3 m4a aac flac ogg oga opus wma aif aiff amr caf mka",
    "image": "jpg jpeg jfif png webp bmp gif tif tiff avif heic heif",
}
MEDIA_COLUMNS = {f".{suffix}": kind for kind, suffixes in _MEDIA_SUFFIXES.items() for suffix in suffixes.split()}
_MANIFEST_STEMS = ("label", "labels", "meta", "manifest")
_MANIFEST_SUFFIXES = set(TABLES) - {".json", *SUBTITLES}


def is_store(source: Any) -> bool:
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return isinstance(source, Store) or (is_file and container.is_container(Path(source)))


def is_media(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in MEDIA_COLUMNS


def media_column(path: Path) -> str:
    return MEDIA_COLUMNS[path.suffix.lower()]


def may_be_read(path: Path, sources: Sequence[Path]) -> bool:
    """Whether reading these inputs could also open that file: as a manifest's media, or as part of a folder."""
    if is_media(path) or path.suffix.lower() in (".npy", ".csd", *SUBTITLES):
        return True
    in_folder = any(source.resolve() in path.resolve().parents for source in sources)
    return (
        in_folder
        and path.is_file()
        and (_is_manifest_name(path) or openface.is_openface(path) or path.suffix == ".json")
    )


def _is_manifest_name(path: Path) -> bool:
    return path.stem.lower() in _MANIFEST_STEMS and path.suffix.lower() in _MANIFEST_SUFFIXES


@dataclass(frozen=True)
class Reader:
    """How to read any input."""

    features: Mapping[str, Any] = field(default_factory=dict)  # ready-made ones, by modality
    columns: Columns = field(default_factory=manifest_columns)
    needs: Needs = field(default_factory=Needs)
    sheet: str | None = None
    encoding: str | None = None
    subtitles: PathLike | None = None
    needs_content: bool = True  # refuse a table that has only ids
    in_batches: bool = False

    def read(self, source: Any) -> Store:
        (store,) = replace(self, in_batches=False)._stores(source)
        return store

    def batches(self, source: Any) -> Iterator[Store]:
        """A table's rows as they are read. Features are joined by id, which takes all rows at once."""
        return replace(self, in_batches=not self.features)._stores(source)

    def _stores(self, source: Any) -> Iterator[Store]:
        if is_store(source):
            yield self._with_features(source if isinstance(source, Store) else Store.open(source))
            return
        for store in self._unjoined(source):
            named = Path(self.subtitles) if self.subtitles else None
            yield with_subtitles(self._with_features(store), named, self.encoding)

    def _with_features(self, store: Store) -> Store:
        for modality, given in self.features.items():
            store = join_features(store, modality, given)
        return store

    def _unjoined(self, source: Any) -> Iterable[Store]:
        if isinstance(source, str | os.PathLike):
            is_piped = str(source) == STANDARD_INPUT
            return self._piped(sys.stdin.buffer, "standard input") if is_piped else self._path(Path(source))
        if isinstance(source, list | tuple) and source and all(map(is_media, source)):
            return [self._media([Path(path) for path in source], source)]
        table = source if isinstance(source, Table) else from_frame(source, self.columns, "the table")
        return self._manifests([table], Path.cwd())

    def _manifests(self, tables: Iterable[Table], folder: Path) -> Iterator[Store]:
        # Features from a .csd file are cut by the rows' videos and times.
        paths = [Path(given) for given in self.features.values() if isinstance(given, str | os.PathLike)]
        cuts = any(path.suffix.lower() == ".csd" for path in paths)
        needs = replace(self.needs, parsed=(*self.needs.parsed, "group", "start")) if cuts else self.needs
        for table in tables if self.in_batches else [whole(list(tables))]:
            store = read_manifest(table, folder, needs)
            if self.needs_content and not self.features and not set(CONTENT) & set(store.samples.columns):
                raise no_content(table.origin, table.typed)
            yield store

    def _table(self, path: Path, folder: Path, origin: str) -> Iterator[Store]:
        return self._manifests(read_tables(path, self.columns, self.sheet, self.encoding, origin), folder)

    def _piped(self, pipe: BinaryIO, origin: str) -> Iterator[Store]:
        """Its encoding and layout are told by reading ahead, so it is copied to a file first."""
        with Scratch() as scratch:
            with (copy := scratch.folder / "input").open("wb") as file:
                shutil.copyfileobj(pipe, file)
            yield from self._table(copy, Path.cwd(), origin)

    def _path(self, path: Path) -> Iterator[Store]:
        suffix = path.suffix.lower()
        if is_media(path) and not os.path.isdir(path):
            # A missing media file is an error on its own row, so that the others are still scored.
            yield self._media([path], [path])
        elif not os.path.exists(path):
            raise TenorError(f"There is no file or folder {path}. To score a sentence, pass it as {option('text')}.")
        elif path.is_fifo():
            with path.open("rb") as pipe:
                yield from self._piped(pipe, str(path))
        elif slack.is_export(path):
            yield from self._unjoined(slack.messages(path))
        elif path.is_dir():
            yield from self._folder(path)
        elif suffix in PICKLES:
            yield read_pickle(path)
        elif suffix == ".csd":
            yield csd.read_folder(sorted({path, *path.parent.glob("*.csd")}))
        elif openface.is_openface(path) and not self.columns.are_named:
            yield _features_alone({"vision": path})
        elif suffix in TABLES:
            yield from self._table(path, path.absolute().parent, shown_name(path))
        else:
            raise TenorError(
                f"{path} is not a whole store, nor a kind of file that Tenor reads: a table ({', '.join(TABLES)}), "
                "a video, sound or picture, a Slack export, a feature pickle or a .csd file."
            )

    def _folder(self, folder: Path) -> Iterable[Store]:
        if iemocap.is_iemocap(folder):
            return [iemocap.read_iemocap(folder.absolute())]
        files = visible_files(folder)
        if dangling := [path for path in files if not path.exists() and not is_media(path)]:
            log.warning("Left out links that lead nowhere: %s.", some_of(dangling))
        if sequences := [path for path in files if path.suffix.lower() == ".csd"]:
            return [csd.read_folder(sequences)]
        tops = {path.relative_to(folder).parts[0] for path in files if path.suffix.lower() == ".npy"}
        arrays = {name: folder / name for name in sorted(tops) if (folder / name).is_dir()}
        for path in files:
            if path.parent == folder and _is_manifest_name(path):
                inner = replace(self, features={**arrays, **self.features}, in_batches=self.in_batches and not arrays)
                return map(replace(self, features=arrays)._with_features, inner._path(path))
        if media := [path for path in files if is_media(path)]:
            return [self._media(media, [path.relative_to(folder).as_posix() for path in media])]
        if arrays or tops:
            return [_features_alone(arrays or {folder.absolute().name: folder})]
        if any(map(openface.is_openface, files)):
            return [_features_alone({"vision": folder})]
        if transcripts := [path for path in files if path.suffix.lower() in SUBTITLES]:
            names = [shown_name(path.relative_to(folder).as_posix()) for path in transcripts]
            return self._unjoined(
                as_rows({n: read_text(p, self.encoding) for n, p in zip(names, transcripts, strict=True)})
            )
        raise TenorError(f"{folder} holds no media or subtitles, no label.csv or manifest.csv, and no feature files.")

    def _media(self, paths: Sequence[Path], ids: Sequence[PathLike]) -> Store:
        rows = [
            {"id": shown_name(id_), media_column(path): text_path(path.absolute(), self.needs.scratch)}
            for path, id_ in zip(paths, ids, strict=True)
        ]
        return Store(pl.DataFrame(rows, infer_schema_length=None), {}, {})


def read_input(
    source: Any, features: Mapping[str, Any] | None = None, renames: Mapping[str, str] | None = None
) -> Store:
    return Reader(features or {}, manifest_columns(renames), needs_content=False).read(source)


def _features_alone(sources: dict[str, Path]) -> Store:
    keyed = {modality: read_keyed(path, modality) for modality, path in sources.items()}
    store = Store(pl.DataFrame({"id": sorted({id_ for features in keyed.values() for id_ in features.ids})}), {}, {})
    for modality, features in keyed.items():
        store = features.join(store, modality, str(sources[modality]))
    return store
