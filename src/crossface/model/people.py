"""A template for each person: every face of a scene, or everybody in a video."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossface.arrays import Floats
from crossface.errors import CrossfaceWarning, Failure, ImageError
from crossface.features.records import Record
from crossface.model.batch import make_templates
from crossface.model.model import Model
from crossface.model.origin import Origin
from crossface.model.pooling import pool
from crossface.model.scores import score_matrix
from crossface.model.template import Template
from crossface.parallel import one_blas_thread
from crossface.vision.faces import NO_FACE, Face
from crossface.vision.images import encode_jpeg
from crossface.vision.tracks import PATIENCE, Sighting, Track, follow_faces
from crossface.vision.video import DAMAGED, Frame, Video, is_video

_MOST_FRAMES = 8
# Two tracks are merged if their score's FMR is under the first, and under the second divided by the
# number of people compared.
_JOINING_FMR, _JOINING_FPIR = 1e-4, 1e-2
# A track is split if a new face's best score against its earlier ones has an FMR over this.
_PARTING_FMR, _PARTING_FMR_AFTER_JUMP = 0.2, 0.003
_GOOD_QUALITY = 0.6


@dataclass(eq=False)
class _Person:
    """A person's best frames so far, their pooled template, and their first and last times."""

    frames: list[Template]
    pooled: Template
    first: float
    last: float

    def absorb(self, model: Model, other: "_Person") -> None:
        frames = sorted(self.frames + other.frames, key=lambda each: -(each.quality or 0))
        self.frames = frames[:_MOST_FRAMES]
        self.pooled = pool(model, self.frames)
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)

    def is_seen_with(self, other: "_Person") -> bool:
        """Whether both are on screen at once, for longer than two tracks of one face can be."""
        return min(self.last, other.last) - max(self.first, other.first) > PATIENCE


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
        return [Failure(name, str(error))]
    named = [replace(each, name=f"{name}, {noun} {n}") for n, each in enumerate(found, 1)]
    return named or [Failure(name, NO_FACE)]


def only_person(model: Model, record: Record, assumed: str, thumbnails: bool) -> Template | Failure:
    """The template of a video that shows one person."""
    found, name = find_people(model, record, assumed, thumbnails), record.sample.name
    if len(found) > 1:
        return Failure(name, f"the video shows {len(found)} people; cut or crop it to one of them")
    return replace(found[0], name=name)


def warn_of_cut_videos(outcomes: Sequence[Template | Failure]) -> None:
    """Warn of each video that was read only in part, for calls whose results carry no notes."""
    for each in outcomes:
        for note in each.notes if isinstance(each, Template) else ():
            if DAMAGED in note:
                warnings.warn(f"{each.name}: {note}", CrossfaceWarning, stacklevel=5)


def _in_video(
    model: Model, record: Record, video: Video, assumed: str, thumbnails: bool
) -> list[Template]:
    people: list[_Person] = []
    followed: dict[Track, _Person] = {}
    for event in follow_faces(model.image_locator(), video):
        if isinstance(event, Track):
            if person := followed.pop(event, None):
                person.last = event.last
                _settle(model, people, person)
        elif made := _embed_face(model, record, event.face, assumed, thumbnails, event.frame):
            seen, person = _Person([made], made, event.first, event.last), followed.get(event.track)
            if person is None:
                followed[event.track] = replace(seen, first=event.track.first)
            elif _is_someone_else(model, person, made, event):
                _settle(model, people, person)
                followed[event.track] = seen
            else:
                person.absorb(model, seen)
    return [_describe(each, video) for each in sorted(people, key=lambda each: each.first)]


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
    origin = Origin(box=face.box, thumbnails=jpegs)
    if frame:
        origin = replace(origin, best_time=round(frame.time, 3), best_frame=frame.number)
    return replace(template, place=face.place, thumbnail=next(iter(jpegs), None), origin=origin)


def _is_someone_else(model: Model, person: _Person, new: Template, sighting: Sighting) -> bool:
    """Whether a track has switched person. Poor faces are ignored, as they score like strangers."""
    clear = [each for each in person.frames if (each.quality or 0) >= _GOOD_QUALITY]
    fmrs = _fmrs(model, new, clear if (new.quality or 0) >= _GOOD_QUALITY else [])
    limit = _PARTING_FMR_AFTER_JUMP if sighting.jumped else _PARTING_FMR
    return bool(np.isfinite(fmrs).any() and fmrs.min() > limit)


def _settle(model: Model, people: list[_Person], new: _Person) -> None:
    """Join a finished track to the person whom it surely shows, or else add a person."""
    others = [each for each in people if not each.is_seen_with(new)]
    fmrs = _fmrs(model, new.pooled, [each.pooled for each in others])
    if others and fmrs.min() <= min(_JOINING_FMR, _JOINING_FPIR / len(others)):
        others[fmrs.argmin()].absorb(model, new)
    else:
        people.append(new)


def _fmrs(model: Model, probe: Template, others: Sequence[Template]) -> Floats:
    """The FMR of the probe's score against each of `others`; ∞ for a pair that can't be judged."""
    if not model.calibrations:
        return np.full(len(others), np.inf)
    views = probe.view, probe.view
    (scores,) = score_matrix(model, [probe], others, views)
    return np.where(scores > -np.inf, model.calibration(*views).fmr(scores), np.inf)


def _describe(person: _Person, video: Video) -> Template:
    pooled = person.pooled
    assert pooled.origin
    origin = replace(
        pooled.origin, first_time=round(person.first, 3), last_time=round(person.last, 3)
    )
    return replace(pooled, origin=origin, notes=(*pooled.notes, *filter(None, [video.damage])))
