"""Images to templates and thumbnails, on every core or on a cluster, a bounded number at a time."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import Failure, ImageError
from crossface.gallery.entries import Entry
from crossface.matcher import Matcher
from crossface.matcher.extraction import batch_error, most_fail
from crossface.parallel import run_batches, run_jobs
from crossface.vision.images import ImageSource, read_image

# Workers don't wait for their results to be stored, so they are handed this many at a time.
WAVE = 4096
_JPEG_QUALITY = 85


@dataclass(frozen=True, eq=False)
class Picture:
    """An image to enrol or to search with.

    Attributes:
        enrolled: The view and given landmarks of the subject's enrolled images, by digest.
        settled: The outcome, where it is known without the image: a saved template, or a failure.
    """

    name: str
    image: ImageSource
    subject: str
    view: str
    landmarks: Floats | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    enrolled: Mapping[bytes, tuple[str, str | None]] = field(default_factory=dict)
    settled: Floats | Failure | None = None


@dataclass(frozen=True, eq=False)
class Probe:
    """A template to search with, and the face that it was made from, if any."""

    name: str
    template: Floats
    landmarks: Floats | None = None
    thumbnail: bytes | None = None


def image_digest(image: ImageSource) -> bytes:
    """A digest of a file's bytes, or of an image's pixels."""
    if isinstance(image, str | os.PathLike):
        try:
            with Path(image).open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").digest()[:16]
        except OSError as error:
            reason = f"the file can't be opened ({error.strerror}); check its path"
            raise ImageError(reason) from error
    data = image if isinstance(image, bytes) else read_image(image).tobytes()
    return hashlib.sha256(data).digest()[:16]


def encode_jpeg(pixels: Pixels) -> bytes:
    """RGB pixels as a JPEG file."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1].tobytes()


def waves(n_images: int, verb: str) -> Iterator[tuple[slice, str]]:
    """The rows of each wave, and a description for its progress bar."""
    for start in range(0, n_images, WAVE):
        stop = min(start + WAVE, n_images)
        part = f" {start + 1:,} to {stop:,} of {n_images:,}" if n_images > WAVE else ""
        yield slice(start, stop), verb + part


def make_entries(
    matcher: Matcher, pictures: Sequence[Picture], thumbnails: bool, description: str
) -> Iterator[Entry | Failure]:
    """Each picture's entry, in order. One that is already enrolled isn't embedded again."""
    return run_batches(partial(_make_entries, matcher, thumbnails), pictures, description)


def make_probes(
    matcher: Matcher, pictures: Sequence[Picture], thumbnails: bool
) -> list[Probe | Failure]:
    """Each picture's probe, in order. Raises once most of them have failed."""
    made, failures = [], []
    for outcome in run_jobs(partial(make_probe, matcher, thumbnails), pictures, "Reading probes"):
        made.append(outcome)
        if isinstance(outcome, Failure):
            failures.append(outcome)
            if most_fail(failures, len(pictures)):
                raise batch_error(failures, len(pictures))
    return made


def make_probe(matcher: Matcher, thumbnail: bool, picture: Picture) -> Probe | Failure:
    """One picture's probe."""
    if picture.settled is not None:
        settled = picture.settled
        return settled if isinstance(settled, Failure) else Probe(picture.name, settled)
    try:
        face = matcher.locate(picture.image, picture.landmarks)
        template = matcher.embed_face(face, picture.view)
    except ImageError as error:
        return Failure(picture.name, str(error))
    jpeg = encode_jpeg(face.thumbnail()) if thumbnail else None
    return Probe(picture.name, template, face.landmarks, jpeg)


def _make_entries(
    matcher: Matcher, thumbnails: bool, pictures: Sequence[Picture]
) -> list[Entry | Failure]:
    return [_make_entry(matcher, thumbnails, picture) for picture in pictures]


def _make_entry(matcher: Matcher, thumbnails: bool, picture: Picture) -> Entry | Failure:
    image, given = picture.image, picture.landmarks
    if isinstance(picture.settled, Failure):
        return picture.settled
    if picture.settled is not None:
        return Entry(picture.subject, picture.view, picture.settled, picture.metadata)
    try:
        digest = image_digest(image)
    except ImageError as error:
        return Failure(picture.name, str(error))
    path = Path(image).absolute() if isinstance(image, str | os.PathLike) else None
    entry = Entry(picture.subject, picture.view, None, picture.metadata, digest, path)
    landmarks = None if given is None else json.dumps(np.asarray(given).tolist())
    view, earlier = picture.enrolled.get(digest, (None, None))
    if view == picture.view and landmarks in (None, earlier):
        return replace(entry, landmarks=earlier)
    made = make_probe(matcher, thumbnails, picture)
    if isinstance(made, Failure):
        return made
    return replace(entry, template=made.template, landmarks=landmarks, thumbnail=made.thumbnail)
