"""A template for each person: every face of a scene, or everybody in a video."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from crossface.arrays import Indices
from crossface.errors import CrossfaceWarning, Failure, ImageError, Message, Mismatch
from crossface.features.records import Record
from crossface.model.batch import make_templates
from crossface.model.grouping import group, part_track
from crossface.model.model import Model
from crossface.model.origin import Origin
from crossface.model.pooling import pool
from crossface.model.template import Template
from crossface.parallel import one_blas_thread
from crossface.vision.faces import NO_FACE, Face
from crossface.vision.images import encode_jpeg, file_sha256
from crossface.vision.tracks import PATIENCE, Track, follow_faces
from crossface.vision.video import Frame, Video, is_video

_MOST_FRAMES = 8
# Frames and people are merged whenever this many more have gathered, which bounds the memory.
_MOST_WAITING = 32


@dataclass(frozen=True, eq=False)
class _Person:
    """A person's best frames so far, and the stretches of time in which they were seen."""

    frames: list[Template]
    spans: list[tuple[float, float]]

    @classmethod
    def of(cls, parts: Sequence["_Person"]) -> "_Person":
        frames = sorted((t for each in parts for t in each.frames), key=lambda t: -t.weight)
        spans: list[tuple[float, float]] = []
        for first, last in sorted(span for each in parts for span in each.spans):
            if spans and first - spans[-1][1] <= PATIENCE:
                first, last = spans[-1][0], max(spans.pop()[1], last)
            spans.append((round(first, 3), round(last, 3)))
        return cls(frames[:_MOST_FRAMES], spans)

    def template(self, model: Model) -> Template:
        pooled, spans = pool(model, self.frames), tuple(self.spans)
        assert pooled.origin
        origin = replace(pooled.origin, first_time=spans[0][0], last_time=spans[-1][1])
        return replace(pooled, origin=replace(origin, appearances=spans))


def find_people(
    model: Model, record: Record, assumed: str, thumbnails: bool
) -> Sequence[Template | Failure]:
    """Everybody in a video, in order of appearance, or every face of an image, largest first.

    A file that shows nobody, or can't be read, gives one failure.

    Args:
        assumed: The view to take if the record states none, and views can't be told apart.
    """
    image, name = record.sample.image, record.sample.name
    assumed = model.resolve(record.sample.view or assumed)
    assert image is not None
    try:
        with one_blas_thread:
            if is_video(image):
                noun, found = "person", _in_video(model, record, Video(image), assumed, thumbnails)
            else:
                faces = model.image_locator().locate_all(image)
                made = (_embed_face(model, record, face, assumed, thumbnails) for face in faces)
                noun, found = "face", list(filter(None, made))
    except ImageError as error:
        return [Failure(name, error.message)]
    digest = file_sha256(image)
    named = [
        replace(each, name=f"{name}, {noun} {n}", sha256=digest) for n, each in enumerate(found, 1)
    ]
    return named or [Failure(name, NO_FACE)]


def only_person(model: Model, record: Record, assumed: str, thumbnails: bool) -> Template | Failure:
    """The template of a video that shows one person."""
    found, name = find_people(model, record, assumed, thumbnails), record.sample.name
    people = [each for each in found if isinstance(each, Template)]
    if people[1:] and record.forced:
        return replace(pool(model, people), name=name)
    if people[1:]:
        cure = "cut or crop it to one of them"
        return Mismatch(name, f"the video shows {len(people)} people; {cure}", "several-people")
    return replace(found[0], name=name)


def warn_of_cut_videos(outcomes: Sequence[Template | Failure]) -> None:
    """Warn of each video that was read only in part, for calls whose results carry no notes."""
    for each in outcomes:
        for note in each.notes if isinstance(each, Template) else ():
            if note.code == "damaged-video":
                warnings.warn(f"{each.name}: {note}", CrossfaceWarning, stacklevel=5)


def _in_video(
    model: Model, record: Record, video: Video, assumed: str, thumbnails: bool
) -> list[Template]:
    people, n_settled = list[_Person](), 0
    followed: dict[Track, list[_Person]] = defaultdict(list)
    for event in follow_faces(model.image_locator(), video):
        if isinstance(event, Track):
            people += _merged(model, followed.pop(event, []), part_track)
            if len(people) > 2 * n_settled + _MOST_WAITING:
                n_settled = len(people := _merged(model, people, group))
        elif made := _embed_face(model, record, event.face, assumed, thumbnails, event.frame):
            parts = followed[event.track]
            parts.append(_Person([made], [(event.first, event.last)]))
            if not len(parts) % _MOST_WAITING:
                parts[:] = _merged(model, parts, part_track)
    people = sorted(_merged(model, people, group), key=lambda each: each.spans[0])
    found = (each.template(model) for each in people)
    damage = [Message.of("damaged-video", video.damage)] if video.damage else []
    return [replace(each, notes=(*each.notes, *damage)) for each in found]


def _merged(
    model: Model, parts: Sequence[_Person], by: Callable[[Model, Sequence[Template]], Indices]
) -> list[_Person]:
    groups = defaultdict(list)
    for part, number in zip(parts, by(model, [p.template(model) for p in parts]), strict=True):
        groups[number].append(part)
    return list(map(_Person.of, groups.values()))


def _embed_face(
    model: Model,
    source: Record,
    face: Face,
    assumed: str,
    thumbnails: bool,
    frame: Frame | None = None,
) -> Template | None:
    record = Record(replace(source.sample, image=face.decoded), face.place, face=face)
    template = make_templates(model, {record: assumed}).get(record)
    if template is None:
        return None
    jpegs = (encode_jpeg(face.thumbnail()),) if thumbnails else ()
    origin = Origin(box=face.box, thumbnails=jpegs, scene=source.sample.name)
    if frame:
        time, camera = round(frame.time, 3), frame.camera or None
        origin = replace(origin, best_time=time, best_frame=frame.number, camera=camera)
    return replace(template, place=face.place, thumbnail=next(iter(jpegs), None), origin=origin)
