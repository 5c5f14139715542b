"""An image to the faces in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from itertools import product
from typing import cast

import cv2
import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError, Message, unknown
from crossface.vision import detection
from crossface.vision.alignment import (
    MEAN_FACE,
    SQUARE_CROP,
    Crop,
    align,
    eye_distance,
    fit_similarity,
    invert,
    move_points,
    scaling,
)
from crossface.vision.detection import SURE, SWAPPED, UPRIGHT, Detection, Detector
from crossface.vision.enhancement import expose, sketchiness
from crossface.vision.images import ImageSource, image_size, largest_reduction, read_image

DETECTORS = {"yunet": "crossface.vision.yunet", "haar": "crossface.vision.haar", "none": ""}
NO_FACE = Message.of(
    "no-face",
    "no face found; use a clearer image, give its landmarks, or train with --detector none",
)

# No crop has more than 75 px between the eyes, and the networks' have about 35.
_AMPLE_EYE_DISTANCE = 64
# The eyes of a tight crop are further apart than this share of its side.
_TIGHT = 0.5
# A clear face has this many pixels between its eyes, and its nose this near to their middle.
_CLEAR_EYE_DISTANCE, _CLEAR_NOSE_OFFSET = 24, 0.3
_SEARCH_SIDES = (480, 1280)
# Tiles overlap by the width of the largest face that the next, coarser pass could miss.
_LARGEST_UNTILED, _TILE, _TILE_OVERLAP, _TILE_ZOOM = 2560, 1024, 128, 1.25
# The middle and the half axes of the mean face's outline, from the forehead to the chin.
_OUTLINE_CENTRE, _OUTLINE_RADII = np.array((56.0, 62)), (40, 54)


@dataclass(frozen=True, eq=False)
class Place:
    """Where a face is in an image.

    Attributes:
        points: The five landmarks, in the image as it was decoded.
        reduction: How many times smaller than its full size the image was decoded.
        aligned: Whether the whole image is taken as the crop.
        confidence: The detector's, from 0 to 1. It is 1 where no detector placed the points.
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
        is_clear: Whether it is a probe so clear that it went without the detector's close-ups.
    """

    decoded: Pixels = field(repr=False)
    place: Place
    source: ImageSource = field(default=b"", repr=False)
    is_clear: bool = False

    @cached_property
    def pixels(self) -> Pixels:
        """The full-size RGB image, which `landmarks` refer to."""
        return self.decoded if self.place.reduction == 1 else read_image(self.source)

    @property
    def landmarks(self) -> Floats:
        """The eyes, nose tip and mouth corners as (x, y) in the full-size upright image."""
        return self.place.landmarks

    @property
    def pupils(self) -> Floats:
        """Where to draw the eyes on `pixels`. YuNet's own eye points lie toward the lower lids."""
        return replace(
            self.place, points=detection.find_pupils(self.decoded, self.place.points)
        ).landmarks

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the face in `pixels`, from forehead to chin."""
        size = image_size(self.decoded if self.place.reduction == 1 else self.source)
        if self.place.aligned:
            return 0, 0, *size
        to_image = fit_similarity(MEAN_FACE, self.landmarks)
        centre = move_points(_OUTLINE_CENTRE, to_image) + 0.5
        radii = np.hypot(*(to_image[:, :2] * _OUTLINE_RADII).T)
        corners = np.clip([centre - radii, centre + radii], 0, size).round().astype(int)
        left, top, right, bottom = corners.ravel().tolist()
        return left, top, right, bottom

    def crop(self, crop: Crop) -> Pixels:
        """The face, aligned to `crop`."""
        if not self.place.aligned:
            return align(self.decoded, self.place.points, crop)
        quality = cv2.INTER_AREA if self.decoded.shape[1] > crop.size[0] else cv2.INTER_CUBIC
        pixels = np.asarray(cv2.resize(self.decoded, crop.size, interpolation=quality), np.uint8)
        return crop.filter(pixels) if crop.filter else pixels

    def thumbnail(self) -> Pixels:
        """The aligned face at 112 × 112, brightened if it is dark."""
        return expose(self.crop(SQUARE_CROP))


@dataclass(frozen=True)
class Locator:
    """How faces are found.

    Attributes:
        detector: `yunet`, `haar` or `none`.
        fast: Skip the close-ups that make landmarks precise.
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

    def locate(
        self, source: ImageSource, landmarks: ArrayLike | None = None, is_probe: bool = False
    ) -> Face:
        """The subject's face, whichever way up it is.

        Args:
            source: The image.
            landmarks: The eyes, then perhaps the mouth, or the nose and mouth corners. They say
                which face is meant, and the detector starts from them.
            is_probe: Whether a clear face may go without close-ups, as it gains little from them.

        Raises:
            ImageError: If the image can't be read, or has no face that is clearly the subject.
        """
        size = image_size(source)
        if landmarks is not None:
            return self._locate_given(source, size, detection.check_landmarks(landmarks, size))
        if self.detector == "none":
            points = move_points(MEAN_FACE, scaling(size[0] / 112, size[1] / 112))
            return Face(read_image(source), Place(points, aligned=True))
        pixels, faces = self._search(source, size)
        subject = detection.pick_subject(faces, pixels, strict=True)
        n_others = detection.count_others(faces, subject)
        place = Place(subject.landmarks, round(size[0] / pixels.shape[1]), n_others=n_others)
        face = Face(pixels, place, source)
        if _reduction_for(face.landmarks) < place.reduction:
            face = _read_around(source, size, face.landmarks, n_others)
        first_look = _placed(face, Detection(face.place.points, subject.confidence))
        if self.fast:
            return first_look
        if is_probe and self.detector == "yunet" and _is_clear(first_look):
            return replace(first_look, is_clear=True)
        refined = self.backend.refine(face.decoded, face.place.points)
        # A tight crop's close-ups are mostly border, so they can't overrule a sure first look.
        is_tight = eye_distance(face.landmarks) > _TIGHT * min(size)
        if refined is None and not (is_tight and subject.confidence >= SURE):
            raise ImageError(NO_FACE)
        return _placed(face, refined) if refined else first_look

    def locate_all(self, source: ImageSource, thorough: bool = True) -> list[Face]:
        """Every face of a scene, largest first. The list may be empty.

        Args:
            source: The image.
            thorough: Also make all of `locate`'s attempts, which find turned images, negatives and
                doubtful faces. Without them a frame of video is quicker, above all an empty one.
        """
        if self.detector == "none":
            return [self.locate(source)]
        pixels = read_image(source)
        seeds = detection.find_faces(self.backend, pixels) if thorough else []
        subject = detection.pick_subject(seeds, pixels) if seeds else None
        turned, back = detection.turn_image(
            pixels, detection.turn_of(subject.landmarks) if subject else 0
        )
        scanned = [face.moved(back) for face in self._scan(turned)]
        scanned.sort(key=lambda face: -face.confidence)
        found: list[Detection] = []
        for rough in seeds + scanned:
            if any(map(rough.overlaps, found)):
                continue
            face = self.confirm(pixels, rough, 0 if rough is subject else SURE)
            if face and not any(map(face.overlaps, found)):
                found.append(face)
        found.sort(key=lambda face: -eye_distance(face.landmarks))
        return [_placed(Face(pixels, Place(face.landmarks)), face) for face in found]

    def confirm(self, pixels: Pixels, rough: Detection, least: float = SURE) -> Detection | None:
        """A possible face, placed by close-ups, or None if it is less sure than `least`."""
        face = (self.backend.check if self.fast else self.backend.refine)(pixels, rough.landmarks)
        # Close-ups blur a tiny face, so the first opinion of it counts too.
        if face and max(face.confidence, (face.confidence + rough.confidence) / 2) >= least:
            return face
        return None

    @property
    def backend(self) -> Detector:
        """The detector itself."""
        return cast(Detector, import_module(DETECTORS[self.detector]))

    def _scan(self, pixels: Pixels) -> Iterator[Detection]:
        """The possible faces of every size. A large image's small ones are sought in tiles."""
        yield from self.backend.scan(pixels)
        zoom = _TILE_ZOOM
        while zoom * max(pixels.shape[:2]) > _LARGEST_UNTILED:
            side, overlap = round(_TILE / zoom), round(_TILE_OVERLAP / zoom)
            starts = (range(0, max(n - overlap, 1), side - overlap) for n in pixels.shape[:2])
            for top, left in product(*starts):
                tile = np.ascontiguousarray(pixels[top : top + side, left : left + side])
                for face in self.backend.glance(tile, zoom):
                    yield Detection(face.landmarks + np.array([left, top]), face.confidence)
            zoom /= 3

    def _search(self, source: ImageSource, size: tuple[int, int]) -> tuple[Pixels, list[Detection]]:
        """A large JPEG is searched small, and then larger if that may have lost a small face."""
        best, confidence = None, 0.0
        for side in _SEARCH_SIDES:
            pixels = read_image(source, largest_reduction(max(size) / side))
            faces = detection.find_faces(self.backend, pixels)
            if faces and detection.pick_subject(faces, pixels).confidence > confidence:
                best, confidence = (pixels, faces), detection.pick_subject(faces, pixels).confidence
            if confidence >= SURE or max(pixels.shape[:2]) >= min(max(size), _SEARCH_SIDES[-1]):
                break
        if best is None:
            raise ImageError(NO_FACE)
        return best

    def _locate_given(self, source: ImageSource, size: tuple[int, int], given: Floats) -> Face:
        exact = self.exact or self.detector == "none"
        if exact and detection.is_swapped(given):
            raise ImageError(SWAPPED)
        face = _read_around(source, size, detection.complete_landmarks(given))
        if exact:
            return _placed(face, Detection(face.place.points, 1))
        given = move_points(given, invert(scaling(face.place.reduction, face.place.reduction)))
        return _placed(face, detection.refine_given(self.backend, face.decoded, given))


