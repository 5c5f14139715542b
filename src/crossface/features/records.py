"""The one path from an image to its feature vectors, and the rule for when most images fail."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.datasets import Sample
from crossface.errors import Failure, ImageError, InputError, Message, MismatchError
from crossface.features.extractors import FaceBatch, Feature, Measurement, extractors_of
from crossface.vision.faces import Face, Locator, Place
from crossface.vision.images import image_digest

_MOST_PIXELS_HELD = 8_000_000
# Fewer failures than this say nothing about the settings, whatever their share.
_FEWEST_FAILURES_TO_STOP = 4

_Made = TypeVar("_Made")


@dataclass(eq=False)
class Record:
    """An image, and all that has been found of it so far.

    Attributes:
        face: The decoded face. It is held only while its batch is worked on.
        members: The images of a set, which has none of its own.
        is_probe: Whether it is to be searched for, so that a clear face can take less work.
        forced: Whether a set's images, or a video's people, are pooled even if they don't agree.
    """

    sample: Sample
    place: Place | None = None
    vectors: dict[Feature, Floats] = field(default_factory=dict)
    failure: Failure | None = None
    face: Face | None = None
    members: "tuple[Record, ...]" = ()
    is_probe: bool = False
    forced: bool = False

    def holds(self, features: Sequence[Feature]) -> bool:
        """Whether these features can be had without the image."""
        return all(f in self.vectors or (f.parts and self.holds(f.parts)) for f in features)

    def read_face(self, locator: Locator | None) -> Face | None:
        """Find the face, or decode it again. A failure is recorded, and gives None."""
        image = self.sample.image
        if self.face or self.failure or image is None or locator is None:
            return self.face
        try:
            if self.place:
                self.face = self.place.revisit(image)
            else:
                self.face = locator.locate(image, self.sample.landmarks, self.is_probe)
                self.place = self.face.place
        except ImageError as error:
            self.fail(error.message)
        return self.face

    def digest(self) -> bytes | None:
        """The digest of its image's contents, if it has an image that can be read."""
        with suppress(ImageError):
            return None if self.sample.image is None else image_digest(self.sample.image)
        return None

    def fail(self, reason: str) -> None:
        self.failure = Failure(self.sample.name, reason)


def in_batches(
    locator: Locator | None, records: Sequence[Record], decode: bool
) -> Iterator[list[Record]]:
    """The records with their faces found, as many at a time as is safe for memory.

    Args:
        decode: Whether faces that were found before are decoded too.
    """
    batch, n_pixels = list[Record](), 0
    for record in records:
        batch.append(record)
        if (decode or not record.place) and (face := record.read_face(locator)):
            n_pixels += face.decoded.size // 3
        if n_pixels > _MOST_PIXELS_HELD or record is records[-1]:
            yield batch
            for each in batch:
                each.face = None
            batch, n_pixels = [], 0


def extract(
    locator: Locator | None, records: Iterable[Record], features: Sequence[Feature]
) -> None:
    """Give each record of a batch the vectors that it lacks, or a failure."""
    groups = defaultdict(list)
    for record in records:
        needed = extractors_of([each for each in features if each not in record.vectors])
        missing = tuple(each for each in needed if each not in record.vectors)
        if missing and (face := record.read_face(locator)):
            groups[missing].append((record, face))
    for extractors, group in groups.items():
        mirror = not (locator and locator.fast)
        batch = FaceBatch([face for _, face in group], extractors, mirror)
        for extractor in extractors:
            for (record, _), vector in zip(group, extractor.transform(batch), strict=True):
                record.vectors[extractor] = vector
                if not (isinstance(extractor, Measurement) or 0 < vector @ vector < np.inf):
                    record.fail("the face's region is blank; check the image and its landmarks")


def vectors_of(records: Sequence[Record], feature: Feature) -> Floats:
    """A feature's rows, from records that have been through `extract`.

    Where views differ in width, it is an array of objects, each a row.
    """
    if all(feature in record.vectors for record in records):
        rows = [record.vectors[feature] for record in records]
        return np.fromiter(rows, object) if len(set(map(len, rows))) > 1 else np.array(rows)
    if feature.parts:
        return feature.combine(lambda part: vectors_of(records, part))
    lacking = next(each for each in records if feature not in each.vectors)
    held = [str(each) for each in lacking.vectors if not isinstance(each, Measurement)]
    if str(feature) in held:
        raise InputError(
            f"the saved {feature} is from another network than the one asked for; extract it "
            "with that one, or give the images"
        )
    raise InputError(
        f"the data hold {', '.join(held) or 'no features'}, and {feature} is needed; extract it "
        f"with --features {feature}, or give the images"
    )


def check_failures(failures: Collection[Failure], n_images: int, view: str = "") -> None:
    """Stop a run once more than half of one view's `n_images` have failed."""
    if 2 * len(failures) > n_images and len(failures) >= _FEWEST_FAILURES_TO_STOP:
        raise batch_error(failures, n_images, view)


def batch_error(failures: Collection[Failure], n_images: int, view: str = "") -> ImageError:
    """The error that stops a run, with its commonest reason."""
    ((reason, count),) = Counter(failure.reason for failure in failures).most_common(1)
    example = next(failure for failure in failures if failure.reason == reason)
    kind = MismatchError if all(each.can_be_forced for each in failures) else ImageError
    if n_images == 1:
        return kind(example.message)
    text = (
        f"stopped, because most of the {n_images} {view and view + ' '}images can't be used. "
        f"{count} of the first {len(failures)} failed like {example}."
    )
    return kind(Message.of(example.code, text))


def split_failures(outcomes: Iterable[_Made | Failure]) -> tuple[list[_Made], list[Failure]]:
    """What was made of some images, and their failures. Raises `ImageError` if all have failed."""
    listed = list(outcomes)
    failures = [each for each in listed if isinstance(each, Failure)]
    if failures and len(failures) == len(listed):
        raise batch_error(failures, len(listed))
    return [each for each in listed if not isinstance(each, Failure)], failures


def describe_crop(crop: Pixels, features: Sequence[Feature]) -> Record:
    """The record of an aligned crop, with its features. It loads any networks that they need."""
    record = Record(Sample("a trial face", crop, "", ""))
    extract(Locator("none", fast=True), [record], features)
    return record
