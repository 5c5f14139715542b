"""Features that are the grey levels themselves."""

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels

_PATCHES_ACROSS, _PATCH_SIDE = 8, 12
N_PATCHES = _PATCHES_ACROSS**2
PATCH_SIZE = _PATCH_SIDE**2
_GRAIN = 1.5
_LEAST_CONTRAST = 4.0  # Grey levels. Below this a patch is noise, and stays faint.


def to_gray(pixels: Pixels) -> Pixels:
    """The luma of RGB pixels."""
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)


def three_sizes(pixels: Pixels) -> list[Pixels]:
    """An aligned face in grey: as it is, at 96 × 96 and at 32 × 32."""
    gray = to_gray(pixels)
    return [gray, _resize(gray, 96), _resize(gray, 32)]


def without_grain(gray: Pixels) -> Pixels:
    """A light blur, for the steps that would otherwise respond to noise and paper texture."""
    return np.asarray(cv2.GaussianBlur(gray, (0, 0), _GRAIN), np.uint8)


def raw_pixels(pixels: Pixels) -> Floats:
    """Grey levels between 0 and 1, in reading order."""
    return np.divide(to_gray(pixels).ravel(), 255, dtype=np.float32)


def gray_pyramid(pixels: Pixels) -> Floats:
    """Grey levels between 0 and 1, at three sizes."""
    return np.divide(np.concatenate(three_sizes(pixels), axis=None), 255, dtype=np.float32)


def patches(pixels: Pixels) -> Floats:
    """N_PATCHES tiles of PATCH_SIZE values each, centred and scaled to about unit variance."""
    gray = _resize(to_gray(pixels), _PATCHES_ACROSS * _PATCH_SIDE)
    grid = gray.reshape(_PATCHES_ACROSS, _PATCH_SIDE, _PATCHES_ACROSS, _PATCH_SIDE)
    tiles = grid.swapaxes(1, 2).reshape(N_PATCHES, PATCH_SIZE).astype(np.float32)
    tiles -= tiles.mean(axis=1, keepdims=True)
    tiles /= np.maximum(tiles.std(axis=1, keepdims=True), _LEAST_CONTRAST)
    return tiles.ravel()


def _resize(gray: Pixels, side: int) -> Pixels:
    return np.asarray(cv2.resize(gray, (side, side), interpolation=cv2.INTER_AREA), np.uint8)
