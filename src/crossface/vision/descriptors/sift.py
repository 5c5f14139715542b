"""Upright SIFT descriptors (Lowe, IJCV 2004), on a grid or at given points."""

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.descriptors.gradients import grid_blocks, normalise, orientation_planes, pool
from crossface.vision.descriptors.intensity import three_sizes, to_gray

_BLUR = 1.5
_LANDMARK_PATCHES = (16, 32, 48)
_CELL_OFFSETS = np.arange(4) - 1.5
# Lowe's Gaussian window, taken at each cell's centre so that patches can share their cells.
_WINDOW = np.exp(-(_CELL_OFFSETS[:, None] ** 2 + _CELL_OFFSETS**2) / 8).repeat(8).astype(np.float32)


def sift_planes(gray: Pixels) -> Floats:
    """SIFT's eight orientation planes of a grey image, as (8, height, width)."""
    return orientation_planes(gray, blur=_BLUR)


def sift_grid(planes: Floats, patch: int = 32, step: int = 8) -> Floats:
    """A unit-length row of 128 for each patch, in reading order. `patch` is a multiple of 4."""
    histograms = grid_blocks(planes, patch // 4, 4, step).reshape(-1, 128)
    return normalise(histograms * _WINDOW)


def sift_at(planes: Floats, points: Floats, patch: int = 32) -> Floats:
    """A unit-length row of 128 for the patch round each (x, y) point."""
    cell = patch / 4
    offsets = _CELL_OFFSETS * cell
    histograms = [pool(planes, tuple(y + offsets), tuple(x + offsets), cell) for x, y in points]
    return normalise(np.reshape(histograms, (-1, 128)) * _WINDOW)


def dsift(pixels: Pixels, patch: int = 32, step: int = 8) -> Floats:
    """SIFT on a grid over an aligned face, at each of its three sizes that holds a patch."""
    sizes = [gray for gray in three_sizes(pixels) if min(gray.shape) >= patch]
    return np.concatenate([sift_grid(sift_planes(gray), patch, step) for gray in sizes], axis=None)


def dsift_landmarks(pixels: Pixels, points: Floats) -> Floats:
    """SIFT of a small, a middling and a large patch round each point of an aligned face."""
    planes = sift_planes(to_gray(pixels))
    return np.concatenate([sift_at(planes, points, size) for size in _LANDMARK_PATCHES], axis=None)
