"""Enrol named subjects' images, or everybody in an archive, and commit as the work goes on."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from crossface.arrays import Floats
from crossface.datasets import Sample
from crossface.datasets.dataset import view_name
from crossface.errors import FORCE_ADVICE, Failure, ImageError, InputError, Message, MismatchError
from crossface.features.records import Record, batch_error
from crossface.features.traits import LEAST_QUALITY
from crossface.gallery.catalog import Catalog, ImageRow
from crossface.gallery.database import StoredModel, provenance_of
from crossface.gallery.entries import Entry, Member, encode_metadata, subject_name
from crossface.gallery.identification import Search
from crossface.gallery.search import Searcher
from crossface.log import Line
from crossface.model.embed import embed, find_people
from crossface.model.grouping import group, odd_ones
from crossface.model.impostors import RULES
from crossface.model.model import Model
from crossface.model.pooling import describe_odd, pool
from crossface.model.template import Origin, Template
from crossface.parallel import run_batches, run_jobs
from crossface.tables import tidy
from crossface.training.cohorts import calibrated_on
from crossface.vision.alignment import eye_distance
from crossface.vision.images import image_digest
from crossface.vision.video import is_video

ENTRIES_AT_ONCE = 4096
# An interrupted run loses at most this much work. Each commit briefly blocks readers.
_COMMIT_SECONDS = 1
_CURE = f"enrol it under another name, or {FORCE_ADVICE}"
NUMBERED = "person "
# Faces are named and stored this many at a time, or after this long, so that a run can be resumed.
_MOST_WAITING, _SECONDS = 2000, 60
# A face that is filed under a stranger's name is worse than a person who is listed twice.
_FPIR = 0.002


@dataclass
class Enrolment:
    """What an enrolment did. All of it is on disk.

    Attributes:
        added: How many templates were stored.
        already_enrolled: How many of the images were in the gallery already.
        views: How many images, added or already enrolled, are in each view.
        failures: The images that couldn't be used.
        notes: Remarks on the images that were added.
    """

    added: int = 0
    already_enrolled: int = 0
    views: dict[str, int] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)


def enrol(
    stored: StoredModel,
    records: Sequence[Record],
    subject: str | None,
    metadata: Mapping[str, Any],
    thumbnails: bool,
    force: bool,
) -> Enrolment:
    """Embed and store images. Raises, keeping what was stored, once most of them have failed."""
    model, done = stored.model, Enrolment()
    entries = describe(model, records, subject, metadata)
    with stored.transaction() as db:
        catalog = Catalog(db)
        held = {name: catalog.rows(name) for name in {e.subject for e in entries.values()}}
    pending, by_subject = [], defaultdict(list)
    for record in records:
        record.forced |= force
        entry = entries.get(record)
        earlier = entry and _same_face(model, record.sample, entry, held[entry.subject])
        if entry and earlier:
            entry = entries[record] = replace(entry, earlier=earlier.checksum)
            if entry.view in ("", earlier.view) and entry.landmarks in (None, earlier.landmarks):
                pending.append(replace(entry, view=earlier.view, landmarks=earlier.landmarks))
                continue
        by_subject[entry.subject if entry else ""].append(record)
    new = [record for own in by_subject.values() for record in own]
    views = [_assumed_view(model, record.sample) for record in new]
    outcomes = embed(model, new, views, thumbnails=thumbnails)
    due = time.monotonic() + _COMMIT_SECONDS
    try:
        for name, own in by_subject.items():
            made = {record: refuse_if_poor(model, next(outcomes)) for record in own}
            usable = {r: t for r, t in made.items() if isinstance(t, Template)}
            faces = {r: t for r, t in usable.items() if not entries[r].earlier}
            if not force and faces and (held[name] or len(faces) > 1):
                made |= _mismatches(stored, name, faces, is_named=subject is not None)
            for record, outcome in made.items():
                if isinstance(outcome, Failure):
                    done.failures.append(outcome)
                else:
                    pending.append(with_template(entries[record], outcome))
                    done.notes += [note.about(outcome.name) for note in outcome.notes]
            if time.monotonic() > due:
                commit(stored, pending, done)
                pending, due = [], time.monotonic() + _COMMIT_SECONDS
    except ImageError as error:
        kept = f" Enrolled so far: {done.added}." if commit(stored, pending, done).added else ""
        raise type(error)(Message.of(error.code, f"{error}{kept}")) from error
    if records and len(done.failures) == len(records):
        are_odd = all(each.can_be_forced for each in done.failures)
        if are_odd and len(by_subject) == 1 < len(records) and not any(held.values()):
            reason = describe_odd([each.name for each in done.failures], len(records))
            raise MismatchError(f"{reason}; enrol them under their own names, or {FORCE_ADVICE}")
        raise batch_error(done.failures, len(records))
    return commit(stored, pending, done)


def _mismatches(
    stored: StoredModel, subject: str, faces: Mapping[Record, Template], is_named: bool
) -> Iterator[tuple[Record, Failure]]:
    """Those of a subject's new faces that don't agree with the rest, and with the enrolled ones."""
    with stored.transaction() as db:
        known = Catalog(db).templates(stored.model.gallery, subject)
    records, others = list(faces), "enrolled" if known else "other images of"
    # Unrelated files often share a name, so a subject that only a file names must match well.
    for record in records if known and not is_named else ():
        if _is_named_by_file(record.sample, known):
            *theirs, own = group(stored.model, [*known, faces[record]])
            if own not in theirs:
                reason = f"only its file's name says that it shows the enrolled {subject!r}"
                yield record, Failure(faces[record].name, f"{reason}; {_CURE}", "mismatch")
                records = [each for each in records if each is not record]
    for row in odd_ones(stored.model, [faces[each] for each in records], known):
        reason = f"it doesn't look like the {others} {subject!r}; {_CURE}"
        yield records[row], Failure(faces[records[row]].name, reason, "mismatch")


def _same_face(
    model: Model, sample: Sample, entry: Entry, held: Sequence[ImageRow]
) -> ImageRow | None:
    """The subject's enrolment of this face of this file, perhaps with other landmarks."""

    def eyes(landmarks: str | None) -> Floats | None:
        if landmarks is not None:
            return np.array(json.loads(landmarks), float, ndmin=2)[:2]
        face = Record(replace(sample, landmarks=None)).read_face(model.locator)
        return face.landmarks[:2] if face else None

    same_file = [each for each in held if entry.digest and each.digest == entry.digest]
    for earlier in sorted(same_file, key=lambda each: each.landmarks != entry.landmarks):
        if earlier.landmarks == entry.landmarks or is_video(sample.image):
            return earlier
        first, second = eyes(entry.landmarks), eyes(earlier.landmarks)
        if first is None or second is None or not first.shape == second.shape == (2, 2):
            return earlier
        if np.hypot(*(first - second).mean(axis=0)) < 1.5 * eye_distance(second):
            return earlier
    return None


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
    """Each record's entry, without a template. A record with a bad name is marked as failed."""
    entries = {}
    sources = run_batches(lambda some: list(map(_source_of, some)), records, "Reading files")
    for record, source in zip(records, sources, strict=True):
        sample, merged = record.sample, {**record.sample.groups, **metadata}
        try:
            encode_metadata(merged)
            view = sample.view and model.resolve(sample.view)
        except InputError as error:
            raise InputError(f"{sample.name}: {error}") from error
        try:
            name = subject_name(sample.subject if subject is None else subject)
        except InputError as error:
            record.fail(error.message)
            continue
        members, digest = tuple(map(_source_of, record.members)), bytes.fromhex(source.digest or "")
        if members and all(each.digest for each in members):
            digest = image_digest(bytes.fromhex("".join(each.digest or "" for each in members)))
        file = digest or None, Path(source.path) if source.path else None, source.landmarks
        entries[record] = Entry(name, view, None, merged, *file, members=members)
    return entries


