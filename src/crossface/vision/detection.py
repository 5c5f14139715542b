"""What a detector offers, which face is the subject, and where its landmarks and pupils are."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError, Message
from crossface.vision.alignment import (
    MEAN_FACE,
    MIRRORED,
    eye_distance,
    fit_similarity,
    invert,
    move_points,
    warp,
)

# Every detector scales its confidence so that these levels mean the same.
LEAST = 0.5  # Below this there is no face.
SURE = 0.8  # There is a face, though it may be upside down.
UPRIGHT = 0.915  # There is a face, and it is the right way up.
# How much more confident the detector must be of a turned image than of the image as it is.
MARGIN = 0.01
# An upside-down face still looks much like a face, but a sideways one seldom reaches this.
_NOT_SIDEWAYS = 0.88
# A noisy face seldom reaches SURE, so a large one needs less. Small ones may be mere texture.
_LEAST_FOR_A_PORTRAIT, _PORTRAIT_SHARE = 0.65, 0.1
SWAPPED = "the eyes are swapped; the left eye is the one on the image's left"

# How far the detector may move given eyes, in eye distances, when it is unsure and when it is sure.
_SHORT_REACH, _LONG_REACH = 0.25, 0.5
# Eyes 40 px apart, each in the middle of its half of a strip.
_STRIP_EYES = np.array([(20.0, 20), (60, 20)])


@dataclass(frozen=True, eq=False)
class Detection:
    """A possible face: five landmarks, and a confidence between 0 and 1."""

    landmarks: Floats
    confidence: float

    def moved(self, transform: Floats) -> "Detection":
        """The same face, after its image is moved by a 2 × 3 matrix."""
        return Detection(move_points(self.landmarks, transform), self.confidence)

    def overlaps(self, other: "Detection") -> bool:
        """Whether the two are too close together to be different faces."""
        apart = abs((self.landmarks - other.landmarks).mean(axis=0) @ (1, 1j))
        return bool(apart < 0.8 * max(eye_distance(self.landmarks), eye_distance(other.landmarks)))


class Detector(Protocol):
    """Finds faces that are roughly upright. Choosing among them is left to the caller."""

    def search(self, image: Pixels) -> Iterator[list[Detection]]:
        """The faces of the best attempt so far, after each attempt, until one is good enough."""

    def scan(self, image: Pixels) -> list[Detection]:
        """The possible faces of every size. A face may be listed once for each size tried."""

    def glance(self, image: Pixels, zoom: float) -> list[Detection]:
        """The possible faces in one pass, which suits eyes from 8 to 60 px apart once zoomed."""

    def check(self, image: Pixels, landmarks: Floats) -> Detection:
        """The face at these rough landmarks, from one quick close-up. They set which way is up."""

    def refine(self, image: Pixels, landmarks: Floats) -> Detection | None:
        """The face at these rough landmarks, placed precisely, or None if there is none."""


def pick_subject(faces: list[Detection], image: Pixels, strict: bool = False) -> Detection:
    """The face that stands out, by being large and near the middle of the image.

    Raises:
        ImageError: If `strict`, and another face is about as large and about as central.
    """
    if len(faces) == 1:
        return faces[0]
    size = image.shape[1::-1]
    confidences = np.array([face.confidence for face in faces])
    widths = np.array([eye_distance(face.landmarks) for face in faces])
    offsets = np.array([np.hypot(*(face.landmarks.mean(axis=0) / size - 0.5)) for face in faces])
    best = int(np.argmax(confidences**3 * widths / (offsets + 0.15)))
    rivals = (
        (confidences > confidences[best] - 0.1)
        & (widths > 0.75 * widths[best])
        & (offsets < 1.8 * offsets[best] + 0.05)
    )
    if strict and rivals.sum() > 1:
        cause = f"{rivals.sum()} faces of like size"
        cure = "crop to the one you mean, or give its landmarks"
        raise ImageError(Message.of("several-faces", f"{cause}; {cure}"))
    return faces[best]


def count_others(faces: list[Detection], subject: Detection) -> int:
    """The number of confident detections that don't overlap the subject."""
    return sum(face.confidence >= SURE and not face.overlaps(subject) for face in faces)


def turn_of(landmarks: Floats) -> int:
    """The clockwise turn that brings a face nearest to upright: 0, 90, 180 or 270 degrees."""
    cosine, sine = fit_similarity(landmarks, MEAN_FACE[: len(landmarks)])[:, 0]
    return round(math.degrees(math.atan2(sine, cosine)) / 90) % 4 * 90


