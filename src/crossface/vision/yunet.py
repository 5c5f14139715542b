"""One pass of the YuNet face detector."""

from functools import cache
from typing import Any

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.runtime.sessions import open_session
from crossface.runtime.weights import WEIGHTS
from crossface.vision.detection import Detection

STRIDES = (8, 16, 32)
_LEAST_SCORE = 0.25
_OUTPUTS = [f"{head}_{stride}" for head in ("cls", "obj", "kps") for stride in STRIDES]


@cache
def _session() -> Any:
    weights = WEIGHTS["yunet"]
    return open_session(weights.fetch(), weights.sha256, free_axes=(0, 2, 3))


@cache
def _cells(height: int, width: int, n_images: int) -> Floats:
    """The x, y, stride and image of each cell, in the order of the three output grids."""
    cells = [
        (x, y, stride, image)
        for stride in STRIDES
        for image in range(n_images)
        for y in range(0, height, stride)
        for x in range(0, width, stride)
    ]
    return np.array(cells, np.float32)


def detect(*images: Pixels) -> list[list[Detection]]:
    """The faces in each RGB image, most confident first. They share a size, in multiples of 32."""
    height, width = images[0].shape[:2]
    blob = np.empty((len(images), 3, height, width), np.float32)
    for planes, image in zip(blob, images, strict=True):
        planes[::-1] = image.transpose(2, 0, 1)
    outputs = _session().run(_OUTPUTS, {"input": blob})
    is_face, is_object, offsets = (np.concatenate(outputs[i : i + 3], axis=1)[0] for i in (0, 3, 6))
    scores = np.sqrt(is_face * is_object).ravel()
    (kept,) = (scores > _LEAST_SCORE).nonzero()
    cells = _cells(height, width, len(images))[kept, None]
    landmarks = (offsets[kept].reshape(-1, 5, 2) * cells[..., 2:3] + cells[..., :2]).astype(float)
    scores, owners = scores[kept].astype(float), cells[:, 0, 3]
    return [_merge(landmarks[owners == i], scores[owners == i]) for i in range(len(images))]


def _merge(landmarks: Floats, scores: Floats) -> list[Detection]:
    """Average the cells that see the same face, which is more precise than keeping the best."""
    points = landmarks.view(complex)[..., 0]
    centres = points.sum(axis=1) / 5
    faces = []
    while scores.size and scores[best := scores.argmax()] > 0:
        radius = abs(points[best] - centres[best]).sum() / 5
        is_near = abs(centres - centres[best]) <= radius
        weights = (is_near * scores) ** 4
        mean = (weights @ landmarks.reshape(-1, 10)).reshape(5, 2) / weights.sum()
        faces.append(Detection(mean, float(scores[best])))
        scores = ~is_near * scores
    return faces
