"""Find the subject's face with YuNet, whatever its size and lighting, and place it precisely."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError
from crossface.vision import yunet
from crossface.vision.alignment import (
    MEAN_FACE,
    MIRRORED,
    chain,
    eye_distance,
    fit_similarity,
    invert,
    mirroring,
    move_points,
    scaling,
    warp,
)
from crossface.vision.cleaning import denoise, expose
from crossface.vision.crowd import NO_FACE, Detection, pick_subject

_SURE = 0.8
_LEAST = 0.5
_SETTLED_TILT = 0.06
_LEGIBLE_EYE_DISTANCE = 10
# The distance between the eyes, and the window's side, of each closer look.
_LOOKS = ((24, 96), (32, 96), (44, 128))


def find_face(image: Pixels) -> Floats:
    """Rough landmarks of the subject. An ordinary portrait takes one detector pass."""
    best: tuple[float, list[Detection]] = 0.0, []
    for side, fill, negative in _attempts(max(image.shape[:2])):
        zoom = side * fill / max(image.shape[:2])
        extent = np.array(image.shape[1::-1]) * zoom
        size = np.ceil(extent / fill / 32 - 1e-6).astype(int) * 32
        to_frame = scaling(zoom, zoom)
        to_frame[:, 2] += (size - extent) / 2
        frame = denoise(expose(warp(image, to_frame, (size[0], size[1]))))
        faces = [
            face for face in yunet.detect(~frame if negative else frame) if face.score > _LEAST
        ]
        if not faces:
            continue
        subject = pick_subject(faces, size, strict=False)
        # A face of a few pixels is worth a look at a larger size, if the image has one.
        legible = eye_distance(subject.landmarks) >= _LEGIBLE_EYE_DISTANCE or zoom >= 1
        merit = subject.score if legible else min(subject.score, _SURE - 0.01)
        if merit > best[0]:
            back = invert(to_frame)
            best = merit, [replace(f, landmarks=move_points(f.landmarks, back)) for f in faces]
        if merit >= _SURE:
            break
    if not best[1]:
        raise ImageError(NO_FACE)
    return pick_subject(best[1], np.array(image.shape[1::-1])).landmarks


def _attempts(longest: int) -> Iterator[tuple[int, float, bool]]:
    """Each try's frame side, the share of it that the image fills, and whether to negate it."""
    yield (320 if longest > 1000 else 160), 1, False
    yield 96, 1, False
    yield 96, 0.6, False
    for side in (320, 640, 1280):
        if longest > side / 4 and not (side == 320 and longest > 1000):
            yield side, 1, False
    yield 160, 1, True
    yield 96, 0.6, True


def refine(image: Pixels, landmarks: Floats) -> Floats:
    """Average the landmarks seen in upright views of the face, at three sizes and mirrored."""
    seen, negative = _look(image, landmarks, *_LOOKS[0], negative=False), False
    if _confidence(seen) < _SURE + 0.05:
        negated = _look(image, landmarks, *_LOOKS[0], negative=True)
        if _confidence(negated) > _confidence(seen) + 0.02:
            seen, negative = negated, True
    # The detector sees only part of a head's tilt, so a tilted one is righted in several steps.
    for _ in range(4):
        turn = fit_similarity(landmarks, _average(seen, landmarks))
        if abs(turn[1, 0] / turn[0, 0]) < _SETTLED_TILT:
            break
        landmarks = _average(seen, landmarks)
        seen = _look(image, landmarks, *_LOOKS[0], negative=negative)
    for look in _LOOKS[1:]:
        seen = seen + _look(image, _average(seen, landmarks), *look, negative=negative)
    if not any(face.score > _LEAST for face in seen):
        raise ImageError(NO_FACE)
    return _average(seen, landmarks)


def _look(
    image: Pixels, landmarks: Floats, eyes: int, side: int, negative: bool
) -> list[Detection]:
    target = (MEAN_FACE - (56, 62)) * eyes / eye_distance(MEAN_FACE) + side / 2
    to_window = fit_similarity(landmarks, target)
    window = denoise(expose(warp(image, to_window, (side, side))))
    window = ~window if negative else window
    seen = []
    for pixels, transform, order in (
        (window, to_window, slice(None)),
        (window[:, ::-1], chain(to_window, mirroring(side)), MIRRORED),
    ):
        for face in yunet.detect(pixels):
            if np.hypot(*(face.landmarks - target).mean(axis=0)) < 0.7 * eyes:
                points = move_points(face.landmarks[order], invert(transform))
                seen.append(Detection(points, face.score))
                break
    return seen


def _confidence(mirror_pair: list[Detection]) -> float:
    return sum(face.score for face in mirror_pair) / 2


def _average(seen: list[Detection], fallback: Floats) -> Floats:
    if not seen:
        return fallback
    weights = np.array([face.score for face in seen]) ** 8
    return np.tensordot(weights / weights.sum(), [face.landmarks for face in seen], axes=1)
