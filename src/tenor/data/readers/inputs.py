"""Whatever a user passes as INPUT, as a store. Raw text and media are not extracted here."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from tenor.data import container
from tenor.data.readers import csd, iemocap, openface
from tenor.data.readers.features import join_features, read_keyed, visible_files
from tenor.data.readers.manifest import manifest_columns, read_manifest
from tenor.data.readers.pickles import PICKLES, read_pickle
from tenor.data.readers.tables import TABLES, Columns, from_frame, read_table
from tenor.data.store import Store
from tenor.system.errors import TenorError
from tenor.system.wording import option

_MEDIA_SUFFIXES = {
    "video": "mp4 m4v mov mkv webm avi flv wmv mpg mpeg ts mts m2ts 3gp ogv",
    "audio": "wav mp3 m4a aac flac ogg oga opus wma aif aiff amr caf mka",
    "image": "jpg jpeg jfif png webp bmp gif tif tiff avif heic heif",
}
_MEDIA_COLUMN = {f".{suffix}": kind for kind, suffixes in _MEDIA_SUFFIXES.items() for suffix in suffixes.split()}
_MANIFEST_STEMS = ("label", "labels", "meta", "manifest")


def is_store(source: Any) -> bool:
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return isinstance(source, Store) or (is_file and container.is_container(Path(source)))


def is_media(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _MEDIA_COLUMN


def media_column(path: Path) -> str:
    return _MEDIA_COLUMN[path.suffix.lower()]


def may_be_read(path: Path, sources: Sequence[Path]) -> bool:
    """Whether reading these inputs could also open that file: as a manifest's media, or as part of a folder."""
    if is_media(path) or path.suffix.lower() in (".npy", ".csd"):
        return True
    in_folder = any(source.resolve() in path.resolve().parents for source in sources)
    return in_folder and path.is_file() and (_is_manifest_name(path) or openface.is_openface(path))


def _is_manifest_name(path: Path) -> bool:
    return path.stem.lower() in _MANIFEST_STEMS and path.suffix.lower() in TABLES


def read_input(
    source: Any, features: Mapping[str, Any] | None = None, renames: Mapping[str, str] | None = None
) -> Store:
    columns = manifest_columns(renames)
    if isinstance(source, Store):
        store = source
    elif isinstance(source, str | os.PathLike):
        store = _read_path(Path(source), columns)
    elif isinstance(source, list | tuple) and source and all(map(is_media, source)):
        store = _media_store([Path(path) for path in source], [str(path) for path in source])
    else:
        store = read_manifest(from_frame(source, columns, "the table"), Path.cwd())
    for modality, given in (features or {}).items():
        store = join_features(store, modality, given)
    return store


def _read_path(path: Path, columns: Columns) -> Store:
    suffix = path.suffix.lower()
    if is_media(path) and not os.path.isdir(path):
        # A missing media file is an error on its own row, so that the others are still scored.
        return _media_store([path], [str(path)])
    if not os.path.exists(path):
        raise TenorError(f"There is no file or folder {path}. To score a sentence, pass it as {option('text')}.")
    if path.is_dir():
        return _read_folder(path, columns)
    if is_store(path):
        return Store.open(path)
    if suffix in PICKLES:
        return read_pickle(path)
    if suffix == ".csd":
        return csd.read_folder(sorted({path, *path.parent.glob("*.csd")}))
    if openface.is_openface(path):
        return _features_alone({"vision": path})
    if suffix in TABLES:
        return read_manifest(read_table(path, columns), path.absolute().parent)
    raise TenorError(
        f"{path} is not a whole store, nor a kind of file that Tenor reads: a table ({', '.join(TABLES)}), "
        "a video, sound or picture, a feature pickle or a .csd file."
    )


def _read_folder(folder: Path, columns: Columns) -> Store:
    if iemocap.is_iemocap(folder):
        return iemocap.read_iemocap(folder.absolute())
    files = visible_files(folder)
    if sequences := [path for path in files if path.suffix.lower() == ".csd"]:
        return csd.read_folder(sequences)
    tops = {path.relative_to(folder).parts[0] for path in files if path.suffix.lower() == ".npy"}
    arrays = {name: folder / name for name in sorted(tops) if (folder / name).is_dir()}
    for path in files:
        if path.parent == folder and _is_manifest_name(path):
            return read_input(path, arrays, columns.renames)
    if media := [path for path in files if is_media(path)]:
        return _media_store(media, [path.relative_to(folder).as_posix() for path in media])
    if arrays or tops:
        return _features_alone(arrays or {folder.absolute().name: folder})
    if any(map(openface.is_openface, files)):
        return _features_alone({"vision": folder})
    raise TenorError(f"{folder} holds no media, no label.csv or manifest.csv, and no feature files.")


def _media_store(paths: Sequence[Path], ids: list[str]) -> Store:
    rows = [{"id": id_, media_column(p): str(p.absolute())} for p, id_ in zip(paths, ids, strict=True)]
    return Store(pl.DataFrame(rows, infer_schema_length=None), {}, {})


def _features_alone(sources: dict[str, Path]) -> Store:
    keyed = {modality: read_keyed(path, modality) for modality, path in sources.items()}
    store = Store(pl.DataFrame({"id": sorted({id_ for features in keyed.values() for id_ in features.ids})}), {}, {})
    for modality, features in keyed.items():
        store = features.join(store, modality, str(sources[modality]))
    return store
