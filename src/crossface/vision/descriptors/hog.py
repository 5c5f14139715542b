"""Histograms of oriented gradients (Dalal and Triggs, CVPR 2005)."""

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.descriptors.gradients import grid_blocks, normalise, orientation_planes
from crossface.vision.descriptors.intensity import to_gray


def hog(pixels: Pixels) -> Floats:
    """Nine unsigned orientations in 8 px cells, normalised in overlapping blocks of 2 × 2."""
    planes = orientation_planes(to_gray(pixels), n_bins=9, signed=False)
    blocks = np.array(grid_blocks(planes, cell=8, n_cells=2, step=8), order="C")
    return normalise(blocks.reshape(-1, 36)).ravel()
