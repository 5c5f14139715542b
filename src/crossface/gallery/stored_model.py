"""The model stored in a gallery, and checks that it hasn't been replaced."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from crossface.errors import InputError
from crossface.features.traits import N_TRAITS
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import read_settings, store_model, transaction
from crossface.log import Log
from crossface.matcher import Matcher
from crossface.matcher.matcher import matcher_of
from crossface.model.migration import stored_widths, without_embeddings
from crossface.model.model import Model
from crossface.model.storage import decode
from crossface.training.cohorts import with_cohorts

_NO_LOG = Log()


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
        """How many of a template's values can reach a dot product. Its traits come after them."""
        return self.model.gallery.stored_size - N_TRAITS

    @cached_property
    def model(self) -> Model:
        """The matcher's model, as far as the gallery's templates can serve it."""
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
        if (
            settings.size not in stored_widths(model.gallery)
            or model.gallery.dtype != settings.dtype
        ):
            raise sqlite3.DatabaseError("its templates don't fit its model")
    return StoredModel(path, settings.model_stamp, matcher_of(model, Matcher), settings.size, log)


def adopt_cohorts(path: Path, matcher: Matcher) -> bool:
    """If a matcher is the gallery's model with further cohorts, store those. Says if it did."""
    if not matcher.model.cohorts:
        return False
    stored = load_model(path, None)
    own = stored.matcher.model
    merged = with_cohorts(own, matcher.model.cohorts)
    if len(merged.cohorts) == len(own.cohorts) or stored.matcher.fingerprint != matcher.fingerprint:
        return False
    with stored.transaction(write=True) as db:
        store_model(db, merged, read_settings(db).thumbnails, stored.size)
    return True


def require_model(path: Path, matcher: Matcher) -> None:
    """Refuse a gallery that holds templates of another model. An empty one takes `matcher`."""
    fingerprint = matcher.fingerprint
    with transaction(path) as db:
        stored = read_settings(db).fingerprint
    # The stored model is decoded only if the fingerprint in the settings doesn't settle it.
    if fingerprint == stored or fingerprint == load_model(path, None).matcher.fingerprint:
        adopt_cohorts(path, matcher)
        return
    with transaction(path, write=True) as db:
        settings = read_settings(db)
        if db.execute("SELECT 1 FROM images").fetchone():
            raise InputError(
                f"{path} holds templates of another model; use the gallery's own, or move it to "
                "this one with 'crossface gallery reenroll GALLERY --model MODEL'"
            )
        Catalog(db).clear()
        store_model(db, matcher.model, settings.thumbnails)
