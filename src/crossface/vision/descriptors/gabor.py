"""Gabor magnitudes at 5 scales and 8 orientations (Liu and Wechsler, IEEE TIP 2002).

A Gabor kernel with a round envelope is a column times a row. So the response on a grid of points
is two matrix products, and nothing is computed between the points.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossface.arrays import Floats, Pixels
from crossface.vision.descriptors.intensity import to_gray

FREQUENCIES = np.pi / 2 / np.sqrt(2) ** np.arange(5)  # Radians a pixel.
ANGLES = np.pi * np.arange(8) / 8
_GRID = 32  # The narrowest envelope has σ = 4 px, so magnitudes change little between points.


def gabor_magnitudes(gray: Pixels) -> Floats:
    """Each filter's magnitude at the centres of a 32 × 32 tiling, as (40, 32, 32)."""
    height, width = gray.shape
    image = gray.astype(np.float32)
    image -= image.mean()
    # Seen as pairs of reals, the complex rows make one real product with the image.
    across = (image @ _row_filters(width).view(np.float32)).view(np.complex64)
    responses = _column_filters(height) @ across.reshape(height, -1, _GRID).swapaxes(0, 1)
    return np.asarray(np.abs(responses), np.float32)


def gabor(pixels: Pixels) -> Floats:
    """The 40 magnitude images of an aligned face, shrunk to 16 × 16 and to 8 × 8."""
    fine = _halve(gabor_magnitudes(to_gray(pixels)))
    return np.concatenate([fine, _halve(fine)], axis=None)


def _halve(images: Floats) -> Floats:
    rows = images[:, ::2] + images[:, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]) / np.float32(4)


@lru_cache(maxsize=4)
def _row_filters(width: int) -> NDArray[np.complex64]:
    return np.ascontiguousarray(_filters(width, np.cos(ANGLES)).reshape(-1, width).T)


@lru_cache(maxsize=4)
def _column_filters(height: int) -> NDArray[np.complex64]:
    return _filters(height, np.sin(ANGLES)).reshape(-1, _GRID, height)


def _filters(length: int, directions: NDArray[Any]) -> NDArray[np.complex64]:
    """One axis of every kernel at every point, as (5, 8, 32, length), mirrored at the edges."""
    centres = (np.arange(_GRID) + 0.5) * length / _GRID - 0.5
    positions = np.arange(-length, 2 * length)
    offsets = positions - centres[:, None]
    frequencies = FREQUENCIES[:, None, None, None]
    sigmas = 2 * np.pi / frequencies
    envelope = np.exp(-((offsets / sigmas) ** 2) / 2) / (sigmas * np.sqrt(2 * np.pi))
    envelope *= np.abs(offsets) <= 4 * sigmas  # Also keeps slow, subnormal floats out.
    # A magnitude doesn't depend on the kernel's phase, so all points can share one wave.
    wave = np.exp(1j * frequencies * directions[:, None, None] * positions)
    taps = envelope.astype(np.float32) * wave.astype(np.complex64)
    before, inside, after = np.split(taps, 3, axis=-1)
    return np.asarray(inside + (before + after)[..., ::-1], np.complex64)
