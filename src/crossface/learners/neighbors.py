"""Nearest neighbours, found block by block."""

from collections.abc import Sequence

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.learners.rows import row_blocks
from crossface.learners.steps import squared_distances


def nearest_others(
    points: Sequence[Floats], labels: Sequence[Indices], size: int
) -> tuple[Indices, Floats]:
    """For each of the first points, the `size` nearest of the second that have another label.

    Also returns their squared distances, which are infinite where there are too few.
    """
    focal, others = points
    nearest = np.empty((len(focal), size), np.intp)
    distances = np.empty((len(focal), size), focal.dtype)
    for rows in row_blocks(len(focal), len(others)):
        block = squared_distances(focal[rows], others)
        block[labels[0][rows, None] == labels[1]] = np.inf
        nearest[rows] = np.argpartition(block, size - 1, axis=1)[:, :size]
        distances[rows] = np.take_along_axis(block, nearest[rows], axis=1)
    return nearest, distances
