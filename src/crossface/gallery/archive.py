"""Index an archive: everybody in every photo and video, under a known name or a numbered one."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from crossface.errors import Failure
from crossface.features.records import Record, batch_error
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import StoredModel
from crossface.gallery.enrolment import Enrolment, commit, describe, refuse_if_poor, with_template
from crossface.gallery.entries import Entry
from crossface.gallery.identification import Search
from crossface.gallery.search import Searcher
from crossface.model.embed import find_people
from crossface.model.grouping import group
from crossface.model.pooling import pool
from crossface.model.template import Origin, Template
from crossface.parallel import run_jobs
from crossface.training.cohorts import calibrated_on

NUMBERED = "person "
# Faces are named and stored this many at a time, or after this long, so that a run can be resumed.
_MOST_WAITING, _SECONDS = 2000, 60
# A face that is filed under a stranger's name is worse than a person who is listed twice.
_FPIR = 0.002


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
