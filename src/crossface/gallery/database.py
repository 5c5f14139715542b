"""The gallery's SQLite file: its schema, transactions and errors, and the model that it holds."""

import hashlib
import re
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import UnionType
from typing import Any

from crossface.errors import CrossfaceError, InputError, StorageError
from crossface.features.traits import N_TRAITS
from crossface.log import Log, Provenance
from crossface.matcher.matcher import Matcher, matcher_of
from crossface.model.migration import stored_widths, without_embeddings
from crossface.model.model import Model
from crossface.model.storage import decode, encode, fingerprint, is_model_file

FORMAT_VERSION = 3
# SQLite's largest page. Templates are read a page at a time, so it makes for the fewest reads.
PAGE_SIZE = 65536
LOCK_WAIT_SECONDS = 120
_APPLICATION_ID = int.from_bytes(b"CFgl")
_CONNECTION: dict[str, Any] = {"isolation_level": None, "uri": True, "check_same_thread": False}
_NO_LOG = Log()

_SCHEMA = """
CREATE TABLE settings (
    fingerprint TEXT NOT NULL, dtype TEXT NOT NULL, size INTEGER NOT NULL,
    probe_view TEXT NOT NULL, gallery_view TEXT NOT NULL, trained INTEGER NOT NULL,
    model_stamp INTEGER NOT NULL, thumbnails INTEGER NOT NULL
);
CREATE TABLE model (data BLOB NOT NULL);
CREATE TABLE subjects (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE images (
    id INTEGER PRIMARY KEY, subject INTEGER NOT NULL, view TEXT NOT NULL,
    block INTEGER NOT NULL, slot INTEGER NOT NULL, checksum BLOB NOT NULL,
    digest BLOB, path BLOB, landmarks TEXT, metadata TEXT NOT NULL, thumbnail INTEGER,
    UNIQUE (block, slot), UNIQUE (subject, checksum)
);
CREATE TABLE thumbnails (id INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY, view TEXT NOT NULL, stamp INTEGER NOT NULL,
    n_templates INTEGER NOT NULL, capacity INTEGER NOT NULL
);
CREATE TABLE owners (block INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE templates (block INTEGER PRIMARY KEY, data BLOB NOT NULL)
"""


@dataclass(frozen=True)
class Settings:
    """The `settings` row, which can be read without loading the model."""

    fingerprint: str
    dtype: str
    size: int
    probe_view: str
    gallery_view: str
    trained: bool
    model_stamp: int
    thumbnails: bool


def new_stamp() -> int:
    """A random version number. A copy in memory is stale once the file's stamp differs."""
    return secrets.randbits(63)


def holds_nothing(path: Path) -> bool:
    """Whether a gallery has yet to be made at `path`, or its making was interrupted."""
    if not path.exists():
        return True
    with _connect(path) as db:
        # SQLite reads some other files, such as any of one byte, as an empty database.
        return _is_blank(db) and path.stat().st_size in (0, PAGE_SIZE)


def create(path: Path, model: Model, thumbnails: bool) -> None:
    """Make an empty gallery, unless another process gets there first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.resolve().touch(0o600, exist_ok=False)
    path.chmod(0o600)
    with _connect(path) as db:
        # These take effect only in a new file. Auto-vacuum leaves no free page to hold old data.
        db.executescript(f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = FULL")
        db.execute("BEGIN IMMEDIATE")
        if _is_blank(db):
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            store_model(db, model, thumbnails)
        db.execute("COMMIT")


def discard_if_empty(path: Path) -> None:
    """Delete a gallery that has no subject. The lock keeps anyone from being enrolled meanwhile."""
    # It writes nothing, so that it works on a full disk.
    with suppress(CrossfaceError, OSError), _connect(path) as db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("BEGIN IMMEDIATE")
        if not _is_blank(db):
            _check_format(db, path)
            if db.execute("SELECT 1 FROM subjects").fetchone():
                return
        path.resolve().unlink()


def store_model(db: sqlite3.Connection, model: Model, thumbnails: bool, size: int = 0) -> None:
    """Replace the gallery's model and settings. `size` is the width of any stored templates."""
    dtype = model.gallery.dtype.newbyteorder("<").str
    templates = fingerprint(model), dtype, size or model.gallery.stored_size
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    db.execute("DELETE FROM settings")
    db.execute("DELETE FROM model")
    db.execute(
        "INSERT INTO settings VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*templates, *model.main_views, model.trained, new_stamp(), thumbnails),
    )
    db.execute("INSERT INTO model (rowid, data) VALUES (1, ?)", (encode(model),))


def start_again(db: sqlite3.Connection, model: Model) -> None:
    """Erase everyone, and give the gallery another model."""
    for table in ("blocks", "owners", "templates", "subjects", "images", "thumbnails"):
        db.execute(f"DELETE FROM {table}")
    store_model(db, model, read_settings(db).thumbnails)


def read_settings(db: sqlite3.Connection) -> Settings:
    """The gallery's settings."""
    row = db.execute("SELECT * FROM settings").fetchone()
    settings = Settings(*expect(row, str, str, int, str, str, int, int, int))
    if settings.dtype not in ("<f2", "<f4", "<f8") or settings.size < 1:
        raise sqlite3.DatabaseError("its templates are of no known kind")
    return settings