def _is_clear(face: Face) -> bool:
    """Whether it is a large, frontal, photographed face that the detector is sure of."""
    left, right, nose = face.landmarks[:3]
    distance = eye_distance(face.landmarks)
    nose_offset = abs((nose - (left + right) / 2) @ (right - left)) / distance**2
    return (
        face.place.confidence >= UPRIGHT
        and distance >= _CLEAR_EYE_DISTANCE
        and nose_offset < _CLEAR_NOSE_OFFSET
        and not sketchiness(face.crop(SQUARE_CROP))
    )


def _placed(face: Face, found: Detection) -> Face:
    points, turn = found.landmarks, detection.turn_of(found.landmarks)
    place = replace(face.place, points=points, confidence=found.confidence, turn=turn)
    return replace(face, place=place)


def _reduction_for(landmarks: Floats) -> int:
    return largest_reduction(eye_distance(landmarks) / _AMPLE_EYE_DISTANCE)


def _read_around(
    source: ImageSource, size: tuple[int, int], landmarks: Floats, n_others: int = 0
) -> Face:
    """Decode the image no larger than the face needs."""
    pixels = read_image(source, _reduction_for(landmarks))
    reduction = round(size[0] / pixels.shape[1])
    points = move_points(landmarks, invert(scaling(reduction, reduction)))
    return Face(pixels, Place(points, reduction, n_others=n_others), source)
