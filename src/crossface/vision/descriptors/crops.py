"""The crops that descriptors are taken on."""

import numpy as np

from crossface.arrays import Pixels
from crossface.vision.alignment import MEAN_FACE, Crop
from crossface.vision.descriptors.intensity import to_gray, without_grain


def five_point_crop(side: int, eye_distance: float, eye_row: float) -> Crop:
    """A square crop fitted to all five landmarks, with the mean face's eyes placed as given."""
    scale = eye_distance / np.linalg.norm(MEAN_FACE[1] - MEAN_FACE[0])
    points = (MEAN_FACE - MEAN_FACE[:2].mean(axis=0)) * scale + ((side - 1) / 2, eye_row)
    return Crop((side, side), points)


def self_quotient_filter(pixels: Pixels) -> Pixels:
    """The self-quotient image of RGB pixels, in all three channels."""
    from crossface.vision.descriptors.quotient import self_quotient

    return np.dstack([self_quotient(without_grain(to_gray(pixels)))] * 3)


CROPS = {
    # From the brows to the chin. Hair is left out, since people change it.
    "face": five_point_crop(160, eye_distance=65, eye_row=42),
    "huo2017": Crop((160, 160), np.array([(42.5, 35), (117.5, 35)]), filter=self_quotient_filter),
    "dhamecha2021": five_point_crop(128, eye_distance=52, eye_row=40),
}
