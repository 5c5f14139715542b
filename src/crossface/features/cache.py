"""Features kept on disk between runs, under keys that can't go stale."""

import hashlib
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import PIL

from crossface.arrays import Floats
from crossface.features.extractors import Extractor, Feature
from crossface.features.records import Record
from crossface.files import cache_folder
from crossface.runtime.sessions import is_quicker_in_eight_bits
from crossface.vision.faces import Locator, Place
from crossface.vision.images import image_size

MAX_BYTES = 2 * 10**9

_WRITTEN_AT_ONCE = 512
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA secure_delete = ON;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (
    key BLOB PRIMARY KEY, image BLOB, used REAL, size INTEGER, checksum INTEGER
);
CREATE INDEX IF NOT EXISTS entries_by_image ON entries (image);
CREATE TABLE IF NOT EXISTS contents (key BLOB PRIMARY KEY, content BLOB);
"""
_OLDEST_PAST_THE_LIMIT = """
SELECT key FROM (SELECT key, sum(size) OVER (ORDER BY used DESC, key) AS total FROM entries)
WHERE total > ?
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def cache_path() -> Path:
    """The cache's one file."""
    return cache_folder() / "features.sqlite"


def cache_contents() -> tuple[int, int]:
    """The number of entries, and the file's size in bytes."""
    n_entries = 0
    if cache_path().exists():
        with _database(cache_path()) as db:
            (n_entries,) = db.execute("SELECT count(*) FROM entries").fetchone()
    return n_entries, cache_path().stat().st_size if cache_path().exists() else 0


def clear_cache(path: Path | None = None) -> None:
    """Delete every feature in the user's cache, or in another."""
    for suffix in ("", "-journal"):
        Path(f"{path or cache_path()}{suffix}").unlink(missing_ok=True)


def forget_images(digests: Iterable[bytes]) -> None:
    """Erase all that is cached of the images with these values of `image_digest`."""
    if cache_path().exists():
        with _database(cache_path()) as db:
            for digest in digests:
                _erase(db, db.execute("SELECT key FROM entries WHERE image = ?", (digest,)))


class FeatureCache:
    """Fills records from the cache on entry, and keeps what is then added.

    A cache that is locked or damaged is treated as empty.

    Args:
        own: One run's own file, in place of the user's cache. It also keeps the features of
            restorers and adapted networks, which no other run could use.
    """

    def __init__(
        self, locator: Locator, jobs: Sequence[tuple[Record, Sequence[Extractor]]], own: Path | None
    ) -> None:
        self._locator = locator
        self._jobs = jobs
        self._path, self._keeps_fitted = own or cache_path(), bool(own)
        self._digests = {record: digest for record, _ in jobs if (digest := record.digest())}
        self._unwritten: list[tuple[Record, Mapping[Feature, Floats]]] = []

    def __enter__(self) -> Self:
        if self._digests:
            with _database(self._path) as db:
                for record, wanted in self._jobs:
                    if record in self._digests:
                        self._read(db, record, wanted)
        return self

    def __exit__(self, *_: object) -> None:
        self._write()

    def add(self, record: Record, vectors: Mapping[Feature, Floats]) -> None:
        """Keep a record's place and these vectors, unless its image changed as it was read."""
        if record in self._digests and record.digest() == self._digests[record]:
            self._unwritten.append((record, vectors))
        if len(self._unwritten) >= _WRITTEN_AT_ONCE:
            self._write()

    def _read(self, db: sqlite3.Connection, record: Record, wanted: Sequence[Extractor]) -> None:
        def get(feature: Feature | None) -> bytes:
            key = self._key(record, feature)
            db.execute("UPDATE entries SET used = ? WHERE key = ?", (time.time(), key))
            query = "SELECT content, checksum FROM contents JOIN entries USING (key) WHERE key = ?"
            content, checksum = db.execute(query, (key,)).fetchone() or (None, None)
            if isinstance(content, bytes) and zlib.crc32(key + content) == checksum:
                return content
            return b""

        if place := get(None):
            record.place = Place.from_array(np.frombuffer(place))
            for feature in filter(self._keeps, wanted):
                if vector := get(feature):
                    record.vectors[feature] = np.frombuffer(vector, np.float32)

    def _write(self) -> None:
        """Store what was added, then drop the least recently used entries past `MAX_BYTES`."""
        unwritten, self._unwritten = self._unwritten, []
        if not unwritten:
            return
        with _database(self._path) as db:
            for record, vectors in unwritten:
                arrays: dict[Feature | None, Floats] = {
                    f: vectors[f] for f in vectors if self._keeps(f)
                }
                if record.place:
                    arrays[None] = record.place.to_array()
                for feature, array in arrays.items():
                    key, content = self._key(record, feature), array.tobytes()
                    entry = self._digests[record], time.time(), len(content)
                    checksum = zlib.crc32(key + content)
                    db.execute(
                        "REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", (key, *entry, checksum)
                    )
                    db.execute("REPLACE INTO contents VALUES (?, ?)", (key, content))
            _erase(db, db.execute(_OLDEST_PAST_THE_LIMIT, (MAX_BYTES,)))

    def _key(self, record: Record, feature: Feature | None) -> bytes:
        """A digest of all that a vector depends on, or with no feature, a place."""
        image, given = record.sample.image, record.sample.landmarks
        networks = feature and [each.digest for each in feature.networks.values()]
        shape = image_size(image) if isinstance(image, np.ndarray) else None
        landmarks = None if given is None else np.asarray(given).tolist()
        described = str(feature), isinstance(feature, Extractor) and feature.preparation
        eight_bit = bool(networks) and is_quicker_in_eight_bits()
        inputs = shape, landmarks, self._locator, described, networks, _code_version(), eight_bit
        return hashlib.sha256(self._digests[record] + ascii(inputs).encode()).digest()

    def _keeps(self, feature: Feature) -> bool:
        # A function may have been edited without changing its vectors for the trial faces.
        if not isinstance(feature, Extractor) or feature.functions:
            return False
        is_fitted = feature.preparation.restorer or feature.preparation.change
        return self._keeps_fitted or not is_fitted


def _erase(db: sqlite3.Connection, found: sqlite3.Cursor) -> None:
    keys = found.fetchall()
    db.executemany("DELETE FROM entries WHERE key = ?", keys)
    db.executemany("DELETE FROM contents WHERE key = ?", keys)


@cache
def _code_version() -> str:
    digest = hashlib.sha256(f"{cv2.__version__} {PIL.__version__}".encode())
    for layer in ("vision", "runtime", "features"):
        for source in sorted((Path(__file__).parent.parent / layer).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        db = sqlite3.connect(path, timeout=60)
        db.executescript(_SCHEMA)
    except (OSError, sqlite3.Error) as error:
        _clear_if_damaged(path, error)
        db = sqlite3.connect(":memory:")
        db.executescript(_SCHEMA)
    try:
        with closing(db), db:
            yield db
    except sqlite3.Error as error:
        _clear_if_damaged(path, error)


def _clear_if_damaged(path: Path, error: Exception) -> None:
    if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
        with suppress(OSError):
            clear_cache(path)