def _source_of(record: Record) -> Member:
    """An image's path, digest and given landmarks. An unreadable image is reported later."""
    image, points, digest = record.sample.image, record.sample.landmarks, record.digest()
    path = str(image.absolute()) if isinstance(image, Path) else None
    landmarks = None if points is None else json.dumps(np.asarray(points).tolist())
    return Member(path, digest.hex() if digest else None, record.sample.view, landmarks)


def with_template(entry: Entry, template: Template) -> Entry:
    """The entry with its template, and that template's shelf and thumbnail."""
    poor = not RULES.is_ordinary(template.traits)
    entry = replace(entry, view=template.view, familiar=template.familiar, poor=poor)
    return replace(
        entry, template=template.row, thumbnail=template.thumbnail, sha256=template.sha256
    )


def _assumed_view(model: Model, sample: Sample) -> str:
    """The view to take if it can't be recognised: its folder's name, or else the gallery's."""
    folder = view_name(sample.image.parent.name) if isinstance(sample.image, Path) else ""
    return folder if model.trained and folder in model.views else model.views[-1]


def refuse_if_poor(model: Model, outcome: Template | Failure) -> Template | Failure:
    """A poor image is left out, unless it is like the model's training images."""
    if isinstance(outcome, Failure) or (quality := outcome.quality or 1) >= LEAST_QUALITY:
        return outcome
    reason = f"its quality is {quality:.2f}, so strangers would match it; enrol a clearer image"
    is_kept = not model.calibrations or (model.trained and outcome.familiar)
    return outcome if is_kept else Failure(outcome.name, reason, "poor-quality")