def provenance_of(
    db: sqlite3.Connection, where: Mapping[str, list[str]] | None = None
) -> Provenance:
    """The provenance of what is done in this transaction."""
    settings, stamps = read_settings(db), db.execute("SELECT stamp FROM blocks ORDER BY id")
    revision = hashlib.sha256(repr((settings.model_stamp, *stamps)).encode()).hexdigest()[:16]
    return Provenance(settings.fingerprint, revision, where)


def expect(row: Any, *kinds: type | UnionType) -> Any:
    """Return a row after checking its types, since SQLite returns damaged values unchecked."""
    if row is None or len(row) != len(kinds) or not all(map(isinstance, row, kinds)):
        raise sqlite3.DatabaseError("a row is missing or unreadable")
    return row


@contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """A transaction. One that writes is on disk when the block ends, or else rolled back.

    Each has its own connection, so threads share nothing and a replaced file is noticed.
    """
    with _connect(path) as db:
        if write:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("PRAGMA cache_size = -65536")
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        _check_format(db, path)
        if write:  # Until version 3, a subject had one face of a file at most.
            db.execute("DROP INDEX IF EXISTS images_by_digest")
        yield db
        db.execute("COMMIT")


@dataclass(frozen=True)
class StoredModel:
    """A gallery's model as it was when loaded."""

    path: Path
    stamp: int
    matcher: Matcher
    size: int
    log: Log

    @property
    def scored_size(self) -> int:
        """How many of a template's leading values are used in scores. The rest are its traits."""
        return self.model.gallery.stored_size - N_TRAITS

    @cached_property
    def model(self) -> Model:
        """The matcher's model, less its plain embeddings if the stored templates lack them."""
        whole = self.matcher.model
        return whole if self.size > whole.gallery.size else without_embeddings(whole)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A transaction that first checks that the gallery still has this model."""
        with transaction(self.path, write=write) as db:
            if read_settings(db).model_stamp != self.stamp:
                raise InputError(f"{self.path} was given a new model meanwhile; run this again")
            yield db


def load_model(path: Path, earlier: StoredModel | None, log: Log = _NO_LOG) -> StoredModel:
    """The gallery's model, which is `earlier` unless it has been replaced."""
    with transaction(path) as db:
        settings = read_settings(db)
        if earlier and earlier.stamp == settings.model_stamp:
            return earlier if log is earlier.log else replace(earlier, log=log)
        with db.blobopen("model", "data", 1, readonly=True) as blob:
            data = blob.read()
        model = decode(data, f"the model in {path}", path.parent)
        encoder = model.gallery
        if settings.size not in stored_widths(encoder) or encoder.dtype != settings.dtype:
            raise sqlite3.DatabaseError("its templates don't fit its model")
    return StoredModel(path, settings.model_stamp, matcher_of(model, Matcher), settings.size, log)


def _is_blank(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
        raise InputError(
            f"{path} is not a gallery; name one, or a new file for 'crossface enroll' to make"
        )
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} is from a newer crossface (gallery format {version}, and this one reads "
            f"{FORMAT_VERSION}); upgrade crossface"
        )


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    # The journal stays in SQLite's default mode, which deletes it at each commit. A write-ahead
    # log would keep erased pages beside the file for as long as any reader had it open.
    if not path.is_file():
        found = "is not a file" if path.exists() else "doesn't exist"
        raise InputError(f"gallery {path} {found}; 'crossface enroll GALLERY IMAGES' makes one")
    # SQLite takes no host in a URI, so a Windows share's server goes at the start of the path.
    address = re.sub("^file://(?!/)", "file:////", path.absolute().as_uri()) + "?mode=rw"
    try:
        db = sqlite3.connect(address, timeout=LOCK_WAIT_SECONDS, **_CONNECTION)
        with closing(db):
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("PRAGMA temp_store = MEMORY")
            yield db
    except sqlite3.DatabaseError as error:
        raise _explain(error, path) from error
    except UnicodeDecodeError as error:  # SQLite's message quoted a damaged schema.
        raise _explain(sqlite3.DatabaseError("unreadable schema"), path) from error


def _explain(error: sqlite3.DatabaseError, path: Path) -> CrossfaceError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_NOTADB if is_model_file(path):
            return InputError(
                f"{path} is a model, not a gallery; make one with "
                "'crossface enroll GALLERY IMAGES --model MODEL'"
            )
        case sqlite3.SQLITE_NOTADB:
            return InputError(
                f"{path} is not a gallery, or is damaged; name the gallery first, or restore it"
            )
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            cause = f"can't be written or read ({error}); free some space, and run this again"
        case sqlite3.SQLITE_BUSY:
            cause = f"has been locked by another process for {LOCK_WAIT_SECONDS} s; try again"
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            cause = f"can't be used ({error}); check the permissions of the file and its folder"
        case _:
            detail = str(error).partition("\n")[0]
            cause = f"is damaged ({detail}); restore a copy, or enrol into a new gallery"
    return StorageError(f"{path} {cause}")
