"""Move a gallery to a new model in one transaction, by embedding its images' files again."""

import json
import os
import pickle
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crossface.datasets import Sample
from crossface.errors import Failure, ImageError, InputError
from crossface.features.records import Record
from crossface.gallery.archive import nearest
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import Settings, read_settings, store_model, transaction
from crossface.gallery.enrolment import ENTRIES_AT_ONCE, describe, with_template
from crossface.gallery.entries import Entry, decode_members, decode_metadata
from crossface.model.embed import embed, find_people
from crossface.model.model import Model
from crossface.model.template import Template
from crossface.vision.video import is_video


class _Row(NamedTuple):
    subject: str
    view: str
    path: bytes | None
    digest: bytes | None
    landmarks: str | None
    metadata: str
    has_thumbnail: bool


def reenrol(path: Path, model: Model) -> int:
    """Replace every template and the model. Returns the number of templates."""
    with transaction(path) as db:
        settings, rows = read_settings(db), _read_rows(db)
        records = [_record(row, settings, model) for row in rows]
    entries = list(describe(model, records, None, {}).values())
    _refuse([record.failure for record in records if record.failure])
    problems = zip(records, map(_problem, entries, rows), strict=True)
    _refuse([Failure(record.sample.name, problem) for record, problem in problems if problem])
    # New templates wait in a temporary file, so that the gallery stays open to searches
    # meanwhile, memory doesn't grow, and a crash leaves nothing behind.
    with tempfile.TemporaryFile(dir=path.resolve().parent) as waiting:
        failures = []
        with suppress(ImageError):  # Most have failed, and are named below.
            for outcome, entry, row in zip(_embed(model, records), entries, rows, strict=True):
                if isinstance(outcome, Failure):
                    failures.append(outcome)
                    continue
                face = outcome if row.has_thumbnail else replace(outcome, thumbnail=None)
                pickle.dump(with_template(entry, face), waiting)
        _refuse(failures)
        waiting.seek(0)
        with transaction(path, write=True) as db:
            if _read_rows(db) != rows:
                raise InputError(
                    f"{path} was changed meanwhile, so it keeps its model; run this again"
                )
            Catalog(db).clear()
            store_model(db, model, settings.thumbnails)
            staged = (pickle.load(waiting) for _ in rows)  # The file is this process's own.
            return sum(
                Catalog(db).add(islice(staged, ENTRIES_AT_ONCE)) for _ in rows[::ENTRIES_AT_ONCE]
            )


def _read_rows(db: sqlite3.Connection) -> list[_Row]:
    rows = db.execute(
        "SELECT name, view, path, digest, landmarks, metadata, thumbnail IS NOT NULL "
        "FROM images JOIN subjects ON subjects.id = subject ORDER BY images.id"
    )
    return list(map(_Row._make, rows))


def _record(row: _Row, old: Settings, model: Model) -> Record:
    def sample(path: str | None, view: str, landmarks: str | None) -> Sample:
        return Sample(
            path or f"subject {row.subject}",
            Path(path) if path else None,
            row.subject,
            view and _new_view(view, old, model),
            landmarks=None if landmarks is None else np.array(json.loads(landmarks)),
            groups=decode_metadata(row.metadata),
        )

    members = tuple(Record(sample(m.path, m.view, m.landmarks)) for m in decode_members(row.path))
    path = os.fsdecode(row.path) if row.path and not members else None
    return Record(sample(path, row.view, row.landmarks), members=members, forced=True)


def _new_view(view: str, old: Settings, model: Model) -> str:
    """The same name if the new model has it, else the view that plays the same part."""
    with suppress(InputError):
        return model.resolve(view)
    if view == old.gallery_view:
        return model.views[-1]
    if view == old.probe_view and not old.trained:
        return model.views[0]
    raise InputError(
        f"the gallery has images of view {view!r}, and the new model knows only "
        f"{' and '.join(model.views)}; train it on that view, or start a new gallery"
    )


def _problem(entry: Entry, enrolled: _Row) -> str:
    if not entry.has_files:
        return "an upload or a vector has no file"
    if entry.digest is None:
        return "a file of the set is missing" if entry.members else "the file is missing"
    return "" if entry.digest == enrolled.digest else "the file is not the one enrolled"


def _embed(model: Model, records: Sequence[Record]) -> Iterator[Template | Failure]:
    """`embed`, except that a person who was picked out of a video is found in it again."""
    picked = {r for r in records if "n_faces" in r.sample.groups and is_video(r.sample.image)}
    others, view = [each for each in records if each not in picked], model.views[-1]
    outcomes = embed(model, others, view, thumbnails=True)

    found: dict[str, Sequence[Template | Failure]] = {}
    for record in records:
        if record not in picked:
            yield next(outcomes)
            continue
        if (name := record.sample.name) not in found:
            found[name] = find_people(model, record, view, thumbnails=True)
        people = [each for each in found[name] if isinstance(each, Template)]
        yield nearest(people, record.sample.groups) if people else found[name][0]


def _refuse(failures: Sequence[Failure]) -> None:
    if failures:
        shown = "; ".join(map(str, failures[:3])) + ("; …" if len(failures) > 3 else "")
        raise InputError(
            f"nothing was changed, because {len(failures)} of the images can't be re-enrolled "
            f"({shown}); enrol each from where it is now, or remove its subject"
        )
