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


@cache
def _session() -> Any:
    weights = WEIGHTS["yunet"]
    return open_session(weights.fetch(), weights.sha256, free_axes=(0, 2, 3))


@cache
def _cells(height: int, width: int) -> Floats:
    """The x, y and stride of each cell of the three output grids."""
    return np.array(
        [(x, y, s) for s in STRIDES for y in range(0, height, s) for x in range(0, width, s)],
        dtype=np.float32,
    )


def detect(image: Pixels) -> list[Detection]:
    """The faces in an RGB image whose sides are multiples of 32, most confident first."""
    blob = image.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
    names = [f"{head}_{stride}" for head in ("cls", "obj", "kps") for stride in STRIDES]
    outputs = _session().run(names, {"input": blob})
    is_face, is_object, offsets = (np.concatenate(outputs[i : i + 3], axis=1)[0] for i in (0, 3, 6))
    scores = np.sqrt(is_face * is_object).ravel()
    kept = np.flatnonzero(scores > _LEAST_SCORE)
    cells = _cells(*image.shape[:2])[kept, None]
    landmarks = offsets[kept].reshape(-1, 5, 2) * cells[..., 2:] + cells[..., :2]
    return _merge(landmarks.astype(np.float64), scores[kept].astype(np.float64))


def _merge(landmarks: Floats, scores: Floats) -> list[Detection]:
    """Average the cells that see the same face, which is more precise than keeping the best."""
    centres = landmarks.mean(axis=1) @ (1, 1j)
    faces = []
    while scores.size and scores.max() > 0:
        best = scores.argmax()
        radius = np.abs(landmarks[best] @ (1, 1j) - centres[best]).mean()
        weights = np.where(np.abs(centres - centres[best]) <= radius, scores, 0) ** 4
        mean = (weights @ landmarks.reshape(-1, 10)).reshape(5, 2) / weights.sum()
        faces.append(Detection(mean, float(scores[best])))
        scores = np.where(weights > 0, 0, scores)
    return faces
