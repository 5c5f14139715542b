"""Who is who in a collection of files."""

import base64
import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crossface.arrays import Floats
from crossface.datasets.manifest import LANDMARK_LAYOUTS
from crossface.errors import Failure, InputError
from crossface.features.records import Record, batch_error
from crossface.files.atomic import StrPath, atomic_write
from crossface.files.folders import unfinished_folder
from crossface.files.tables import write_table
from crossface.model.embed import faces_of
from crossface.model.grouping import group
from crossface.model.header import fingerprint
from crossface.model.model import Model
from crossface.model.origin import Origin
from crossface.model.template import Template
from crossface.parallel import run_jobs
from crossface.training.cohorts import calibrated_on
from crossface.vision.faces import Place
from crossface.vision.video import Video

# A run keeps its work on disk once it has taken this long.
_SECONDS_BEFORE_KEEPING = 10


@dataclass(frozen=True, eq=False)
class GroupedFace:
    """A face of a photo, or a person in a video.

    Attributes:
        name: Its file's name.
        group: The person, numbered from 1 in order of appearance.
        view: The view that it was taken to be in.
        origin: Its box and, in a video, its times.
        landmarks: Its five points, in the photo or in the best frame.
        path: Its file, if it came from one.
    """

    name: str
    group: int
    view: str
    quality: float | None
    origin: Origin
    landmarks: Floats | None = field(repr=False)
    path: Path | None = field(repr=False)


@dataclass(frozen=True)
class Grouping:
    """Every face with its group, in the files' order, and the files that couldn't be used."""

    results: list[GroupedFace]
    failures: list[Failure]

    @property
    def people(self) -> dict[int, list[GroupedFace]]:
        """Each group's faces."""
        people: dict[int, list[GroupedFace]] = {}
        for face in self.results:
            people.setdefault(face.group, []).append(face)
        return people

    def write_manifest(self, path: StrPath) -> None:
        """Write a manifest that `train` and `enroll` accept, with the groups as its subjects.

        A video's people are written as their best frames, in a folder beside it.
        """
        folder, rows = Path(path).absolute().parent, []
        files = {face: self._frame_file(Path(path), face) or face.path for face in self.results}
        for video in {face.path for face in self.results if face.origin.best_frame is not None}:
            own = (face for face in self.results if face.path == video)
            _write_frames(video, {face.origin.best_frame: files[face] for face in own})
        for face, file in files.items():
            if file is None or face.landmarks is None:
                raise InputError(f"{face.name} has no image file, so a manifest can't list it")
            # A name that starts like a formula would be escaped, and then name no file.
            name = (
                f"./{file.relative_to(folder).as_posix()}"
                if file.is_relative_to(folder)
                else str(file)
            )
            rows.append([name, f"person {face.group}", face.view, *face.landmarks.round(1).flat])
        columns = (f"{point}_{axis}" for point in LANDMARK_LAYOUTS[0] for axis in "xy")
        write_table(path, ["path", "subject", "view", *columns], rows)

    def _frame_file(self, manifest: Path, face: GroupedFace) -> Path | None:
        if face.path is None or face.origin.best_frame is None:
            return None
        # Two cameras' folders may hold videos of one name.
        digest = hashlib.sha256(bytes(face.path)).hexdigest()[:6]
        name = f"{face.path.stem}-{digest}-{face.origin.best_frame}.png"
        return manifest.absolute().with_name(f"{manifest.stem}-frames") / name


def _write_frames(video: Path | None, files: Mapping[int | None, Path | None]) -> None:
    from PIL import Image

    for frame in Video(video).frames() if video else ():
        if file := files.get(frame.number):
            with atomic_write(file) as stream:
                Image.fromarray(frame.pixels).save(stream, "PNG", compress_level=1)


