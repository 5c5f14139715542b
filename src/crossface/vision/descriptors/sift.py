"""Histograms of gradients: upright SIFT (Lowe, IJCV 2004) and HOG (Dalal and Triggs, CVPR 2005).

Both split an image into orientation planes, pool those into cells, and normalise blocks of cells.
"""

from functools import lru_cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from crossface.arrays import Floats, Pixels
from crossface.vision.descriptors.intensity import three_sizes, to_gray

_BLUR = 1.5
_LANDMARK_PATCHES = (16, 32, 48)
_CELL_OFFSETS = np.arange(4) - 1.5
# Lowe's Gaussian window, taken at each cell's centre so that patches can share their cells.
_WINDOW = np.exp(-(_CELL_OFFSETS[:, None] ** 2 + _CELL_OFFSETS**2) / 8).repeat(8).astype(np.float32)
_CLIP = 0.2


def sift_planes(gray: Pixels) -> Floats:
    """SIFT's eight orientation planes of a grey image, as (8, height, width)."""
    return orientation_planes(gray, blur=_BLUR)


def sift_grid(planes: Floats, patch: int = 32, step: int = 8) -> Floats:
    """A unit-length row of 128 for each patch, in reading order. `patch` is a multiple of 4."""
    histograms = grid_blocks(planes, patch // 4, 4, step).reshape(-1, 128)
    return normalise(histograms * _WINDOW)


def dsift(pixels: Pixels, patch: int = 32, step: int = 8) -> Floats:
    """SIFT on a grid over an aligned face, at each of its three sizes that holds a patch."""
    sizes = [gray for gray in three_sizes(pixels) if min(gray.shape) >= patch]
    return np.concatenate([sift_grid(sift_planes(gray), patch, step) for gray in sizes], axis=None)


def dsift_landmarks(pixels: Pixels, points: Floats) -> Floats:
    """SIFT of a small, a middling and a large patch round each point of an aligned face."""
    planes = sift_planes(to_gray(pixels))
    histograms = []
    for patch in _LANDMARK_PATCHES:
        cell = patch / 4
        offsets = _CELL_OFFSETS * cell
        for x, y in points:
            histograms.append(pool(planes, tuple(y + offsets), tuple(x + offsets), cell))
    return normalise(np.reshape(histograms, (-1, 128)) * _WINDOW).ravel()


def hog(pixels: Pixels) -> Floats:
    """Nine unsigned orientations in 8 px cells, normalised in overlapping blocks of 2 × 2."""
    planes = orientation_planes(to_gray(pixels), n_bins=9, signed=False)
    blocks = np.array(grid_blocks(planes, cell=8, n_cells=2, step=8), order="C")
    return normalise(blocks.reshape(-1, 36)).ravel()


def orientation_planes(
    gray: Pixels | Floats, n_bins: int = 8, *, blur: float = 0.0, signed: bool = True
) -> Floats:
    """Each pixel's gradient magnitude, shared between its two nearest orientations.

    Args:
        gray: A grey image.
        n_bins: Orientations, anticlockwise from the x axis.
        blur: The σ of a Gaussian applied first.
        signed: Whether the bins span the whole circle, or opposite gradients share one.

    Returns:
        float32 of shape (n_bins, height, width).
    """
    image = np.asarray(gray, np.float32)
    smooth = cv2.GaussianBlur(image, (0, 0), blur) if blur else image
    right = cv2.Sobel(smooth, cv2.CV_32F, 1, 0, ksize=1)
    up = cv2.Sobel(smooth, cv2.CV_32F, 0, 1, ksize=1, scale=-1)
    magnitude, angle = (np.ravel(part) for part in cv2.cartToPolar(right, up))
    position = angle * np.float32(n_bins / (2 * np.pi if signed else np.pi))
    lower = np.floor(position)
    upper_share = (position - lower) * magnitude
    # One spare plane takes what wraps round, which saves a second modulo.
    planes = np.zeros((n_bins + 1, *image.shape), np.float32)
    bins = lower.astype(np.intp)
    index = (bins - bins // n_bins * n_bins) * image.size + np.arange(image.size)
    planes.ravel()[index] = magnitude - upper_share
    planes.ravel()[image.size :][index] = upper_share
    planes[0] += planes[n_bins]
    return planes[:n_bins]


def pool(
    planes: Floats, rows: tuple[float, ...], columns: tuple[float, ...], cell: float
) -> Floats:
    """Sum the planes under a tent of half-width `cell` at each row and column position.

    Returns:
        Shape (len(rows), len(columns), n_bins).
    """
    _, height, width = planes.shape
    pooled = _tents(rows, cell, height) @ planes @ _tents(columns, cell, width).T
    return np.ascontiguousarray(pooled.transpose(1, 2, 0))


@lru_cache(maxsize=128)
def _tents(centres: tuple[float, ...], cell: float, length: int) -> Floats:
    distance = np.abs(np.arange(length) - np.array(centres)[:, None])
    return np.asarray(np.maximum(0, 1 - distance / cell), np.float32)


def grid_blocks(planes: Floats, cell: int, n_cells: int, step: int) -> Floats:
    """Histograms of every block of n_cells × n_cells cells, one block each `step` pixels.

    Returns:
        Shape (block rows, block columns, n_cells, n_cells, n_bins). Overlapping blocks share
        their cells, so this is a read-only view.
    """
    pitch = int(np.gcd(cell, step))
    rows, columns = (
        tuple((cell - 1) / 2 + start for start in range(0, length - cell + 1, pitch))
        for length in planes.shape[1:]
    )
    hop, spacing = step // pitch, cell // pitch
    span = (n_cells - 1) * spacing + 1
    windows = sliding_window_view(pool(planes, rows, columns, cell), (span, span), axis=(0, 1))
    return windows[::hop, ::hop, :, ::spacing, ::spacing].transpose(0, 1, 3, 4, 2)


def normalise(histograms: Floats) -> Floats:
    """Lowe's rule, in place: each row to unit length, clipped at 0.2, and to unit length again."""
    for ceiling in (_CLIP, 1.0):
        # The floor keeps rounding noise on a flat patch from being blown up.
        histograms /= np.maximum(np.sqrt(np.vecdot(histograms, histograms)), 1e-2)[:, None]
        histograms.clip(0, ceiling, out=histograms)
    return histograms
