"""Tell the subject from bystanders."""

from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import ImageError
from crossface.vision.alignment import eye_distance

NO_FACE = "no face found; use a clearer image, give its landmarks, or train with --detector none"


@dataclass(frozen=True)
class Detection:
    """A possible face: five landmarks, and a confidence between 0 and 1."""

    landmarks: Floats
    score: float


def pick_subject(faces: list[Detection], size: Indices, strict: bool = True) -> Detection:
    """The face that stands out, by being large and near the middle of an image of this size.

    Raises:
        ImageError: If `strict`, and another face is about as large and about as central.
    """
    if len(faces) == 1:
        return faces[0]
    scores = np.array([face.score for face in faces])
    widths = np.array([eye_distance(face.landmarks) for face in faces])
    offsets = np.array([np.hypot(*(face.landmarks.mean(axis=0) / size - 0.5)) for face in faces])
    best = int(np.argmax(scores**3 * widths / (offsets + 0.15)))
    rivals = (
        (scores > scores[best] - 0.1)
        & (widths > 0.75 * widths[best])
        & (offsets < 1.8 * offsets[best] + 0.05)
    )
    if strict and rivals.sum() > 1:
        raise ImageError(
            f"{rivals.sum()} faces of like size; crop to the one you mean, or give its landmarks"
        )
    return faces[best]
