"""The steps that SIFT and HOG share: orientation planes, pooling into cells, and blocks."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from crossface.arrays import Floats, Pixels

_CLIP = 0.2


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
