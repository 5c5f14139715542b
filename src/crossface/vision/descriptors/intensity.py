"""The crops that descriptors are taken on, and the features that are the grey levels themselves."""

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.alignment import MEAN_FACE, Crop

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


def self_quotient_pixels(pixels: Pixels) -> Floats:
    """The self-quotient image's levels between 0 and 1, in reading order."""
    return raw_pixels(_self_quotient_filter(pixels))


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


def five_point_crop(side: int, eye_distance: float, eye_row: float) -> Crop:
    """A square crop fitted to all five landmarks, with the mean face's eyes placed as given."""
    scale = eye_distance / np.linalg.norm(MEAN_FACE[1] - MEAN_FACE[0])
    points = (MEAN_FACE - MEAN_FACE[:2].mean(axis=0)) * scale + ((side - 1) / 2, eye_row)
    return Crop((side, side), points)


def _self_quotient_filter(pixels: Pixels) -> Pixels:
    """The self-quotient image of RGB pixels, in all three channels."""
    from crossface.vision.descriptors.quotient import self_quotient

    return np.dstack([self_quotient(without_grain(to_gray(pixels)))] * 3)


CROPS = {
    # From the brows to the chin. Hair is left out, since people change it.
    "face": five_point_crop(160, eye_distance=65, eye_row=42),
    "huo2017": Crop((160, 160), np.array([(42.5, 35), (117.5, 35)]), filter=_self_quotient_filter),
    "dhamecha2021": five_point_crop(128, eye_distance=52, eye_row=40),
}