def group_files(model: Model, records: Sequence[Record], thumbnails: bool) -> Grouping:
    """Group the faces of some files, with the collection as its own cohort."""
    if not records:
        raise InputError("there is nothing to group; name photos, videos or folders of them")
    found = [(record, each) for record, own in _read(model, records, thumbnails) for each in own]
    failures = [each for _, each in found if isinstance(each, Failure)]
    faces = [(record.sample, each) for record, each in found if isinstance(each, Template)]
    if not faces:
        raise batch_error(failures, len(records))
    templates = [each for _, each in faces]
    numbers = group(calibrated_on(model, templates), templates).tolist()
    results = [
        GroupedFace(
            sample.name,
            number + 1,
            face.view if model.trained else sample.view or "photo",
            face.quality,
            face.origin or Origin(thumbnails=tuple(filter(None, [face.thumbnail]))),
            face.place.landmarks if face.place else None,
            sample.image if isinstance(sample.image, Path) else None,
        )
        for (sample, face), number in zip(faces, numbers, strict=True)
    ]
    return Grouping(results, failures)


def _read(
    model: Model, records: Sequence[Record], thumbnails: bool
) -> Iterator[tuple[Record, Sequence[Template | Failure]]]:
    """Each record's faces. A long run's are kept in the cache folder until it ends."""
    journal, done = _journal(model, records, thumbnails), list[Sequence[Template | Failure]]()
    if journal:
        with suppress(OSError, ValueError, TypeError, KeyError), journal.open("rb") as stream:
            for line in stream:  # The last may have been cut short.
                done.append([_decode(model, each) for each in json.loads(line)])
    work = partial(faces_of, model, assumed=model.views[-1], thumbnails=thumbnails)
    n_kept, due = 0, time.monotonic() + _SECONDS_BEFORE_KEEPING
    for faces in run_jobs(work, records[len(done) :], "Finding people"):
        done.append(faces)
        if journal and time.monotonic() > due:
            with suppress(OSError):
                journal.parent.mkdir(0o700, parents=True, exist_ok=True)
                journal.touch(0o600)
                with journal.open("a" if n_kept else "w") as text:
                    text.writelines(
                        json.dumps([*map(_encode, own)]) + "\n" for own in done[n_kept:]
                    )
                n_kept = len(done)
    if journal:
        with suppress(OSError):
            journal.unlink()
    return zip(records, done, strict=True)


def _journal(model: Model, records: Sequence[Record], thumbnails: bool) -> Path | None:
    """A file whose name changes with anything that changes the faces; none for images in memory."""
    digest = hashlib.sha256(repr((fingerprint(model), len(model.cohorts), thumbnails)).encode())
    for sample in (each.sample for each in records):
        if not isinstance(sample.image, Path):
            return None
        digest.update(ascii((sample.name, sample.image, sample.view, sample.landmarks)).encode())
        with suppress(OSError):
            state = sample.image.stat()
            digest.update(f"{state.st_size} {state.st_mtime_ns}".encode())
    return unfinished_folder() / f"group-{digest.hexdigest()[:32]}.jsonl"


def _encode(face: Template | Failure) -> Any:
    if isinstance(face, Failure):
        return vars(face)
    origin = face.origin or Origin()
    return {
        "row": base64.b64encode(face.row.tobytes()).decode(),
        "kind": face.kind,
        "place": face.place and face.place.to_array().tolist(),
        "origin": vars(origin)
        | {"thumbnails": [base64.b64encode(t).decode() for t in origin.thumbnails]},
    }


def _decode(model: Model, fields: Any) -> Template | Failure:
    if "row" not in fields:
        return Failure(**fields)
    row = np.frombuffer(base64.b64decode(fields["row"]), model.gallery.dtype)
    (vector, embedding, traits), (view, familiar) = model.gallery.split(row), fields["kind"]
    origin = Origin(**fields["origin"])
    origin = replace(
        origin,
        box=origin.box and tuple(origin.box),  # type: ignore[arg-type]
        thumbnails=tuple(map(base64.b64decode, origin.thumbnails)),
        appearances=origin.appearances and tuple((a, b) for a, b in origin.appearances),
    )
    place = fields["place"] and Place.from_array(np.array(fields["place"]))
    return Template(vector, view, embedding, traits, familiar, place=place, origin=origin)
