"""Who is who in a collection of files."""

import base64
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from crossface.arrays import Floats
from crossface.datasets.manifest import LANDMARK_LAYOUTS
from crossface.errors import Failure, InputError, Message
from crossface.features.records import Record, split_failures
from crossface.files import StrPath, work_folder, write_bytes
from crossface.model.embed import find_people
from crossface.model.grouping import group
from crossface.model.model import Model
from crossface.model.storage import fingerprint
from crossface.model.template import Origin, Template
from crossface.parallel import run_jobs
from crossface.tables import write_table
from crossface.training.cohorts import calibrated_on
from crossface.vision.video import Video

# A run keeps its work on disk once it has taken this long.
_SECONDS_BEFORE_KEEPING = 10

_Faces = Sequence[Template | Failure]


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
        for video in filter(None, {f.path for f in self.results if files[f] != f.path}):
            wanted = {f.origin.best_frame: files[f] for f in self.results if f.path == video}
            for frame in Video(video).frames():
                if file := wanted.get(frame.number):
                    write_bytes(file, cv2.imencode(".png", frame.pixels[..., ::-1])[1].tobytes())
        for face, file in files.items():
            if file is None or face.landmarks is None:
                raise InputError(f"{face.name} has no image file, so a manifest can't list it")
            # A name that starts like a formula would be escaped, and then name no file.
            name = (
                f"./{file.relative_to(folder).as_posix()}" if file.is_relative_to(folder) else file
            )
            rows.append(
                [str(name), f"person {face.group}", face.view, *face.landmarks.round(1).flat]
            )
        columns = (f"{point}_{axis}" for point in LANDMARK_LAYOUTS[0] for axis in "xy")
        write_table(path, ["path", "subject", "view", *columns], rows)

    def _frame_file(self, manifest: Path, face: GroupedFace) -> Path | None:
        if face.path is None or face.origin.best_frame is None:
            return None
        # Two cameras' folders may hold videos of one name.
        digest = hashlib.sha256(bytes(face.path)).hexdigest()[:6]
        name = f"{face.path.stem}-{digest}-{face.origin.best_frame}.png"
        return manifest.absolute().with_name(f"{manifest.stem}-frames") / name


def group_files(model: Model, records: Sequence[Record], thumbnails: bool) -> Grouping:
    """Group the faces of some files, with the collection as its own cohort."""
    if not records:
        raise InputError("there is nothing to group; name photos, videos or folders of them")
    files = zip(records, _read(model, records, thumbnails), strict=True)
    sources = [(record.sample, each) for record, own in files for each in own]
    templates, failures = split_failures(each for _, each in sources)
    faces = [(sample, each) for sample, each in sources if isinstance(each, Template)]
    numbers = group(calibrated_on(model, templates), templates).tolist()
    results = [
        GroupedFace(
            sample.name,
            number + 1,
            face.view if model.trained else sample.view or "photo",
            face.quality,
            face.source,
            face.place.landmarks if face.place else None,
            sample.image if isinstance(sample.image, Path) else None,
        )
        for (sample, face), number in zip(faces, numbers, strict=True)
    ]
    return Grouping(results, failures)


def _read(model: Model, records: Sequence[Record], thumbnails: bool) -> list[_Faces]:
    """Each record's faces. A long run's are kept in the cache folder until it ends."""
    journal, done = _journal(model, records, thumbnails), list[_Faces]()
    with suppress(OSError, ValueError):
        for line in journal.read_bytes().splitlines() if journal else ():  # The last may be cut.
            kept = msgspec.json.decode(
                line, type=tuple[list[Template], list[Failure]], dec_hook=_from_json
            )
            done.append([*kept[0], *kept[1]])
    work = partial(find_people, model, assumed=model.views[-1], thumbnails=thumbnails)
    n_kept, due = 0, time.monotonic() + _SECONDS_BEFORE_KEEPING
    for faces in run_jobs(work, records[len(done) :], "Finding people"):
        done.append(faces)
        if journal and time.monotonic() > due:
            kinds = Template, Failure
            lines = ([[f for f in own if isinstance(f, k)] for k in kinds] for own in done[n_kept:])
            with suppress(OSError):
                if not n_kept:
                    write_bytes(journal, b"")
                with journal.open("ab") as stream:
                    stream.write(msgspec.json.Encoder(enc_hook=_to_json).encode_lines(lines))
                n_kept = len(done)
    if journal:
        with suppress(OSError):
            journal.unlink()
    return done


def _to_json(value: Any) -> Any:
    return (
        (value.code, str(value))
        if isinstance(value, Message)
        else (value.dtype.str, value.shape, value.tobytes())
    )


def _from_json(kind: Any, value: Any) -> Any:
    if kind is Message:
        return Message.of(*value)
    return np.frombuffer(base64.b64decode(value[2]), value[0]).reshape(value[1])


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
    return work_folder() / f"group-{digest.hexdigest()[:32]}.jsonl"
