"""Enrolment: embed images, check them, and commit them about once a second."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from crossface.datasets import Dataset, Sample
from crossface.datasets.views import view_name
from crossface.errors import Failure, ImageError, InputError
from crossface.features.quality import LEAST_QUALITY
from crossface.features.records import Record, batch_error
from crossface.features.sources import Images, gather
from crossface.files.tables import tidy
from crossface.gallery.catalog import Catalog
from crossface.gallery.entries import Entry, Member, encode_metadata, subject_name
from crossface.gallery.namesakes import Mismatch, MismatchError, find_mismatch
from crossface.gallery.stored_model import StoredModel
from crossface.model.embed import embed
from crossface.model.model import Model
from crossface.model.rules import RULES
from crossface.model.template import Template
from crossface.parallel import run_batches
from crossface.vision.alignment import eye_distance
from crossface.vision.images import image_digest

ENTRIES_AT_ONCE = 4096
# An interrupted run loses at most this much work. Each commit briefly blocks readers.
_COMMIT_SECONDS = 1


@dataclass
class Enrolment:
    """What an enrolment did. All of it is on disk.

    Attributes:
        added: How many templates were stored.
        already_enrolled: How many images the gallery had.
        views: How many of those two together are in each view.
        failures: The images that couldn't be used.
        notes: What to know of the images that were added.
    """

    added: int = 0
    already_enrolled: int = 0
    views: dict[str, int] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def enrol(
    stored: StoredModel,
    records: Sequence[Record],
    subject: str | None,
    metadata: Mapping[str, Any],
    thumbnails: bool,
    force: bool,
    listed: Iterable[Record],
) -> Enrolment:
    """Embed and store images. Raises, keeping what was stored, once most of them have failed.

    Args:
        listed: All the images that the same data list, in every view.
    """
    model, done = stored.model, Enrolment()
    entries = describe(model, records, subject, metadata)
    with stored.transaction() as db:
        catalog = Catalog(db)
        held = {
            name: catalog.enrolled_images(name) for name in {e.subject for e in entries.values()}
        }
    pending, new = [], []
    for record in records:
        entry = entries.get(record)
        earlier = held[entry.subject].get(entry.digest) if entry and entry.digest else None
        view, landmarks = earlier or ("", None)
        if entry and view and entry.view in ("", view) and entry.landmarks in (None, landmarks):
            pending.append(replace(entry, view=view, landmarks=landmarks))
        else:
            new.append(record)
    to_check = set() if force else _subjects_to_check(entries, held, new, listed)
    with stored.transaction() as db:
        catalog = Catalog(db)
        enrolled = {name: catalog.templates(name, model.gallery) for name in to_check}
    views = [_assumed_view(model, record.sample) for record in new]
    outcomes = embed(model, new, views, thumbnails=thumbnails, description="Enrolling")
    due = time.monotonic() + _COMMIT_SECONDS
    try:
        for record, made in zip(new, outcomes, strict=True):
            outcome = _refuse_if_poor(model, made)
            if isinstance(outcome, Template) and (name := entries[record].subject) in to_check:
                guessed = subject is None and _is_named_by_file(record.sample, enrolled[name])
                outcome = find_mismatch(stored, outcome, enrolled[name], guessed) or outcome
            if isinstance(outcome, Failure):
                done.failures.append(outcome)
            else:
                entry = with_template(entries[record], outcome)
                pending.append(replace(entry, template=outcome.row[: stored.size]))
                done.notes += [f"{outcome.name}: {note}" for note in outcome.notes]
            if time.monotonic() > due:
                commit(stored, pending, done)
                pending, due = [], time.monotonic() + _COMMIT_SECONDS
    except ImageError as error:
        kept = f" Enrolled so far: {done.added}." if commit(stored, pending, done).added else ""
        raise ImageError(f"{error}{kept}") from error
    if records and len(done.failures) == len(records):
        lacks_force = all(isinstance(failure, Mismatch) for failure in done.failures)
        kind = MismatchError if lacks_force else ImageError
        raise kind(str(batch_error(done.failures, len(records))))
    return commit(stored, pending, done)


def records_of_every_view(
    model: Model, images: Images, subject_pattern: str | None
) -> Iterator[Record]:
    """Lazily, all the records of those sources that name views, such as manifests."""
    for source in images if isinstance(images, list | tuple) else [images]:
        if isinstance(source, str | os.PathLike | Dataset):
            records = gather(
                source, model.locator, model.views, labelled=True, subject_pattern=subject_pattern
            )
            yield from (record for record in records if record.sample.view)


def _subjects_to_check(
    entries: Mapping[Record, Entry],
    held: Mapping[str, Mapping[bytes | None, tuple[str, str | None]]],
    new: Sequence[Record],
    listed: Iterable[Record],
) -> set[str]:
    """The enrolled subjects whose new faces must be compared with their templates.

    A subject is exempt if the data also list one of their enrolled images: the user has then said
    that those images show one person.
    """
    to_check = {e.subject for r in new if (e := entries.get(r)) and held[e.subject]}
    for entry in entries.values():
        earlier = entry.digest and held[entry.subject].get(entry.digest)
        if earlier and _is_same_face(entry.landmarks, earlier[1]):
            to_check.discard(entry.subject)
    others = [record for record in listed if record.sample.subject in to_check] if to_check else []
    for record, digest in zip(others, _digests(others), strict=True):
        if digest and digest in held[record.sample.subject]:
            to_check.discard(record.sample.subject)
    return to_check


def _is_same_face(given: str | None, earlier: str | None) -> bool:
    """Whether two sets of landmarks for one image may be a correction, and not another face."""
    if given is None or earlier is None:
        return True
    first, second = (np.array(json.loads(each), float, ndmin=2)[:2] for each in (given, earlier))
    if first.shape != (2, 2):  # It fails when it is embedded.
        return True
    return bool(np.hypot(*(first - second).mean(axis=0)) < 1.5 * eye_distance(second))


def _is_named_by_file(sample: Sample, enrolled: Sequence[Template]) -> bool:
    """Whether only the file's name says whom it shows.

    A stated view that the subject doesn't have yet is exempt, as with sketch/a.png and photo/a.png.
    """
    is_pair = sample.view and all(each.view != view_name(sample.view) for each in enrolled)
    stem = tidy(sample.image.stem) if isinstance(sample.image, Path) else None
    return stem == sample.subject and not is_pair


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
            view = sample.view and model.resolve(sample.view)
        except InputError as error:
            raise InputError(f"{sample.name}: {error}") from error
        try:
            name = subject_name(sample.subject if subject is None else subject)
        except InputError as error:
            record.fail(str(error))
            continue
        members = _members(record)
        if members and all(each.digest for each in members):
            digest = image_digest(b"".join(bytes.fromhex(each.digest or "") for each in members))
        entries[record] = Entry(
            name, view, None, merged, digest, _path(sample), _landmarks(sample), members=members
        )
    return entries


def with_template(entry: Entry, template: Template) -> Entry:
    """The entry with its template, thumbnail and recognised view."""
    (view, familiar), poor = template.kind, not RULES.is_ordinary(template.traits)
    entry = replace(entry, view=view, familiar=familiar, poor=poor)
    return replace(entry, template=template.row, thumbnail=template.thumbnail)


def _path(sample: Sample) -> Path | None:
    return sample.image.absolute() if isinstance(sample.image, Path) else None


def _landmarks(sample: Sample) -> str | None:
    return None if sample.landmarks is None else json.dumps(np.asarray(sample.landmarks).tolist())


def _members(record: Record) -> tuple[Member, ...]:
    samples = [each.sample for each in record.members]
    return tuple(
        Member(
            str(path) if path else None,
            digest.hex() if digest else None,
            sample.view,
            _landmarks(sample),
        )
        for sample, path, digest in zip(
            samples, map(_path, samples), _digests(record.members), strict=True
        )
    )


def _digests(records: Sequence[Record]) -> list[bytes | None]:
    digests: list[bytes | None] = []
    for record in records:
        try:
            image = record.sample.image
            digests.append(None if image is None else image_digest(image))
        except ImageError:  # It is reported later, when it is embedded.
            digests.append(None)
    return digests


def _assumed_view(model: Model, sample: Sample) -> str:
    """The view to take if it can't be recognised: its folder's name, or else the gallery's."""
    folder = view_name(sample.image.parent.name) if isinstance(sample.image, Path) else ""
    return folder if model.trained and folder in model.views else model.views[-1]


def _refuse_if_poor(model: Model, outcome: Template | Failure) -> Template | Failure:
    """A poor image is left out, unless it is like the model's training images."""
    if (
        isinstance(outcome, Failure)
        or not model.calibrations
        or (model.trained and outcome.familiar)
    ):
        return outcome
    if (quality := outcome.quality or 1) >= LEAST_QUALITY:
        return outcome
    reason = f"its quality is {quality:.2f}, so strangers would match it; enrol a clearer image"
    return Failure(outcome.name, reason)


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
