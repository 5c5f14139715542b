"""Find a frontal face with the Haar cascades that come with OpenCV, so with no download."""

import threading
from pathlib import Path

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError
from crossface.vision.alignment import (
    MEAN_FACE,
    eye_distance,
    fit_similarity,
    invert,
    move_points,
    scaling,
    warp,
)
from crossface.vision.cleaning import expose
from crossface.vision.crowd import NO_FACE, Detection, pick_subject

# Where the landmarks lie on average in the face cascade's box, as shares of its side.
_IN_BOX = fit_similarity(MEAN_FACE[:2], np.array([(0.305, 0.385), (0.695, 0.385)]))
_BOX_LANDMARKS = move_points(MEAN_FACE, _IN_BOX)
_WINDOW = 160
_WINDOW_FACE = (MEAN_FACE - (56, 62)) * 40 / eye_distance(MEAN_FACE) + _WINDOW / 2

# A cascade keeps its working memory inside itself, so each thread needs its own.
_cascades = threading.local()


def _boxes(cascade: str, image: Pixels, sides: tuple[int, int], step: float, votes: int) -> Floats:
    """The (x, y, side) rows that a cascade accepts. With no votes, overlapping ones stay apart."""
    if cascade not in vars(_cascades):
        path = Path(cv2.__file__).parent / "data" / f"haarcascade_{cascade}.xml"
        vars(_cascades)[cascade] = cv2.CascadeClassifier(str(path))
    found = vars(_cascades)[cascade].detectMultiScale(
        image[..., 1], step, votes, minSize=(sides[0],) * 2, maxSize=(sides[1],) * 2
    )
    return np.reshape(found, (-1, 4))[:, :3].astype(float)


def find_face(image: Pixels) -> Floats:
    """Rough landmarks of the subject, from the box around the face."""
    longest = max(image.shape[:2])
    found = None
    for side, votes in ((128, 3), (400, 4), (128, 1), (1000, 5)):
        zoom = side / longest
        if side > 400 and zoom > 2:
            break
        # The margin lets a box reach past the edge of a tight crop.
        to_frame = scaling(zoom, zoom) + np.array([(0, 0, 16), (0, 0, 16)])
        size = (np.array(image.shape[1::-1]) * zoom).astype(int) + 32
        frame = expose(warp(image, to_frame, (size[0], size[1])))
        boxes = _boxes("frontalface_alt2", frame, (32, side + 32), 1.1, votes)
        if len(boxes):
            faces = [Detection(_BOX_LANDMARKS * box[2] + box[:2], 1) for box in boxes]
            found = move_points(pick_subject(faces, size).landmarks, invert(to_frame))
        # Near the smallest size that the first try sees, it may have missed an equal face.
        if found is not None and (side > 128 or boxes[:, 2].max() >= 44):
            return found
    raise ImageError(NO_FACE)


def refine(image: Pixels, landmarks: Floats) -> Floats:
    """Average the many boxes that the face and eye cascades accept, mirrored ones included."""
    to_window = fit_similarity(landmarks, _WINDOW_FACE)
    window = expose(warp(image, to_window, (_WINDOW, _WINDOW)))
    boxes = _mirrored_boxes("frontalface_alt2", window, (80, 130), 1.04)
    points = _BOX_LANDMARKS * boxes[:, 2].mean() + boxes[:, :2].mean(0) if len(boxes) else None
    points = _WINDOW_FACE.copy() if points is None else points
    top = int(points[0, 1]) - 22
    eyes = _mirrored_boxes("eye", window[max(top, 0) : top + 44], (20, 36), 1.06)
    centres = eyes[:, :2] + eyes[:, 2:] / 2 + (0, max(top, 0))
    for eye in points[:2]:
        near = centres[np.hypot(*(centres - eye).T) < 7]
        # The box's guess counts as a few votes, and stands where the cascade sees no eye.
        eye[:] = (near.sum(axis=0) + 3 * eye) / (len(near) + 3)
    return move_points(points, invert(to_window))


def _mirrored_boxes(cascade: str, image: Pixels, sides: tuple[int, int], step: float) -> Floats:
    mirrored = _boxes(cascade, image[:, ::-1], sides, step, 0)
    mirrored[:, 0] = image.shape[1] - mirrored[:, 0] - mirrored[:, 2]
    return np.vstack([_boxes(cascade, image, sides, step, 0), mirrored])
