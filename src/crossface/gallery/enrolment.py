"""Enrolment: what users hand in, to entries that are committed as they come."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from crossface.errors import Failure, InputError
from crossface.gallery.carried import CarriedModel
from crossface.gallery.catalog import Catalog
from crossface.gallery.entries import Entry, encode_metadata, subject_name
from crossface.gallery.pictures import WAVE, Picture, make_entries, waves
from crossface.gallery.sources import known_view
from crossface.matcher import Matcher
from crossface.matcher.extraction import batch_error, most_fail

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


def prepare(
    picture: Picture, matcher: Matcher, subject: str | None, metadata: Mapping[str, Any]
) -> Picture:
    """A picture with its subject, view and metadata as they will be stored, and checked."""
    merged = {**picture.metadata, **metadata}
    try:
        encode_metadata(merged)
        view = known_view(matcher, picture.view)
    except InputError as error:
        raise InputError(f"{picture.name}: {error}") from error
    try:
        name = subject_name(picture.subject if subject is None else subject)
    except InputError as error:
        return replace(picture, subject="", settled=Failure(picture.name, str(error)))
    return replace(picture, subject=name, view=view, metadata=merged)


def enrol_pictures(model: CarriedModel, pictures: Sequence[Picture], thumbnails: bool) -> Enrolment:
    """Embed and store pictures. Raises, keeping what was stored, once most of them have failed."""
    done = Enrolment()
    for rows, description in waves(len(pictures), "Enrolling"):
        wave = pictures[rows]
        with model.transaction() as db:
            catalog = Catalog(db)
            held = {name: catalog.enrolled_images(name) for name in {p.subject for p in wave}}
        wave = [replace(picture, enrolled=held[picture.subject]) for picture in wave]
        pending: list[Entry] = []
        due = time.monotonic() + _COMMIT_SECONDS
        for outcome in make_entries(model.matcher, wave, thumbnails, description):
            if isinstance(outcome, Failure):
                done.failures.append(outcome)
            else:
                pending.append(outcome)
            if most_fail(done.failures, len(pictures)):
                break
            if time.monotonic() > due:
                commit(model, pending, done)
                pending, due = [], time.monotonic() + _COMMIT_SECONDS
        commit(model, pending, done)
        if most_fail(done.failures, len(pictures)):
            kept = f" Enrolled so far: {done.added}." if done.added else ""
            raise batch_error(done.failures, len(pictures), kept)
    return done


def commit(model: CarriedModel, entries: Iterable[Entry], done: Enrolment) -> Enrolment:
    """Store entries in one transaction, and count them in `done`."""
    remaining = iter(entries)
    with model.transaction(write=True) as db:
        catalog = Catalog(db)
        while batch := list(islice(remaining, WAVE)):
            added = catalog.add(batch)
            done.added += added
            done.already_enrolled += len(batch) - added
            done.views = dict(Counter(done.views) + Counter(entry.view for entry in batch))
    return done
