"""Find faces and their landmarks with the YuNet network. This module is a `Detector`."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.runtime.sessions import open_session
from crossface.runtime.weights import WEIGHTS
from crossface.vision import alignment
from crossface.vision.alignment import MEAN_FACE, MIRRORED
from crossface.vision.detection import LEAST, SURE, Detection, pick_subject
from crossface.vision.enhancement import clean, denoise, exposures, tint

_SETTLED_TILT = 0.06
_LEGIBLE_EYE_DISTANCE = 10
# The distance between the eyes, and the window's side, of each close-up.
_CLOSE_UPS = ((24, 96), (32, 96), (44, 128))
# A face is tinted only if its eyes span this much of the image. Tinting makes small false faces.
_PORTRAIT_SHARE = 0.125
_NOT_NEGATIVE = 0.89
_LARGEST_SCAN = 2560
_STRIDES = (8, 16, 32)
_LEAST_SCORE = 0.25
_OUTPUTS = [f"{head}_{stride}" for head in ("cls", "obj", "kps") for stride in _STRIDES]


class _Filter(NamedTuple):
    """A change to the pixels that YuNet sees, and the factor on its confidence in them."""

    apply: Callable[[Pixels], Pixels]
    weight: float = 1


_PLAIN = _Filter(np.asarray)
_NEGATIVE = _Filter(np.invert)
# YuNet misses line drawings unless they are tinted like skin. That raises false scores too.
_TINTED = _Filter(tint, 0.9)


def search(image: Pixels) -> Iterator[list[Detection]]:
    """The faces of the best attempt so far. An ordinary portrait takes one attempt."""
    longest = max(image.shape[:2])
    best: list[Detection] = []
    best_confidence = 0.0
    for side, fill, change in _attempts(longest):
        if change is _TINTED and best:
            return
        zoom = side * fill / longest
        for faces in _detect_whole(image, zoom, fill, change):
            subject = pick_subject(faces, image)
            # A face of a few pixels is worth a try at a larger size, if the image has one.
            legible = (
                alignment.eye_distance(subject.landmarks) * zoom >= _LEGIBLE_EYE_DISTANCE
                or zoom >= 1
            )
            confidence = subject.confidence if legible else min(subject.confidence, SURE - 0.01)
            if confidence > best_confidence:
                best, best_confidence = faces, confidence
            if confidence >= SURE:
                yield best
                return
        yield best


def _attempts(longest: int) -> Iterator[tuple[int, float, _Filter]]:
    """Each attempt's frame side, the share of it that the image fills, and its filter."""
    yield (320 if longest > 1000 else 160), 1, _PLAIN
    yield 96, 1, _PLAIN
    yield 96, 0.6, _PLAIN
    for side in (320, 640, 1280):
        if longest > side / 4 and not (side == 320 and longest > 1000):
            yield side, 1, _PLAIN
    yield 160, 1, _NEGATIVE
    yield 96, 0.6, _NEGATIVE
    yield 96, 1, _TINTED


def scan(image: Pixels) -> list[Detection]:
    """The possible faces at twice the image's size, and at each third of that."""
    longest = max(image.shape[:2])
    side, found = min(max(2.0 * longest, 160), _LARGEST_SCAN), []
    while side > 64:
        found += glance(image, side / longest)
        side /= 3
    return found


def glance(image: Pixels, zoom: float) -> list[Detection]:
    """The possible faces at one size."""
    return [face for faces in _detect_whole(image, zoom, 1, _PLAIN) for face in faces]


def _detect_whole(
    image: Pixels, zoom: float, fill: float, change: _Filter
) -> Iterator[list[Detection]]:
    """Yield any faces in the exposure-corrected image, and then any sure ones in the original."""
    extent = np.array(image.shape[1::-1]) * zoom
    size = np.ceil(extent / fill / 32 - 1e-6).astype(int) * 32
    to_frame = alignment.scaling(zoom, zoom)
    to_frame[:, 2] += (size - extent) / 2
    frames = exposures(alignment.warp(image, to_frame, (size[0], size[1])))
    for frame, least in zip(frames, (LEAST, SURE), strict=False):
        (faces,) = _detect(change, denoise(frame))
        if faces := [
            face.moved(alignment.invert(to_frame)) for face in faces if face.confidence > least
        ]:
            yield faces


def check(image: Pixels, landmarks: Floats) -> Detection:
    """The face in one small close-up and its mirror image."""
    seen, _ = _first_close_up(image, landmarks)
    return Detection(_average(seen, landmarks), _confidence(seen))


def refine(image: Pixels, landmarks: Floats) -> Detection | None:
    """Average the landmarks seen in upright close-ups, at three sizes and mirrored."""
    seen, change = _first_close_up(image, landmarks)
    # The detector sees only part of a head's tilt, so a tilted one is righted in several steps.
    for _ in range(4):
        turn = alignment.fit_similarity(landmarks, _average(seen, landmarks))
        if abs(turn[1, 0] / turn[0, 0]) < _SETTLED_TILT:
            break
        landmarks = _average(seen, landmarks)
        seen = _close_up(image, landmarks, *_CLOSE_UPS[0], change)
    for sizes in _CLOSE_UPS[1:]:
        seen = seen + _close_up(image, _average(seen, landmarks), *sizes, change)
    if not any(face.confidence > LEAST for face in seen):
        return None
    return Detection(_average(seen, landmarks), _confidence(seen, len(_CLOSE_UPS)))


