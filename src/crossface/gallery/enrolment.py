"""Enrolment: what users hand in, to entries that are committed as they come."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from crossface.datasets.views import view_name
from crossface.errors import Failure, ImageError, InputError
from crossface.features.records import Record, batch_error
from crossface.gallery.catalog import Catalog
from crossface.gallery.entries import Entry, encode_metadata, subject_name
from crossface.gallery.stored_model import StoredModel
from crossface.model.embed import embed
from crossface.model.model import Model
from crossface.model.template import Template
from crossface.parallel import run_batches
from crossface.vision.images import image_digest

ENTRIES_AT_ONCE = 4096
# An interrupted run loses this much work, and readers are kept out this often.
_COMMIT_SECONDS = 1


@dataclass
class Enrolment:
    """What an enrolment did. All of it is on disk.

    Attributes:
        added: How many templates were stored.
        already_enrolled: How many images the gallery had.
        views: How many of those two together are in each view.
        failures: The images that couldn't be used.
    """

    added: int = 0
    already_enrolled: int = 0
    views: dict[str, int] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)


def enrol(
    stored: StoredModel,
    records: Sequence[Record],
    subject: str | None,
    metadata: Mapping[str, Any],
    thumbnails: bool,
) -> Enrolment:
    """Embed and store images. Raises, keeping what was stored, once most of them have failed."""
    model, done = stored.matcher.model, Enrolment()
    _check_folder_names(model, records)
    entries = describe(model, records, subject, metadata)
    with stored.transaction() as db:
        catalog = Catalog(db)
        held = {
            name: catalog.enrolled_images(name) for name in {e.subject for e in entries.values()}
        }
    pending, new = [], []
    for record in records:
        entry = entries.get(record)
        view, landmarks = (
            held[entry.subject].get(entry.digest, (None, None)) if entry else (None, None)
        )
        if entry and view == entry.view and entry.landmarks in (None, landmarks):
            pending.append(replace(entry, landmarks=landmarks))
        else:
            new.append(record)
    due = time.monotonic() + _COMMIT_SECONDS
    try:
        outcomes = embed(
            model, new, model.views[-1], thumbnails=thumbnails, description="Enrolling"
        )
        for record, outcome in zip(new, outcomes, strict=True):
            if isinstance(outcome, Failure):
                done.failures.append(outcome)
            else:
                pending.append(with_template(entries[record], outcome))
            if time.monotonic() > due:
                commit(stored, pending, done)
                pending, due = [], time.monotonic() + _COMMIT_SECONDS
    except ImageError as error:
        kept = f" Enrolled so far: {done.added}." if commit(stored, pending, done).added else ""
        raise ImageError(f"{error}{kept}") from error
    if records and len(done.failures) == len(records):
        raise batch_error(done.failures, len(records))
    return commit(stored, pending, done)


def describe(
    model: Model, records: Sequence[Record], subject: str | None, metadata: Mapping[str, Any]
) -> dict[Record, Entry]:
    """Each record's entry, all but its template. A record that can't have one is marked failed."""
    entries = {}
    digests = run_batches(_digests, records, "Reading files")
    for record, digest in zip(records, digests, strict=True):
        sample = record.sample
        merged = {**sample.groups, **metadata}
        try:
            encode_metadata(merged)
            view = model.resolve(sample.view or model.views[-1])
        except InputError as error:
            raise InputError(f"{sample.name}: {error}") from error
        try:
            name = subject_name(sample.subject if subject is None else subject)
        except InputError as error:
            record.fail(str(error))
            continue
        path = sample.image.absolute() if isinstance(sample.image, Path) else None
        given = (
            None if sample.landmarks is None else json.dumps(np.asarray(sample.landmarks).tolist())
        )
        entries[record] = Entry(name, view, None, merged, digest, path, given)
    return entries


def with_template(entry: Entry, template: Template) -> Entry:
    """An entry, completed."""
    return replace(entry, view=template.view, template=template.row, thumbnail=template.thumbnail)


def _digests(records: Sequence[Record]) -> list[bytes | None]:
    digests: list[bytes | None] = []
    for record in records:
        try:
            image = record.sample.image
            digests.append(None if image is None else image_digest(image))
        except ImageError:  # It fails again, with its reason, when it is embedded.
            digests.append(None)
    return digests


def _check_folder_names(model: Model, records: Sequence[Record]) -> None:
    """Refuse to assume the gallery's view for images whose folder is named for another."""
    *others, assumed = model.views
    for sample in (record.sample for record in records if not record.sample.view):
        folder = view_name(sample.image.parent.name) if isinstance(sample.image, Path) else ""
        if model.trained and folder in others:
            raise InputError(
                f"{sample.name} lies in a folder called {folder}, and would be taken as "
                f"{assumed}; say which with --view {folder} or --view {assumed}"
            )


def commit(stored: StoredModel, entries: Iterable[Entry], done: Enrolment) -> Enrolment:
    """Store entries in one transaction, and count them in `done`."""
    remaining = iter(entries)
    with stored.transaction(write=True) as db:
        catalog = Catalog(db)
        while batch := list(islice(remaining, ENTRIES_AT_ONCE)):
            added = catalog.add(batch)
            done.added += added
            done.already_enrolled += len(batch) - added
            done.views = dict(Counter(done.views) + Counter(entry.view for entry in batch))
    return done
