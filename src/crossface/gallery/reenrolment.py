"""Change a gallery's model in one transaction: add cohorts, or embed its images again."""

import json
import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from crossface.datasets import Sample
from crossface.errors import Failure, ImageError, InputError
from crossface.features.records import Record
from crossface.gallery import database
from crossface.gallery.catalog import Catalog, ImageRow
from crossface.gallery.database import Settings, load_model, read_settings, transaction
from crossface.gallery.enrolment import ENTRIES_AT_ONCE, describe, nearest, with_template
from crossface.gallery.entries import Entry, decode_members, decode_metadata
from crossface.matcher import Matcher
from crossface.model.embed import embed, find_people
from crossface.model.model import Model
from crossface.model.template import Template
from crossface.training.cohorts import with_cohorts
from crossface.vision.video import is_video


def adopt_cohorts(path: Path, matcher: Matcher) -> bool:
    """If a matcher is the gallery's model with more cohorts, store them and return True."""
    if not matcher.model.cohorts:
        return False
    stored = load_model(path, None)
    own = stored.matcher.model
    merged = with_cohorts(own, matcher.model.cohorts)
    if len(merged.cohorts) == len(own.cohorts) or stored.matcher.fingerprint != matcher.fingerprint:
        return False
    with stored.transaction(write=True) as db:
        database.store_model(db, merged, read_settings(db).thumbnails, stored.size)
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
        if db.execute("SELECT 1 FROM images").fetchone():
            raise InputError(
                f"{path} holds templates of another model; use the gallery's own, or move it to "
                "this one with 'crossface gallery reenroll GALLERY --model MODEL'"
            )
        database.start_again(db, matcher.model)


def reenrol(path: Path, model: Model) -> int:
    """Replace every template and the model. Returns the number of templates."""
    with transaction(path) as db:
        settings, rows = read_settings(db), Catalog(db).rows()
        records = [_record(row, settings, model) for row in rows]
    entries = list(describe(model, records, None, {}).values())
    _refuse([record.failure for record in records if record.failure])
    problems = zip(records, map(_problem, entries, rows), strict=True)
    _refuse([Failure(record.sample.name, problem) for record, problem in problems if problem])
    # New templates wait in a temporary file, so that the gallery stays open to searches
    # meanwhile, memory doesn't grow, and a crash leaves nothing behind.
    with tempfile.TemporaryFile(dir=path.resolve().parent) as waiting:
        failures = []
        with suppress(ImageError):  # Most images have failed. `_refuse` names them below.
            for outcome, entry, row in zip(_embed(model, records), entries, rows, strict=True):
                if isinstance(outcome, Failure):
                    failures.append(outcome)
                    continue
                face = outcome if row.has_thumbnail else replace(outcome, thumbnail=None)
                pickle.dump(with_template(entry, face), waiting)
        _refuse(failures)
        waiting.seek(0)
        with transaction(path, write=True) as db:
            if Catalog(db).rows() != rows:
                raise InputError(
                    f"{path} was changed meanwhile, so it keeps its model; run this again"
                )
            database.start_again(db, model)
            staged = (pickle.load(waiting) for _ in rows)  # The file is this process's own.
            return sum(
                Catalog(db).add(islice(staged, ENTRIES_AT_ONCE)) for _ in rows[::ENTRIES_AT_ONCE]
            )


def _record(row: ImageRow, old: Settings, model: Model) -> Record:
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
    """The same name if the new model has it, else that model's gallery or probe view."""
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


def _problem(entry: Entry, enrolled: ImageRow) -> str:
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
