"""Uniform local binary patterns, 8 neighbours at radius 2 (Ahonen et al., TPAMI 2006)."""

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.descriptors.intensity import three_sizes, without_grain

N_LABELS = 59
_RADIUS, _PATCH, _STEP = 2, 32, 8
# A diagonal neighbour lies √2 along each axis. Whole weights, of sum 128, keep ties exact.
_NEAR, _SIDE, _FAR = 44, 31, 22
_NEIGHBOURS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))


def _label_table() -> Pixels:
    """A label for each code with at most two 0–1 changes round the circle; one for the rest."""
    codes = np.arange(256, dtype=np.uint8)
    uniform = np.bitwise_count(codes ^ (codes << 1 | codes >> 7)) <= 2
    return np.where(uniform, np.cumsum(uniform) - 1, N_LABELS - 1).astype(np.uint8)


_LABELS = _label_table()


def lbp_labels(gray: Pixels) -> Pixels:
    """Each pixel's pattern, from 0 to 58. The image is mirrored at its edges."""
    padded = np.pad(gray, _RADIUS, mode="reflect").astype(np.int16)
    height, width = gray.shape
    stride = width + 2 * _RADIUS
    # In the flattened image a shift is one contiguous slice, which NumPy runs fastest.
    flat, first, length = padded.ravel(), _RADIUS * stride + _RADIUS, (height - 1) * stride + width
    near, side, far, centre = (flat * weight for weight in (_NEAR, _SIDE, _FAR, 128))

    def shifted(values: np.ndarray, down: int, right: int) -> np.ndarray:
        return values[first + down * stride + right :][:length]

    codes = np.zeros(height * stride, np.uint8)
    for bit, (down, right) in enumerate(_NEIGHBOURS):
        if down and right:
            neighbour = shifted(near, down, right) + shifted(far, 2 * down, 2 * right)
            neighbour += shifted(side, down, 2 * right) + shifted(side, 2 * down, right)
        else:
            neighbour = shifted(centre, 2 * down, 2 * right)
        codes[:length] += (neighbour >= shifted(centre, 0, 0)) * np.uint8(1 << bit)
    return np.asarray(cv2.LUT(codes.reshape(height, stride)[:, :width], _LABELS), np.uint8)


def lbp_histograms(gray: Pixels) -> Floats:
    """The share of each label in every 32 px patch, 8 px apart, as (n_patches, 59)."""
    rows, columns = gray.shape[0] // _STEP, gray.shape[1] // _STEP
    labels = lbp_labels(gray)[: rows * _STEP, : columns * _STEP]
    bins = labels + np.arange(columns).repeat(_STEP) * N_LABELS
    bins += np.arange(rows).repeat(_STEP)[:, None] * (columns * N_LABELS)
    counts = np.bincount(bins.ravel(), minlength=rows * columns * N_LABELS)
    cells = counts.astype(np.float32).reshape(rows, columns, N_LABELS)
    # A patch is 4 × 4 cells: add neighbours, then neighbouring pairs, along each axis.
    for gap in (1, 2):
        cells = cells[:-gap] + cells[gap:]
        cells = cells[:, :-gap] + cells[:, gap:]
    return cells.reshape(-1, N_LABELS) / np.float32(_PATCH**2)


def lbp(pixels: Pixels) -> Floats:
    """Patch histograms of an aligned face at its three sizes."""
    histograms = [lbp_histograms(without_grain(gray)) for gray in three_sizes(pixels)]
    return np.concatenate(histograms, axis=None)
