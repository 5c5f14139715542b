"""An image to the subject's face in it."""

from dataclasses import dataclass, replace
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
    """

    points: Floats
    reduction: int = 1
    aligned: bool = False

    def revisit(self, source: ImageSource) -> "Face":
        """The same face again, without a search."""
        return Face(read_image(source, self.reduction), self)


@dataclass(frozen=True, eq=False)
class Face:
    """A face, with the upright RGB pixels that it was found in."""

    pixels: Pixels
    place: Place

    @property
    def landmarks(self) -> Floats:
        """The eyes, nose tip and mouth corners as (x, y) in the full-size upright image."""
        return move_points(self.place.points, scaling(self.place.reduction, self.place.reduction))

    def crop(self, crop: Crop) -> Pixels:
        """The face, aligned to `crop`."""
        if not self.place.aligned:
            return align(self.pixels, self.place.points, crop)
        quality = cv2.INTER_AREA if self.pixels.shape[1] > crop.size[0] else cv2.INTER_CUBIC
        pixels = np.asarray(cv2.resize(self.pixels, crop.size, interpolation=quality), np.uint8)
        return crop.filter(pixels) if crop.filter else pixels

    def thumbnail(self) -> Pixels:
        """The aligned face at 112 × 112, brightened if it is dark."""
        return expose(self.crop(_THUMBNAIL))


@dataclass(frozen=True)
class Locator:
    """How faces are found. `fast` skips the closer looks that make landmarks precise."""

    detector: str = "yunet"
    fast: bool = False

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
        face = Face(pixels, Place(points, round(size[0] / pixels.shape[1])))
        if _reduction_for(face.landmarks) < face.place.reduction:
            face = _read_around(source, size, face.landmarks)
        if self.fast:
            return face
        points = detector.refine(face.pixels, face.place.points)
        return Face(face.pixels, replace(face.place, points=points))


def _reduction_for(landmarks: Floats) -> int:
    return largest_reduction(eye_distance(landmarks) / _AMPLE_EYE_DISTANCE)


def _read_around(source: ImageSource, size: tuple[int, int], landmarks: Floats) -> Face:
    """Decode the image no larger than the face needs."""
    pixels = read_image(source, _reduction_for(landmarks))
    reduction = round(size[0] / pixels.shape[1])
    points = move_points(landmarks, invert(scaling(reduction, reduction)))
    return Face(pixels, Place(points, reduction))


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
