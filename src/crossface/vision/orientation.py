"""Which way up an image is, judged by the detector's confidence at each quarter turn."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.alignment import MEAN_FACE, eye_distance, fit_similarity
from crossface.vision.detection import SURE, UPRIGHT, Detection, Detector
from crossface.vision.subject import pick_subject

# How much more confident the detector must be of a turned image than of the image as it is.
MARGIN = 0.01
# An upside-down face still looks much like a face, but a sideways one seldom reaches this.
_NOT_SIDEWAYS = 0.88
# A noisy face is seldom sure. Only a large one may be less so: turned gravel shows small ones.
_LEAST_FOR_A_PORTRAIT, _PORTRAIT_SHARE = 0.65, 0.1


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
    # What is seen the wrong way up is seen no later the right way up, so the search can be short.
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
    """What each search finds. They advance together, and all stop once one finds its way up."""
    found: dict[int, list[Detection]] = {}
    for attempt in zip_longest(*searches):
        found |= {i: faces for i, faces in enumerate(attempt) if faces}
        if any(pick_subject(faces, image).confidence >= UPRIGHT for faces in found.values()):
            break
    return list(found.values())