def _first_close_up(image: Pixels, landmarks: Floats) -> tuple[list[Detection], _Filter]:
    """What the smallest close-up shows through the filter that suits the face, and that filter."""
    seen, best = _close_up(image, landmarks, *_CLOSE_UPS[0], _PLAIN), _PLAIN
    is_portrait = alignment.eye_distance(landmarks) > _PORTRAIT_SHARE * max(image.shape[:2])
    for change, enough in ((_NEGATIVE, _NOT_NEGATIVE), (_TINTED, LEAST if is_portrait else 0)):
        if _confidence(seen) < enough:
            changed = _close_up(image, landmarks, *_CLOSE_UPS[0], change)
            if _confidence(changed) > _confidence(seen) + 0.02:
                seen, best = changed, change
    return seen, best


def _close_up(
    image: Pixels, landmarks: Floats, eyes: int, side: int, change: _Filter
) -> list[Detection]:
    """The face in the middle of an upright window, and in that of its mirror image."""
    target = (MEAN_FACE - (56, 62)) * eyes / alignment.eye_distance(MEAN_FACE) + side / 2
    to_window = alignment.fit_similarity(landmarks, target)
    window = clean(alignment.warp(image, to_window, (side, side), black=True))
    upright, mirrored = _detect(change, window, np.asarray(cv2.flip(window, 1), np.uint8))
    seen = []
    for faces, transform, order in (
        (upright, to_window, slice(None)),
        (mirrored, alignment.chain(to_window, alignment.mirroring(side)), MIRRORED),
    ):
        for face in faces:
            if math.hypot(*(face.landmarks - target).sum(axis=0)) / 5 < 0.7 * eyes:
                points = alignment.move_points(face.landmarks[order], alignment.invert(transform))
                seen.append(Detection(points, face.confidence))
                break
    return seen


def _confidence(seen: list[Detection], n_close_ups: int = 1) -> float:
    return sum(face.confidence for face in seen) / (2 * n_close_ups)


def _average(seen: list[Detection], fallback: Floats) -> Floats:
    if not seen:
        return fallback
    weights = np.array([face.confidence**8 for face in seen])
    mean: Floats = weights @ np.array([face.landmarks.ravel() for face in seen]) / weights.sum()
    return mean.reshape(5, 2)


@cache
def _session() -> Any:
    weights = WEIGHTS["yunet"]
    return open_session(weights.fetch(), weights.sha256, free_axes=(0, 2, 3))


@cache
def _cells(height: int, width: int, n_images: int) -> Floats:
    """The x, y, stride and image of each cell, in the order of the three output grids."""
    cells = [
        (x, y, stride, image)
        for stride in _STRIDES
        for image in range(n_images)
        for y in range(0, height, stride)
        for x in range(0, width, stride)
    ]
    return np.array(cells, np.float32)


def _detect(change: _Filter, *images: Pixels) -> list[list[Detection]]:
    """The faces in each RGB image, most confident first. They share a size, in multiples of 32."""
    height, width = images[0].shape[:2]
    blob = np.empty((len(images), 3, height, width), np.float32)
    for planes, image in zip(blob, images, strict=True):
        planes[::-1] = change.apply(image).transpose(2, 0, 1)
    outputs = _session().run(_OUTPUTS, {"input": blob})
    is_face, is_object, offsets = (np.concatenate(outputs[i : i + 3], axis=1)[0] for i in (0, 3, 6))
    scores = np.sqrt(is_face * is_object).ravel()
    (kept,) = (scores > _LEAST_SCORE).nonzero()
    cells = _cells(height, width, len(images))[kept, None]
    landmarks = (offsets[kept].reshape(-1, 5, 2) * cells[..., 2:3] + cells[..., :2]).astype(float)
    scores, owners = scores[kept].astype(float), cells[:, 0, 3]
    owned = (owners == i for i in range(len(images)))
    return [_merge(landmarks[own], scores[own], change.weight) for own in owned]


def _merge(landmarks: Floats, scores: Floats, weight: float) -> list[Detection]:
    """Average the cells that see the same face, which is more precise than keeping the best."""
    points = landmarks.view(complex)[..., 0]
    centres = points.sum(axis=1) / 5
    faces = []
    while scores.size and scores[best := scores.argmax()] > 0:
        radius = abs(points[best] - centres[best]).sum() / 5
        is_near = abs(centres - centres[best]) <= radius
        weights = (is_near * scores) ** 4
        mean = (weights @ landmarks.reshape(-1, 10)).reshape(5, 2) / weights.sum()
        faces.append(Detection(mean, float(scores[best]) * weight))
        scores = ~is_near * scores
    return faces