def turn_image(image: Pixels, turn: int) -> tuple[Pixels, Floats]:
    """An image turned clockwise, and the matrix that leads back from it."""
    right, bottom = np.array(image.shape[1::-1]) - 1
    back = {
        0: ((1, 0, 0), (0, 1, 0)),
        90: ((0, 1, 0), (-1, 0, bottom)),
        180: ((-1, 0, right), (0, -1, bottom)),
        270: ((0, -1, right), (1, 0, 0)),
    }[turn]
    return np.ascontiguousarray(np.rot90(image, -turn // 90)), np.array(back, float)


def find_faces(detector: Detector, image: Pixels) -> list[Detection]:
    """The faces of an image that may be sideways or upside down, in its own coordinates."""
    attempts = list(detector.search(image))
    best, checked = attempts[-1], 0.0
    if best:
        subject = pick_subject(best, image)
        if subject.confidence >= UPRIGHT:
            return best
        checked = detector.check(image, subject.landmarks).confidence
        if checked >= UPRIGHT - MARGIN:
            return best
    turns = (180,) if checked >= _NOT_SIDEWAYS else (90, 180, 270)
    # An upright face is found in no more attempts than a turned one, so these searches stop there.
    searches = [islice(_search_turned(detector, image, turn), len(attempts)) for turn in turns]
    found = [(faces, pick_subject(faces, image).landmarks) for faces in _race(searches, image)]
    rivals = [
        (faces, landmarks)
        for faces, landmarks in found
        if detector.check(image, landmarks).confidence > checked
    ]
    sizes = [eye_distance(landmarks) for _, landmarks in rivals]
    is_portrait = min(sizes, default=0) > _PORTRAIT_SHARE * max(image.shape[:2])
    needed = _LEAST_FOR_A_PORTRAIT if is_portrait else SURE
    if best and rivals and (own := detector.refine(image, subject.landmarks)):
        # Refinement alone sometimes rights a sideways face, but a turned search sees it better.
        needed = max(SURE, own.confidence + (-MARGIN if turn_of(own.landmarks) else MARGIN))
    for faces, landmarks in rivals:
        face = detector.refine(image, landmarks)
        if face and face.confidence >= needed:
            best, needed = faces, face.confidence
    return best


def _search_turned(detector: Detector, image: Pixels, turn: int) -> Iterator[list[Detection]]:
    turned, back = turn_image(image, turn)
    for faces in detector.search(turned):
        yield [face.moved(back) for face in faces]


def _race(searches: Iterable[Iterator[list[Detection]]], image: Pixels) -> list[list[Detection]]:
    """The faces of each search. They advance together, until one finds an upright face."""
    found: dict[int, list[Detection]] = {}
    for attempt in zip_longest(*searches):
        found |= {i: faces for i, faces in enumerate(attempt) if faces}
        if any(pick_subject(faces, image).confidence >= UPRIGHT for faces in found.values()):
            break
    return list(found.values())


def check_landmarks(landmarks: ArrayLike, size: tuple[int, int]) -> Floats:
    """Two landmarks (the eyes), three (and the mouth) or five, in an image of `size`."""
    given = np.asarray(landmarks, dtype=float)
    if given.shape not in ((2, 2), (3, 2), (5, 2)) or not np.isfinite(given).all():
        raise ImageError("landmarks must be 2, 3 or 5 rows of x and y, the eyes first")
    if (given < -0.1 * max(size)).any() or (given > np.add(size, 0.1 * max(size))).any():
        raise ImageError(f"a landmark lies outside the {size[0]} × {size[1]} image")
    if np.hypot(*(given[1] - given[0])) < 2:
        raise ImageError("the eyes are less than 2 pixels apart; give landmarks in pixels")
    return given


def is_swapped(given: Floats) -> bool:
    """Whether the eyes are in reverse order. With no mouth, the face is taken to be upright."""
    across, down = given[1] - given[0], given[-1] - given[0]
    return bool((across[0] if len(given) == 2 else across[0] * down[1] - across[1] * down[0]) <= 0)


def complete_landmarks(given: Floats) -> Floats:
    """Five landmarks from two, three or five, with the mean face's proportions."""
    if len(given) == 5:
        return given
    points = move_points(MEAN_FACE, fit_similarity(MEAN_FACE[:2], given[:2]))
    if len(given) == 3:
        points[2:] += np.outer((0.5, 1, 1), given[2] - points[3:].mean(axis=0))
    return points


def refine_given(detector: Detector, image: Pixels, given: Floats) -> Detection:
    """The detector's landmarks for the face at `given`, or these if it sees no face there.

    Raises:
        ImageError: If it sees none, and only the eyes are given, in right-to-left order.
    """
    # Try the eyes in left-to-right order first. With no mouth to settle it, the face may instead
    # be upside down.
    ordered = given[MIRRORED[: len(given)]] if is_swapped(given) else given
    start = complete_landmarks(ordered)
    rough = detector.check(image, start)
    if len(given) == 2 and rough.confidence < UPRIGHT:
        inverted = complete_landmarks(ordered[::-1])
        rival = detector.check(image, inverted)
        if rival.confidence > max(rough.confidence + MARGIN, LEAST if turn_of(start) else SURE):
            start, rough = inverted, rival
    face = detector.refine(image, rough.landmarks)
    if face and face.confidence > LEAST:
        moved = np.hypot(*(face.landmarks - start)[:2].T).mean() / eye_distance(face.landmarks)
        if moved < (_LONG_REACH if face.confidence >= UPRIGHT else _SHORT_REACH):
            return face
    if len(given) == 2 and turn_of(given) == 180:
        raise ImageError(f"{SWAPPED}. If the face is upside down, give its mouth too")
    return Detection(complete_landmarks(given if len(given) == 2 else ordered), 1)


def find_pupils(image: Pixels, landmarks: Floats) -> Floats:
    """The dark spot at or just above each eye's landmark, as two (x, y) rows."""
    to_strip = fit_similarity(landmarks[:2], _STRIP_EYES)
    gray = cv2.cvtColor(warp(image, to_strip, (80, 40)), cv2.COLOR_RGB2GRAY)
    smooth = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 1.5)
    y, x = np.mgrid[-7:4, -5:6]
    nearness = np.exp(-(x**2 + (y + 1.5) ** 2) / 32)
    pupils = _STRIP_EYES.copy()
    for pupil in pupils:
        patch = smooth[y + int(pupil[1]), x + int(pupil[0])].astype(float)
        weights = ((patch.max() - patch + 1) * nearness) ** 8
        pupil += np.average(x, weights=weights), np.average(y, weights=weights)
    return move_points(pupils, invert(to_strip))
