"""Features kept on disk between runs, under keys that can't go stale."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import PIL

import crossface.vision
from crossface.errors import Failure
from crossface.files.folders import cache_folder
from crossface.matcher.extraction import Extracted, Order
from crossface.vision.faces import Locator, Place
from crossface.vision.features import Feature

MAX_BYTES = 2 * 10**9

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA secure_delete = ON;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, size INTEGER);
CREATE TABLE IF NOT EXISTS contents (key BLOB PRIMARY KEY, content BLOB);
"""
_OLDEST_PAST_THE_LIMIT = """
SELECT key FROM (SELECT key, sum(size) OVER (ORDER BY used DESC, key) AS total FROM entries)
WHERE total > ?
"""


def cache_path() -> Path:
    """The cache's one file."""
    return cache_folder() / "features.sqlite"


def cache_contents() -> tuple[int, int]:
    """The number of entries, and the file's size in bytes."""
    n_entries = 0
    if not cache_path().exists():
        return 0, 0
    with _database() as db:
        (n_entries,) = db.execute("SELECT count(*) FROM entries").fetchone()
    return n_entries, cache_path().stat().st_size


def clear_cache() -> None:
    """Delete every cached feature."""
    for suffix in ("", "-journal"):
        Path(f"{cache_path()}{suffix}").unlink(missing_ok=True)


class FeatureCache:
    """The cache's entries for some orders. A cache that is locked or damaged is an empty one."""

    def __init__(self, locator: Locator, orders: Mapping[int, Order]) -> None:
        self._orders = orders
        self._stems = {row: _stem(locator, order) for row, order in orders.items()}
        features = {feature for order in orders.values() for feature in order.features}
        fixed = (f for f in features if f.restorer is None)  # Nothing fitted is ever kept.
        self._suffixes = {f: f"{f} {f.digest()}".encode(errors="replace") for f in fixed}

    def read(self) -> dict[int, Extracted]:
        """Whatever is held of each order: its place at least, and perhaps some vectors."""
        found = {}
        with _database() as db:

            def get(row: int, feature: Feature | None) -> bytes:
                key = self._key(row, feature)
                db.execute("UPDATE entries SET used = ? WHERE key = ?", (time.time(), key))
                held = db.execute("SELECT content FROM contents WHERE key = ?", (key,)).fetchone()
                return bytes(held[0]) if held else b""

            for row, order in self._orders.items():
                if self._stems[row] and (numbers := np.frombuffer(get(row, None))).size:
                    place = Place.from_array(numbers)
                    kept = self._suffixes.keys() & order.features
                    held = {f: np.frombuffer(get(row, f), np.float32) for f in kept}
                    found[row] = Extracted(place, {f: v for f, v in held.items() if v.size})
        return found

    def write(self, outcomes: Mapping[int, Extracted | Failure]) -> None:
        """Keep new outcomes, then drop the least recently used entries past `MAX_BYTES`."""
        with _database() as db:
            for key, content in self._entries(outcomes):
                db.execute(
                    "REPLACE INTO entries VALUES (?, ?, ?)", (key, time.time(), len(content))
                )
                db.execute("REPLACE INTO contents VALUES (?, ?)", (key, content))
            stale = db.execute(_OLDEST_PAST_THE_LIMIT, (MAX_BYTES,)).fetchall()
            db.executemany("DELETE FROM entries WHERE key = ?", stale)
            db.executemany("DELETE FROM contents WHERE key = ?", stale)

    def _entries(
        self, outcomes: Mapping[int, Extracted | Failure]
    ) -> Iterable[tuple[bytes, bytes]]:
        for row, outcome in outcomes.items():
            if self._stems[row] and isinstance(outcome, Extracted):
                yield self._key(row, None), outcome.place.to_array().tobytes()
                for feature in self._suffixes.keys() & outcome.vectors:
                    yield self._key(row, feature), outcome.vectors[feature].tobytes()

    def _key(self, row: int, feature: Feature | None) -> bytes:
        suffix = self._suffixes[feature] if feature else b""
        return hashlib.sha256(self._stems[row] + suffix).digest()


def _stem(locator: Locator, order: Order) -> bytes:
    """A digest of all that an image's features depend on, or b"" for an unreadable image."""
    if isinstance(order.image, np.ndarray):
        digest = hashlib.sha256(repr(order.image.shape).encode() + order.image.tobytes())
    else:
        try:
            with Path(str(order.image)).open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256")
        except (OSError, ValueError):
            return b""
    landmarks = None if order.landmarks is None else order.landmarks.tolist()
    digest.update(repr((locator, landmarks, _code_version())).encode())
    return digest.digest()


@cache
def _code_version() -> str:
    digest = hashlib.sha256(f"{cv2.__version__} {PIL.__version__}".encode())
    for source in sorted(Path(crossface.vision.__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_path()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        db = sqlite3.connect(path, timeout=60)
        db.executescript(_SCHEMA)
    except (OSError, sqlite3.Error):
        db = sqlite3.connect(":memory:")
        db.executescript(_SCHEMA)
    with closing(db), suppress(sqlite3.Error), db:
        yield db
