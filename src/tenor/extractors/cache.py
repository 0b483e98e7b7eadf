"""Features by content and fingerprint. SQLite makes each entry atomic and lets processes share the file."""

import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tenor.system.errors import TenorError
from tenor.system.files import cache_folder


class FeatureCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __contains__(self, key: str) -> bool:
        return self._connection.execute("SELECT 1 FROM entries WHERE key = ?", (key,)).fetchone() is not None

    def get(self, key: str) -> np.ndarray | None:
        found = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return None if found is None else np.load(io.BytesIO(found[0]), allow_pickle=False)

    def put(self, entries: Mapping[str, np.ndarray]) -> None:
        with self._connection:
            for key, array in entries.items():
                encoded = io.BytesIO()
                np.save(encoded, array, allow_pickle=False)
                self._connection.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", (key, encoded.getbuffer()))


@contextmanager
def open_cache(lasting: bool = True) -> Iterator[FeatureCache]:
    """Unless `lasting`, it is SQLite's nameless database, which starts empty and goes when it is closed."""
    path = cache_folder() / "features.sqlite"
    if lasting:
        path.touch(mode=0o600)
    connection = sqlite3.connect(path if lasting else "", timeout=600)
    try:
        connection.execute("PRAGMA page_size = 16384")
        connection.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
        yield FeatureCache(connection)
    except sqlite3.Error as error:
        raise TenorError(
            f"The feature cache {path} failed: {error}. Free some space, delete it, or move it with TENOR_CACHE."
        ) from error
    finally:
        connection.close()
