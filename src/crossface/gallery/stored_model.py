"""The model stored in a gallery, and checks that it hasn't been replaced."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from crossface.errors import InputError
from crossface.features.quality import N_TRAITS
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import read_settings, store_model, transaction
from crossface.matcher import Matcher
from crossface.model.model import Model
from crossface.model.template import Kind, Template


@dataclass(frozen=True)
class StoredModel:
    """A gallery's model as it was when loaded."""

    path: Path
    stamp: int
    matcher: Matcher
    size: int

    @property
    def has_whole_templates(self) -> bool:
        """A version 1 gallery holds only vectors, without their embeddings and traits."""
        return self.size == self.matcher.model.gallery.stored_size

    @property
    def scored_size(self) -> int:
        """How many of a template's values can reach a dot product. Its traits come after them."""
        return self.size - N_TRAITS * self.has_whole_templates

    @cached_property
    def model(self) -> Model:
        """The matcher's model. In a version 1 gallery it has no plain embeddings to compare."""
        model = self.matcher.model
        if self.has_whole_templates:
            return model
        encoders = {view: replace(each, embedding=None) for view, each in model.encoders.items()}
        return replace(model, encoders=encoders, plain_calibrations={})

    def kind(self, enrolled: Kind, probe: Kind) -> Kind:
        """The kind to score an enrolled template as.

        A version 1 gallery doesn't mark unfamiliar images, so against an unfamiliar probe all are
        taken to be unfamiliar too.
        """
        familiar = enrolled.familiar and (self.has_whole_templates or probe.familiar)
        return Kind(enrolled.view, familiar)

    def against(self, probe: Template, enrolled: Iterable[Template]) -> list[Template]:
        """Enrolled templates, each with the `kind` that it is scored as."""
        return [replace(t, familiar=self.kind(t.kind, probe.kind).familiar) for t in enrolled]

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A transaction that first checks that the gallery still has this model."""
        with transaction(self.path, write=write) as db:
            settings, matcher = read_settings(db), self.matcher
            if settings.model_stamp != self.stamp:
                raise InputError(f"{self.path} was given a new model meanwhile; run this again")
            sizes = matcher.template_size, matcher.model.gallery.stored_size
            if settings.size not in sizes or matcher.template_dtype != settings.dtype:
                raise sqlite3.DatabaseError("its templates don't fit its model")
            yield db


def load_model(path: Path, earlier: StoredModel | None) -> StoredModel:
    """The gallery's model, which is `earlier` unless it has been replaced."""
    with transaction(path) as db:
        settings = read_settings(db)
        if earlier and earlier.stamp == settings.model_stamp:
            return earlier
        with db.blobopen("model", "data", 1, readonly=True) as blob:
            data = blob.read()
    matcher = Matcher.from_bytes(data, f"the model in {path}", path.parent)
    return StoredModel(path, settings.model_stamp, matcher, settings.size)


def require_model(path: Path, matcher: Matcher) -> None:
    """Refuse a gallery that holds templates of another model. An empty one takes `matcher`."""
    fingerprint = matcher.fingerprint
    with transaction(path) as db:
        stored = read_settings(db).fingerprint
    # Version 1 computed fingerprints differently, so the stored model's is computed again.
    if fingerprint == stored or fingerprint == load_model(path, None).matcher.fingerprint:
        return
    with transaction(path, write=True) as db:
        settings = read_settings(db)
        if db.execute("SELECT 1 FROM images").fetchone():
            raise InputError(
                f"{path} holds templates of another model; use the gallery's own, or move it to "
                "this one with 'crossface gallery reenroll GALLERY --model MODEL'"
            )
        Catalog(db).clear()
        store_model(db, matcher, matcher.to_bytes(), settings.thumbnails)
