"""Features by content and fingerprint. SQLite makes each entry atomic and lets processes share the file.

The cache is bounded by size and by age. It is pruned when its last user closes it, so an entry that a run has seen
stays for as long as the run has the cache open, however much it puts in.
"""

import io
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache

import numpy as np

from tenor.system.errors import TenorError
from tenor.system.files import cache_folder

_LIMITS = {"TENOR_CACHE_GB": 2.0, "TENOR_CACHE_DAYS": 30.0}
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time);
"""
_STARTED = time.time()


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def _decoded(saved: bytes) -> np.ndarray:
    """As `np.load`, whose time goes to parsing the same few headers again and again."""
    start = 10 + int.from_bytes(saved[8:10], "little")
    shape, is_fortran, dtype = _layout(saved[8:start])
    return np.frombuffer(saved, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C").copy()


class FeatureCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return self._connection.execute("SELECT 1 FROM entries WHERE key = ?", (key,)).fetchone() is not None

    def get(self, key: str) -> np.ndarray | None:
        found = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        if found is None:
            return None
        self._read.add(key)
        return _decoded(found[0])

    def put(self, entries: Mapping[str, np.ndarray]) -> None:
        with self._connection:
            for key, array in entries.items():
                encoded = io.BytesIO()
                np.save(encoded, array, allow_pickle=False)
                self._connection.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", (key, encoded.getbuffer()))
                self._connection.execute("INSERT OR IGNORE INTO uses VALUES (?, ?)", (key, time.time()))

    def note_uses(self) -> None:
        with self._connection:
            uses = ((time.time(), key, _STARTED) for key in self._read)
            self._connection.executemany("UPDATE uses SET time = ? WHERE key = ? AND time < ?", uses)


def _limit(variable: str) -> float:
    try:
        return float(os.environ.get(variable) or _LIMITS[variable])
    except ValueError as error:
        raise TenorError(f"{variable} must be a number, such as {_LIMITS[variable]:g}.") from error


def _prune(connection: sqlite3.Connection, most_bytes: float, most_seconds: float) -> None:
    """What this process hasn't used goes first, oldest first. Then its own entries go, newest first.

    So a run that is larger than the cache keeps its start, and a rerun picks up from there. Dropping the oldest
    would always drop just what the rerun needs next.
    """

    def number(query: str) -> int:
        return int(connection.execute(query).fetchone()[0])

    def delete(keys: list[tuple[str]]) -> None:
        for table in ("entries", "uses"):
            connection.executemany(f"DELETE FROM {table} WHERE key = ?", keys)

    def excess() -> float:
        return (number("PRAGMA page_count") - number("PRAGMA freelist_count")) * number("PRAGMA page_size") - most_bytes

    with connection:
        delete(connection.execute("SELECT key FROM uses WHERE time < ?", (time.time() - most_seconds,)).fetchall())
        for order in ("time < ? ORDER BY time", "time >= ? ORDER BY time DESC"):
            query = f"SELECT key FROM uses WHERE {order} LIMIT 16"
            while excess() > 0 and (keys := connection.execute(query, (_STARTED,)).fetchall()):
                delete(keys)


def _prepare(connection: sqlite3.Connection) -> None:
    connection.executescript(_SCHEMA)
    if not connection.execute("PRAGMA auto_vacuum").fetchone()[0]:
        # A cache that was made without bounds has no times, and never gives space back.
        with connection:
            connection.execute("INSERT OR IGNORE INTO uses SELECT key, ? FROM entries", (_STARTED - 1,))
        connection.execute("VACUUM")


@contextmanager
def _shared_cache() -> Iterator[FeatureCache]:
    limits = _limit("TENOR_CACHE_GB") * 1e9, _limit("TENOR_CACHE_DAYS") * 86_400
    path = cache_folder() / "features.sqlite"
    path.touch(mode=0o600)
    # An empty database serves as a lock that many may share or one may hold, and that a kill releases.
    with (
        closing(sqlite3.connect(path.with_suffix(".lock"), timeout=600, isolation_level=None)) as lock,
        closing(sqlite3.connect(path, timeout=600)) as connection,
    ):
        lock.execute("BEGIN")
        lock.execute("SELECT * FROM sqlite_master").fetchall()
        _prepare(connection)
        yield (cache := FeatureCache(connection))
        cache.note_uses()
        lock.execute("COMMIT")
        lock.execute("PRAGMA busy_timeout = 0")
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return  # it is still in use, and the last to leave will prune it
        _prune(connection, *limits)


@contextmanager
def open_cache(lasting: bool = True) -> Iterator[FeatureCache]:
    """Unless `lasting`, it is SQLite's nameless database, which starts empty and goes when it is closed."""
    try:
        if lasting:
            with _shared_cache() as cache:
                yield cache
        else:
            with closing(sqlite3.connect("")) as connection:
                connection.executescript(_SCHEMA)
                yield FeatureCache(connection)
    except sqlite3.Error as error:
        raise TenorError(
            f"The feature cache in {cache_folder()} failed: {error}. Free some space, delete features.sqlite, "
            "or move it with TENOR_CACHE."
        ) from error
