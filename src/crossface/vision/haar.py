"""Find frontal faces with the Haar cascades that come with OpenCV, so with no download."""

import threading
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import MissingDependencyError
from crossface.vision import alignment
from crossface.vision.alignment import MEAN_FACE
from crossface.vision.detection import Detection
from crossface.vision.enhancement import expose, exposures

# Where the landmarks lie on average in the face cascade's box, as shares of its side.
_IN_BOX = alignment.fit_similarity(MEAN_FACE[:2], np.array([(0.305, 0.385), (0.695, 0.385)]))
_BOX_LANDMARKS = alignment.move_points(MEAN_FACE, _IN_BOX)
_LARGEST_SCAN = 1280
# A close-up is searched in finer steps than a whole image, and twice.
_CLOSE_UP_BOXES_PER_VOTE = 5
_WINDOW = 160
_WINDOW_FACE = (MEAN_FACE - (56, 62)) * 40 / alignment.eye_distance(MEAN_FACE) + _WINDOW / 2

# A cascade keeps its working memory inside itself, so each thread needs its own.
_cascades = threading.local()


def _boxes(cascade: str, image: Pixels, sides: tuple[int, int], step: float, votes: int) -> Floats:
    """The (x, y, side, votes) rows that a cascade accepts. With no votes, none are merged."""
    if cascade not in vars(_cascades):
        path = Path(cv2.__file__).parent / "data" / f"haarcascade_{cascade}.xml"
        if not (path.exists() and hasattr(cv2, "CascadeClassifier")):
            raise MissingDependencyError(
                "--detector haar needs OpenCV's cascades, and another OpenCV package has replaced "
                "them; run: pip install --force-reinstall --no-deps opencv-contrib-python-headless"
            )
        vars(_cascades)[cascade] = cv2.CascadeClassifier(str(path))
    found, counts = vars(_cascades)[cascade].detectMultiScale2(
        image[..., 1], step, votes, minSize=(sides[0],) * 2, maxSize=(sides[1],) * 2
    )
    return np.column_stack([np.reshape(found, (-1, 4))[:, :3], np.ravel(counts)]).astype(float)


def search(image: Pixels) -> Iterator[list[Detection]]:
    """The faces of the best attempt so far, with rough landmarks from the box around each."""
    longest = max(image.shape[:2])
    best: list[Detection] = []
    for side, votes in ((128, 3), (400, 4), (128, 1), (1000, 5)):
        if side > max(400, 2 * longest):
            return
        faces = _detect_whole(image, side, votes)
        best = faces or best
        yield best
        # Near the smallest size that the first attempt sees, it may have missed an equal face.
        largest = (
            max((alignment.eye_distance(face.landmarks) for face in faces), default=0)
            * side
            / longest
        )
        if best and (side > 128 or largest > 43.5 * alignment.eye_distance(_BOX_LANDMARKS)):
            return


def scan(image: Pixels) -> list[Detection]:
    """The possible faces at twice the image's size."""
    return glance(image, 1)


def glance(image: Pixels, zoom: float) -> list[Detection]:
    """The possible faces at twice the zoom, up to 2, because the cascade needs a large face."""
    side = round(2 * min(zoom, 1) * max(image.shape[:2]))
    return _detect_whole(image, min(max(side, 128), _LARGEST_SCAN), 4)


def _detect_whole(image: Pixels, side: int, votes: int) -> list[Detection]:
    zoom = side / max(image.shape[:2])
    # The margin lets a box reach past the edge of a tight crop.
    to_frame = alignment.scaling(zoom, zoom) + np.array([(0, 0, 16), (0, 0, 16)])
    size = (np.array(image.shape[1::-1]) * zoom).astype(int) + 32
    for frame in exposures(alignment.warp(image, to_frame, (size[0], size[1]))):
        boxes = _boxes("frontalface_alt2", frame, (32, side + 32), 1.1, votes)
        if len(boxes):
            break
    faces = [Detection(_BOX_LANDMARKS * box[2] + box[:2], _confidence(box[3])) for box in boxes]
    return [face.moved(alignment.invert(to_frame)) for face in faces]


def _confidence(votes: float) -> float:
    """The number of boxes that agree, on the scale that all detectors share."""
    return float(votes / (votes + 2))


def check(image: Pixels, landmarks: Floats) -> Detection:
    """The mean of the boxes that the face cascade accepts in a close-up and its mirror image."""
    window, back = _close_up(image, landmarks)
    return _mean_box(window).moved(back)


def refine(image: Pixels, landmarks: Floats) -> Detection:
    """Average the many boxes that the face and eye cascades accept, mirrored ones included."""
    window, back = _close_up(image, landmarks)
    face = _mean_box(window)
    top = int(face.landmarks[0, 1]) - 22
    eyes = _mirrored_boxes("eye", window[max(top, 0) : top + 44], (20, 36), 1.06)
    centres = eyes[:, :2] + eyes[:, 2:3] / 2 + (0, max(top, 0))
    for eye in face.landmarks[:2]:
        near = centres[np.hypot(*(centres - eye).T) < 7]
        # The position implied by the face box gets three votes, and is kept if no eye is found.
        eye[:] = (near.sum(axis=0) + 3 * eye) / (len(near) + 3)
    return face.moved(back)


def _close_up(image: Pixels, landmarks: Floats) -> tuple[Pixels, Floats]:
    """An upright window on the face, and the matrix that leads back to the image."""
    to_window = alignment.fit_similarity(landmarks, _WINDOW_FACE)
    return expose(alignment.warp(image, to_window, (_WINDOW, _WINDOW))), alignment.invert(to_window)


def _mean_box(window: Pixels) -> Detection:
    boxes = _mirrored_boxes("frontalface_alt2", window, (80, 130), 1.04)
    if not len(boxes):
        return Detection(_WINDOW_FACE.copy(), 0)
    points = _BOX_LANDMARKS * boxes[:, 2].mean() + boxes[:, :2].mean(axis=0)
    return Detection(points, _confidence(len(boxes) / _CLOSE_UP_BOXES_PER_VOTE))


def _mirrored_boxes(cascade: str, image: Pixels, sides: tuple[int, int], step: float) -> Floats:
    mirrored = _boxes(cascade, image[:, ::-1], sides, step, 0)
    mirrored[:, 0] = image.shape[1] - mirrored[:, 0] - mirrored[:, 2]
    return np.vstack([_boxes(cascade, image, sides, step, 0), mirrored])
