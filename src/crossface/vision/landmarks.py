"""Check, complete and refine the landmarks that a user gives, and find pupils for display."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError
from crossface.vision.alignment import (
    MEAN_FACE,
    MIRRORED,
    eye_distance,
    fit_similarity,
    invert,
    move_points,
    warp,
)
from crossface.vision.detection import LEAST, MARGIN, SURE, UPRIGHT, Detection, Detector, turn_of

SWAPPED = "the eyes are swapped; the left eye is the one on the image's left"

# How far the detector may move given eyes, in eye distances, when it is unsure and when it is sure.
_SHORT_REACH, _LONG_REACH = 0.25, 0.5
# Eyes 40 px apart, each in the middle of its half of a strip.
_STRIP_EYES = np.array([(20.0, 20), (60, 20)])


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
