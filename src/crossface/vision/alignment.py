"""Landmarks to an aligned crop."""

import math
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
MIRRORED = [1, 0, 2, 4, 3]
_EYES_PER_SPREAD = np.sum((MEAN_FACE[0] - MEAN_FACE[1]) ** 2) / MEAN_FACE.var(axis=0).sum()


@dataclass(frozen=True, eq=False)
class Crop:
    """Where a face goes in an aligned image.

    Attributes:
        size: Width and height in pixels.
        points: Where the anchors go, as (x, y) rows.
        anchors: Weights (n_points × 5) that make the anchors from the five landmarks. None
            means the first landmarks as they are: two points align on the eyes alone.
        filter: Applied to the aligned RGB pixels.
        black: Whether what lies outside the image is black.
    """

    size: tuple[int, int]
    points: Floats
    anchors: Floats | None = None
    filter: Callable[[Pixels], Pixels] | None = None
    black: bool = False

    def transform(self, landmarks: Floats) -> Floats:
        """The 2 × 3 matrix that takes an image with these five landmarks to the crop."""
        anchors = np.eye(5)[: len(self.points)] if self.anchors is None else self.anchors
        return fit_similarity(anchors @ landmarks, self.points)


SQUARE_CROP = Crop((112, 112), MEAN_FACE)
"""The framing of most face networks, and of thumbnails."""


def fit_similarity(source: Floats, target: Floats) -> Floats:
    """The least-squares rotation, scale and shift from `source` points to `target`, as 2 × 3."""
    (start, centred), (end, spread) = _centred(source), _centred(target)
    products = sum(a.conjugate() * b for a, b in zip(centred, spread, strict=True))
    turn = products / (sum(abs(a) ** 2 for a in centred) or math.nan)
    shift = end - turn * start
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def _centred(points: Floats) -> tuple[complex, list[complex]]:
    """Some points' mean and their offsets from it. For five, NumPy is slower than plain Python."""
    numbers = [complex(x, y) for x, y in points.tolist()]
    mean = sum(numbers) / len(numbers)
    return mean, [each - mean for each in numbers]


def move_points(points: Floats, transform: Floats) -> Floats:
    """Apply a 2 × 3 matrix to (x, y) rows."""
    return points @ transform[:, :2].T + transform[:, 2]


def invert(transform: Floats) -> Floats:
    """The inverse of a 2 × 3 matrix."""
    return np.asarray(cv2.invertAffineTransform(transform), np.float64)


def scaling(factor_x: float, factor_y: float) -> Floats:
    """The matrix by which resizing an image moves its pixels' centres."""
    return np.array([[factor_x, 0, (factor_x - 1) / 2], [0, factor_y, (factor_y - 1) / 2]])


def mirroring(width: int) -> Floats:
    """The matrix that mirrors an image of this width."""
    return np.array([[-1.0, 0, width - 1], [0, 1, 0]])


def eye_distance(landmarks: Floats) -> float:
    """The face's size as the distance between the eyes that it would have if it were frontal."""
    offsets = _centred(landmarks)[1]
    return math.sqrt(sum(abs(each) ** 2 for each in offsets) / len(offsets) * _EYES_PER_SPREAD)


def jitter(points: Floats, amount: float, random: "np.random.Generator") -> Floats:
    """Landmarks turned, scaled and shifted about as much as a detector errs on a tiny face."""
    scale, turn, x, y = amount * random.normal(0, (0.04, 0.035, 0.045, 0.045))
    middle: Floats = points.mean(axis=0)
    moved: Floats = (points - middle) @ np.array([[1 + scale, turn], [-turn, 1 + scale]])
    moved += middle + eye_distance(points) * np.array([x, y])
    return moved


def chain(first: Floats, second: Floats) -> Floats:
    """The 2 × 3 matrix that applies `first` and then `second`."""
    both: Floats = second[:, :2] @ first
    both[:, 2] += second[:, 2]
    return both


def warp(image: Pixels, transform: Floats, size: tuple[int, int], black: bool = False) -> Pixels:
    """Move an image by a 2 × 3 matrix, without aliasing.

    Args:
        black: Whether what lies outside is black, as in the networks' training. Otherwise edge
            pixels fill it, which adds no edge but looks to a network like more face.
    """
    zoom = np.hypot(*transform[0, :2])
    if zoom < 0.5:
        image, transform = _shrink_region(image, transform, size, int(1 / zoom))
    quality = cv2.INTER_CUBIC if zoom > 1.2 else cv2.INTER_LINEAR
    border = cv2.BORDER_CONSTANT if black else cv2.BORDER_REPLICATE
    moved = cv2.warpAffine(image, transform, size, flags=quality, borderMode=border)
    return np.asarray(moved, dtype=np.uint8)


def _shrink_region(
    image: Pixels, transform: Floats, size: tuple[int, int], step: int
) -> tuple[Pixels, Floats]:
    """Average blocks of `step` × `step` pixels, in just the region that the warp will read."""
    corners = move_points(np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * size, invert(transform))
    extent = np.array(image.shape[1::-1])
    if extent.min() < 2 * step:
        return image, transform
    left, top = start = np.clip(corners.min(axis=0) - step, 0, extent - step).astype(int)
    end = np.clip(corners.max(axis=0) + 2 * step, start + step, extent)
    width, height = ((end - start) // step).astype(int)
    region = image[top : top + height * step, left : left + width * step]
    small = cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA)
    back = scaling(step, step) + np.array([(0, 0, left), (0, 0, top)])
    return np.asarray(small, dtype=np.uint8), chain(back, transform)


def align(image: Pixels, landmarks: Floats, crop: Crop) -> Pixels:
    """The crop of an RGB image with these five landmarks."""
    pixels = warp(image, crop.transform(landmarks), crop.size, crop.black)
    return crop.filter(pixels) if crop.filter else pixels
