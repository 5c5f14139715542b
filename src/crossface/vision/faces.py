"""An image to the subject's face in it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module

import cv2
import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError, unknown
from crossface.vision.alignment import (
    MEAN_FACE,
    Crop,
    align,
    eye_distance,
    fit_similarity,
    invert,
    move_points,
    scaling,
)
from crossface.vision.cleaning import expose
from crossface.vision.images import ImageSource, image_size, largest_reduction, read_image

DETECTORS = {"yunet": "crossface.vision.search", "haar": "crossface.vision.haar", "none": ""}

# No crop has more than 75 px between the eyes, and the networks' have about 35.
_AMPLE_EYE_DISTANCE = 64
_SEARCH_SIDE = 480
_THUMBNAIL = Crop((112, 112), MEAN_FACE)


@dataclass(frozen=True, eq=False)
class Place:
    """Where a face is in an image.

    Attributes:
        points: The five landmarks, in the image as it was decoded.
        reduction: How many times smaller than its full size the image was decoded.
        aligned: Whether the whole image is taken as the crop.
        confidence: The detector's, from 0 to 1. It is 1 where no detector ran.
        n_others: How many other faces were passed over.
        turn: How many degrees clockwise the image must be turned for the face to be upright:
            0, 90, 180 or 270. Only crops are turned; the points stay where they are.
    """

    points: Floats
    reduction: int = 1
    aligned: bool = False
    confidence: float = 1.0
    n_others: int = 0
    turn: int = 0

    @property
    def landmarks(self) -> Floats:
        """The points in the full-size image."""
        return move_points(self.points, scaling(self.reduction, self.reduction))

    def to_array(self) -> Floats:
        """Every field, in one row of float64."""
        scalars = self.reduction, self.aligned, self.confidence, self.n_others, self.turn
        return np.array([*scalars, *self.points.ravel()], np.float64)

    @classmethod
    def from_array(cls, numbers: Floats) -> "Place":
        """The inverse of `to_array`."""
        reduction, aligned, confidence, n_others, turn = numbers[:5].tolist()
        points = numbers[5:].reshape(5, 2)
        return cls(points, int(reduction), bool(aligned), confidence, int(n_others), int(turn))

    def revisit(self, source: ImageSource) -> "Face":
        """The same face again, without a search."""
        return Face(read_image(source, self.reduction), self, source)


@dataclass(frozen=True, eq=False)
class Face:
    """A face in an image.

    Attributes:
        decoded: The RGB pixels that `place.points` refer to. A large JPEG is decoded no larger
            than its face needs.
        place: Where the face is, and how it was found.
        source: The image, from which `pixels` is read if `decoded` is reduced.
    """

    decoded: Pixels = field(repr=False)
    place: Place
    source: ImageSource = field(default=b"", repr=False)

    @cached_property
    def pixels(self) -> Pixels:
        """The full-size RGB image, which `landmarks` refer to."""
        return self.decoded if self.place.reduction == 1 else read_image(self.source)

    @property
    def landmarks(self) -> Floats:
        """The eyes, nose tip and mouth corners as (x, y) in the full-size upright image."""
        return self.place.landmarks

    def crop(self, crop: Crop) -> Pixels:
        """The face, aligned to `crop`."""
        if not self.place.aligned:
            return align(self.decoded, self.place.points, crop)
        quality = cv2.INTER_AREA if self.decoded.shape[1] > crop.size[0] else cv2.INTER_CUBIC
        pixels = np.asarray(cv2.resize(self.decoded, crop.size, interpolation=quality), np.uint8)
        return crop.filter(pixels) if crop.filter else pixels

    def thumbnail(self) -> Pixels:
        """The aligned face at 112 × 112, brightened if it is dark."""
        return expose(self.crop(_THUMBNAIL))


@dataclass(frozen=True)
class Locator:
    """How faces are found.

    Attributes:
        detector: `yunet`, `haar` or `none`.
        fast: Skip the closer looks that make landmarks precise.
        exact: Take given landmarks as they are, so that they need no detector.
    """

    detector: str = "yunet"
    fast: bool = False
    exact: bool = False

    def __post_init__(self) -> None:
        if self.detector not in DETECTORS:
            raise unknown("detector", self.detector, DETECTORS)

    @property
    def options(self) -> str:
        """These settings as they are typed."""
        return f"--detector {self.detector}{' --fast' if self.fast else ''}"

    def locate(self, source: ImageSource, landmarks: ArrayLike | None = None) -> Face:
        """The subject's face. Landmarks that are given are used in place of the detector.

        Raises:
            ImageError: If the image can't be read, or has no face that is clearly the subject.
        """
        size = image_size(source)
        if landmarks is not None:
            return _read_around(source, size, complete_landmarks(landmarks, size))
        if self.detector == "none":
            points = move_points(MEAN_FACE, scaling(size[0] / 112, size[1] / 112))
            return Face(read_image(source), Place(points, aligned=True))
        detector = import_module(DETECTORS[self.detector])
        pixels = read_image(source, largest_reduction(max(size) / _SEARCH_SIDE))
        try:
            points = detector.find_face(pixels)
        except ImageError:
            # A small face in a large photograph may have been lost in the reduction.
            if max(pixels.shape[:2]) >= min(max(size), 1280):
                raise
            pixels = read_image(source, largest_reduction(max(size) / 1280))
            points = detector.find_face(pixels)
        face = Face(pixels, Place(points, round(size[0] / pixels.shape[1])), source)
        if _reduction_for(face.landmarks) < face.place.reduction:
            face = _read_around(source, size, face.landmarks)
        if self.fast:
            return face
        points = detector.refine(face.decoded, face.place.points)
        return replace(face, place=replace(face.place, points=points))


def _reduction_for(landmarks: Floats) -> int:
    return largest_reduction(eye_distance(landmarks) / _AMPLE_EYE_DISTANCE)


def _read_around(source: ImageSource, size: tuple[int, int], landmarks: Floats) -> Face:
    """Decode the image no larger than the face needs."""
    pixels = read_image(source, _reduction_for(landmarks))
    reduction = round(size[0] / pixels.shape[1])
    points = move_points(landmarks, invert(scaling(reduction, reduction)))
    return Face(pixels, Place(points, reduction), source)


def complete_landmarks(landmarks: ArrayLike, size: tuple[int, int]) -> Floats:
    """Five landmarks from two (the eyes), three (and the mouth) or five, in an image of `size`."""
    given = np.asarray(landmarks, dtype=float)
    if given.shape not in ((2, 2), (3, 2), (5, 2)) or not np.isfinite(given).all():
        raise ImageError("landmarks must be 2, 3 or 5 rows of x and y, the eyes first")
    if (given < -0.1 * max(size)).any() or (given > np.add(size, 0.1 * max(size))).any():
        raise ImageError(f"a landmark lies outside the {size[0]} × {size[1]} image")
    across, down = given[1] - given[0], given[-1] - given[0]
    if np.hypot(*across) < 2:
        raise ImageError("the eyes are less than 2 pixels apart; give landmarks in pixels")
    if (across[0] if len(given) == 2 else across[0] * down[1] - across[1] * down[0]) <= 0:
        raise ImageError("the eyes are swapped; the left eye is the one on the image's left")
    if len(given) == 5:
        return given
    points = move_points(MEAN_FACE, fit_similarity(MEAN_FACE[:2], given[:2]))
    if len(given) == 3:
        points[2:] += np.outer((0.5, 1, 1), given[2] - points[3:].mean(axis=0))
    return points
