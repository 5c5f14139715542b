"""Choose the subject among the faces of an image."""

import numpy as np

from crossface.arrays import Pixels
from crossface.errors import ImageError, Message
from crossface.vision.alignment import eye_distance
from crossface.vision.detection import SURE, Detection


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
    """How many of the faces are surely someone else's."""
    return sum(face.confidence >= SURE and not face.overlaps(subject) for face in faces)
