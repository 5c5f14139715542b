"""Every face of an image, with its crop, view and quality, and why it would be declined."""

from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np

from crossface.arrays import Floats
from crossface.errors import Failure, ImageError, InputError
from crossface.features.records import Record
from crossface.features.sources import Images, gather
from crossface.matcher import Matcher
from crossface.model.embed import embed
from crossface.model.model import Model
from crossface.model.scores import Comparator, score_matrix
from crossface.model.template import Template
from crossface.parallel import run_jobs
from crossface.vision.alignment import eye_distance
from crossface.vision.faces import Face
from crossface.vision.images import (
    ImageSource,
    encode_jpeg,
    image_size,
    largest_reduction,
    read_image,
)

_PREVIEW_SIDE = 480


@dataclass(frozen=True, eq=False)
class InspectedFace:
    """One face.

    Attributes:
        used: Whether it is the face that matching would use.
        box: Its left, top, right and bottom in the upright image.
        landmarks: Its eyes, nose tip and mouth corners there.
        familiar: Whether it is like the model's training images. None for an untrained model.
        declined: Why it can't be compared with another image like it, or "".
        crop: The aligned face as a JPEG file.
    """

    used: bool
    box: tuple[int, int, int, int]
    landmarks: Floats
    eye_distance: float
    view: str | None
    familiar: bool | None
    quality: float | None
    declined: str
    notes: tuple[str, ...]
    crop: bytes = field(repr=False)


@dataclass(frozen=True, eq=False)
class InspectedImage:
    """One image.

    Attributes:
        declined: Why it gives no template, or "".
        size: The upright image's width and height.
        preview: A smaller copy as a JPEG file, if it could be read.
    """

    name: str
    declined: str
    faces: list[InspectedFace]
    size: tuple[int, int] | None = None
    preview: bytes | None = field(default=None, repr=False)


def inspect_images(
    matcher: Matcher, images: Images, view: str | None = None
) -> list[InspectedImage]:
    """What a matcher makes of each image. One that can't be used is reported, not raised."""
    model = matcher.model
    records = gather(images, model.image_locator(), model.views, view)
    if any(record.sample.image is None for record in records):
        raise InputError("saved features have no faces to show; give the images")
    return list(run_jobs(partial(_inspect, model), records, "Inspecting"))


def _inspect(model: Model, record: Record) -> InspectedImage:
    name, image, locator = record.sample.name, record.sample.image, model.image_locator()
    assert image is not None
    try:
        size = image_size(image)
        preview, everyone = _preview(image, size), locator.locate_all(image)
    except ImageError as error:
        return InspectedImage(name, str(error), [])
    subject = record.read_face(locator)
    others = [face for face in everyone if not (subject and _is_same(face, subject))]
    faces = [_describe(model, record, face, face is subject) for face in [subject, *others] if face]
    record.face = None
    return InspectedImage(
        name, record.failure.reason if record.failure else "", faces, size, preview
    )


def _is_same(first: Face, second: Face) -> bool:
    apart = np.hypot(*(first.landmarks - second.landmarks).mean(axis=0))
    return bool(apart < eye_distance(second.landmarks))


def _describe(model: Model, record: Record, face: Face, used: bool) -> InspectedFace:
    alone = replace(record, place=face.place, face=face, failure=None, vectors={})
    (made,) = embed(model, [alone], model.views[-1])
    known = made if isinstance(made, Template) else None
    return InspectedFace(
        used,
        face.box,
        face.landmarks,
        eye_distance(face.landmarks),
        known.view if known and model.trained else None,
        known.familiar if known and model.recogniser else None,
        known.quality if known else None,
        _why_declined(model, made),
        known.notes if known else (),
        encode_jpeg(face.thumbnail()),
    )


def _why_declined(model: Model, made: Template | Failure) -> str:
    if isinstance(made, Failure):
        return made.reason
    if score_matrix(model, [made], [made], (made.view, made.view)).item() > -np.inf:
        return ""
    return Comparator.between(model, made.kind, made.kind).reason_for_declining


def _preview(image: ImageSource, size: tuple[int, int]) -> bytes:
    excess = max(max(size) / _PREVIEW_SIDE, 1)
    pixels = read_image(image, largest_reduction(excess))
    smaller = max(round(size[0] / excess), 1), max(round(size[1] / excess), 1)
    return encode_jpeg(np.asarray(cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA)))
