"""Move a gallery to a new model, from its images' stored paths: all of it, or nothing."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from crossface.errors import Failure, InputError
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import Settings, read_settings, store_model, transaction
from crossface.gallery.entries import Entry, decode_metadata
from crossface.gallery.pictures import Picture, make_entries, waves
from crossface.gallery.sources import known_view
from crossface.matcher import Matcher

_Row = tuple[str, str, bytes | None, bytes | None, str | None, str, bool]


def reenrol(path: Path, matcher: Matcher) -> int:
    """Replace every template and the model. Returns the number of templates."""
    with transaction(path) as db:
        settings, rows = read_settings(db), _read_rows(db)
    pictures = [_picture(row, settings, matcher) for row in rows]
    _refuse([Failure(p.name, _why_missing(p)) for p in pictures if not os.path.isfile(p.name)])  # noqa: PTH113
    # New templates wait in a file without a name, so that the gallery stays open to searches
    # meanwhile, memory doesn't grow, and a crash leaves nothing behind.
    with tempfile.TemporaryFile(dir=path.resolve().parent) as waiting:
        staged = list(_stage(matcher, pictures, rows, waiting))
        waiting.seek(0)
        model = matcher.to_bytes()
        with transaction(path, write=True) as db:
            if _read_rows(db) != rows:
                raise InputError(f"{path} was changed meanwhile, and is left so; run this again")
            Catalog(db).clear()
            store_model(db, matcher, model, settings.thumbnails)
            catalog = Catalog(db)
            return sum(
                catalog.add(_unstage(matcher, staged[wave], waiting))
                for wave, _ in waves(len(staged), "")
            )


def _read_rows(db: sqlite3.Connection) -> list[_Row]:
    return db.execute(
        "SELECT name, view, path, digest, landmarks, metadata, thumbnail IS NOT NULL "
        "FROM images JOIN subjects ON subjects.id = subject ORDER BY images.id"
    ).fetchall()


def _picture(row: _Row, old: Settings, matcher: Matcher) -> Picture:
    subject, view, path, _, landmarks, metadata, _ = row
    file = os.fsdecode(path) if path else ""
    points = None if landmarks is None else np.array(json.loads(landmarks))
    new_view = _new_view(view, old, matcher)
    return Picture(
        file or f"subject {subject}", file, subject, new_view, points, decode_metadata(metadata)
    )


def _new_view(view: str, old: Settings, matcher: Matcher) -> str:
    """The same name if the new model has it, else the view that plays the same part."""
    with suppress(InputError):
        return known_view(matcher, view)
    if view == old.gallery_view:
        return matcher.views[1]
    if view == old.probe_view and not old.trained:
        return matcher.views[0]
    raise InputError(
        f"the gallery has images of view {view!r}, and the new model knows only "
        f"{' and '.join(matcher.views)}; train it on that view, or start a new gallery"
    )


def _why_missing(picture: Picture) -> str:
    return "the file is missing" if picture.image else "an upload or a vector has no file"


def _stage(
    matcher: Matcher, pictures: Sequence[Picture], rows: Sequence[_Row], waiting: IO[bytes]
) -> Iterator[tuple[Entry, int]]:
    """Write templates and thumbnails to `waiting`. Yields the rest, and each thumbnail's size."""
    for wave, description in waves(len(pictures), "Re-enrolling"):
        failures = []
        outcomes = make_entries(matcher, pictures[wave], True, description)
        for outcome, (*_, digest, _, _, has_thumbnail) in zip(outcomes, rows[wave], strict=True):
            if isinstance(outcome, Failure):
                failures.append(outcome)
            elif outcome.digest != digest:
                failures.append(Failure(str(outcome.path), "the file is not the one enrolled"))
            else:
                waiting.write(np.asarray(outcome.template, matcher.template_dtype).tobytes())
                n_bytes = waiting.write(outcome.thumbnail or b"") if has_thumbnail else 0
                yield replace(outcome, template=None, thumbnail=None), n_bytes
        _refuse(failures)


def _unstage(
    matcher: Matcher, staged: Sequence[tuple[Entry, int]], waiting: IO[bytes]
) -> Iterator[Entry]:
    dtype = np.dtype(matcher.template_dtype)
    for entry, n_bytes in staged:
        template = np.frombuffer(waiting.read(dtype.itemsize * matcher.template_size), dtype)
        yield replace(entry, template=template, thumbnail=waiting.read(n_bytes))


def _refuse(failures: Sequence[Failure]) -> None:
    if failures:
        shown = "; ".join(map(str, failures[:3])) + ("; …" if len(failures) > 3 else "")
        raise InputError(
            f"nothing was changed, because {len(failures)} of the images can't be re-enrolled "
            f"({shown}); enrol each from where it is now, or remove its subject"
        )
