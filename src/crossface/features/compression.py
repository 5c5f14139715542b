"""Shorten vectors by a fixed random projection."""

from functools import cache

import numpy as np

from crossface.arrays import Floats, Indices


def compress(rows: Floats, width: int) -> Floats:
    """A count sketch: each value is added, with a fixed random sign, to one of `width` sums.

    Rows that are short enough, or a width of 0, are left as they are.
    """
    if not 0 < width < rows.shape[1]:
        return rows
    sources, signs = _sketch(rows.shape[1], width)
    sums = np.empty((len(rows), width), rows.dtype)
    for row, out in zip(rows, sums, strict=True):
        np.einsum("ij,ij->j", row.take(sources), signs, out=out)
    return sums


@cache
def _sketch(length: int, width: int) -> tuple[Indices, Floats]:
    # Saved models depend on these draws. NumPy keeps a bit generator's raw stream fixed.
    draws = np.random.PCG64(length).random_raw(-(-length // width) * width)
    order = np.argsort(draws).reshape(-1, width)
    signs = np.where(order < length, np.where(draws[order] & 1, 1, -1), 0).astype(np.float32)
    return np.minimum(order, length - 1), signs