def commit(stored: StoredModel, entries: Iterable[Entry], done: Enrolment) -> Enrolment:
    """Store entries in one transaction, and count them in `done`."""
    remaining, lines = iter(entries), list[Line]()
    with stored.transaction(write=True) as db:
        catalog = Catalog(db)
        while batch := list(islice(remaining, ENTRIES_AT_ONCE)):
            added = catalog.add(batch)
            done.added += added
            done.already_enrolled += len(batch) - added
            done.views = dict(Counter(done.views) + Counter(entry.view for entry in batch))
            for each in batch if stored.log else ():
                lines.append(
                    {"subject": each.subject, "view": each.view, "image_sha256": each.sha256}
                )
        stored.log.write("enroll", provenance_of(db), *lines)
    return done


def index(
    stored: StoredModel,
    searcher: Searcher,
    records: Sequence[Record],
    metadata: Mapping[str, Any],
    thumbnails: bool,
) -> Enrolment:
    """Add the faces that the gallery lacks. A file is read again only if some are missing."""
    model, done = stored.model, Enrolment()
    entries = describe(model, records, NUMBERED, metadata)
    with stored.transaction() as db:
        held = Catalog(db).indexed()
    new, seen = [], set()
    for record, entry in entries.items():
        earlier = held.get(entry.digest, [])
        if entry.digest in seen or (earlier and len(earlier) >= earlier[0]["n_faces"]):
            done.already_enrolled += len(earlier)
        else:
            new.append(record)
            seen |= {entry.digest} - {None}
    work = partial(find_people, model, assumed=model.views[-1], thumbnails=thumbnails)
    waiting, due = list[tuple[Entry, Template]](), time.monotonic() + _SECONDS
    for record, found in zip(new, run_jobs(work, new, "Finding people"), strict=True):
        outcomes, entry = [refuse_if_poor(model, each) for each in found], entries[record]
        done.failures += [each for each in outcomes if isinstance(each, Failure)]
        faces = [each for each in outcomes if isinstance(each, Template)]
        present = [nearest(faces, each) for each in held.get(entry.digest, []) if faces]
        done.already_enrolled += len(present)
        for face in (each for each in faces if each not in present):
            about = {"file": str(entry.path or record.sample.name), **whereabouts(face)}
            about = {**entry.metadata, **about, "n_faces": len(faces)}
            points = json.dumps(face.place.landmarks.tolist()) if face.place else None
            waiting.append((replace(entry, metadata=about, landmarks=points), face))
        if len(waiting) >= _MOST_WAITING or time.monotonic() > due:
            _store(stored, searcher, waiting, done)
            waiting, due = [], time.monotonic() + _SECONDS
    _store(stored, searcher, waiting, done)
    if done.failures and not (done.added or done.already_enrolled):
        raise batch_error(done.failures, len(done.failures))
    return done


def whereabouts(face: Template) -> dict[str, Any]:
    """Where and when a face is seen in its file, as metadata."""
    origin = face.origin or Origin()
    fields = {name: getattr(origin, name) for name in ("box", "first_time", "last_time")}
    return {name: value for name, value in fields.items() if value is not None}


def nearest(faces: Sequence[Template], metadata: Mapping[str, Any]) -> Template:
    """Which of a file's faces an enrolled one is, by its `whereabouts`."""

    def distance(face: Template) -> float:
        own = whereabouts(face)
        seconds = sum(abs(own.get(k, 0) - metadata.get(k, 0)) for k in ("first_time", "last_time"))
        box = np.array(own.get("box", (0, 0, 1, 1)))
        return float(seconds + np.abs(box - metadata.get("box", box)).mean() / (box[2] - box[0]))

    return min(faces, key=distance)


def _store(
    stored: StoredModel,
    searcher: Searcher,
    faces: Sequence[tuple[Entry, Template]],
    done: Enrolment,
) -> None:
    """Group some faces, give each group the name of the subject that it matches or a new one."""
    if not faces:
        return
    model, templates, groups = stored.model, [face for _, face in faces], defaultdict(list)
    for face, number in zip(faces, group(calibrated_on(model, templates), templates), strict=True):
        groups[number].append(face)
    pooled = [pool(model, [face for _, face in own]) for own in groups.values()]
    answers = Search(stored, searcher, 1, _FPIR, False).run(pooled)
    with stored.transaction() as db:
        catalog, names = Catalog(db), {each.match for each in answers if each.match}
        files = {name: set(catalog.indexed(name)) for name in names}
        number = catalog.highest_number(NUMBERED)
    entries = []
    # If two people in one file match the same subject, only the better match gets the name.
    for own, answer in sorted(
        zip(groups.values(), answers, strict=True),
        key=lambda pair: pair[1].candidates[0].estimated_fmr if pair[1] else 1,
    ):
        digests, name = {entry.digest for entry, _ in own} - {None}, answer.match
        if name is None or digests & files[name]:
            name = f"{NUMBERED}{(number := number + 1)}"
        files.setdefault(name, set()).update(digests)
        entries += [with_template(replace(e, subject=name), face) for e, face in own]
    commit(stored, entries, done)
