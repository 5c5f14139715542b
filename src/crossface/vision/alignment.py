"""Landmarks to an aligned crop."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels

# Eyes, nose tip and mouth corners in SFace's 112 × 112 crop; the image's left comes first.
MEAN_FACE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)


@dataclass(frozen=True, eq=False)
class Crop:
    """Where a face goes in an aligned image.

    Attributes:
        size: Width and height in pixels.
        points: Where the anchors go, as (x, y) rows.
        anchors: Weights (n_points × 5) that make the anchors from the five landmarks. None
            means the first landmarks as they are: two points align on the eyes alone.
        filter: Applied to the aligned RGB pixels.
    """

    size: tuple[int, int]
    points: Floats
    anchors: Floats | None = None
    filter: Callable[[Pixels], Pixels] | None = None

    def transform(self, landmarks: Floats) -> Floats:
        """The 2 × 3 matrix that takes an image with these five landmarks to the crop."""
        anchors = np.eye(5)[: len(self.points)] if self.anchors is None else self.anchors
        return fit_similarity(anchors @ landmarks, self.points)


def fit_similarity(source: Floats, target: Floats) -> Floats:
    """The least-squares rotation, scale and shift from `source` points to `target`, as 2 × 3."""
    start, end = source @ (1, 1j), target @ (1, 1j)
    centred = start - start.mean()
    turn = np.vdot(centred, end) / np.vdot(centred, centred)
    shift = end.mean() - turn * start.mean()
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def move_points(points: Floats, transform: Floats) -> Floats:
    """Apply a 2 × 3 matrix to (x, y) rows."""
    return points @ transform[:, :2].T + transform[:, 2]


def align(image: Pixels, landmarks: Floats, crop: Crop) -> Pixels:
    """The crop of an RGB image with these five landmarks."""
    pixels = cv2.warpAffine(image, crop.transform(landmarks), crop.size).astype(np.uint8)
    return crop.filter(pixels) if crop.filter else pixels
