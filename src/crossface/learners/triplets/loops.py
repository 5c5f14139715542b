"""The loops that NumPy can't make fast. They release the GIL and start no threads."""

from typing import Any

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.jit import compiled

# Sums may be reordered so that they vectorise; infinities keep their meaning.
_compiled = compiled(fastmath={"reassoc", "contract", "nsz"})


@_compiled
def pair_distances(U: Floats, V: Floats, rows: Indices, columns: Indices) -> Any:
    """`‖U[rows[p]] − V[columns[p]]‖²` for each pair p."""
    distances = np.zeros(len(rows), U.dtype)
    for p in range(len(rows)):
        u, v, total = U[rows[p]], V[columns[p]], distances[p]
        for k in range(len(u)):
            total += (u[k] - v[k]) * (u[k] - v[k])
        distances[p] = total
    return distances


@_compiled
def _count_below(distances: Floats, limit: Any, counts: Floats) -> Any:
    total = np.float32(0)
    for k in range(len(distances)):
        hit = np.float32(1) if distances[k] < limit else np.float32(0)
        counts[k] += hit
        total += hit
    return total


@_compiled
def _count_each_below(distances: Floats, limits: Floats, counts: Floats, active: Floats) -> None:
    for k in range(len(limits)):
        hit = np.float32(1) if distances[k] < limits[k] else np.float32(0)
        counts[k] += hit
        active[k] += hit


@_compiled
def count_active(
    block: Floats,
    lengths: tuple[Floats, Floats],
    subjects: tuple[Indices, Indices],
    row_targets: tuple[Indices, Floats, Floats],
    column_targets: tuple[Indices, Floats, Floats],
    sums: tuple[Floats, Floats],
) -> None:
    """Overwrite a block of `U @ V.T` with the number of active triplets that each entry is the
    impostor of, and add to each target pair's own count.

    Each `targets` is (starts, limits, active); a triplet is active where the impostor's distance
    is under its pair's limit. Row i owns the pairs from `starts[i]`. The columns' pairs come in
    layers: layer p, from `starts[p]`, holds the p-th pair of each of the first few columns. Both
    inner loops thus run over contiguous memory. `sums` gains the counts' row and column sums.
    """
    row_starts, row_limits, row_active = row_targets
    layer_starts, column_limits, column_active = column_targets
    row_lengths, column_lengths = lengths
    row_subjects, column_subjects = subjects
    row_sums, column_sums = sums
    distances = np.empty(block.shape[1], block.dtype)
    counts = np.empty(block.shape[1], np.float32)
    far = np.full(1, np.inf, block.dtype)[0]
    for i in range(len(block)):
        row, length, subject = block[i], row_lengths[i], row_subjects[i]
        for k in range(len(row)):
            distance = length + column_lengths[k] - (row[k] + row[k])
            distances[k] = far if column_subjects[k] == subject else distance
            counts[k] = 0
        for p in range(row_starts[i], row_starts[i + 1]):
            row_active[p] += _count_below(distances, row_limits[p], counts)
        for layer in range(len(layer_starts) - 1):
            start, stop = layer_starts[layer], layer_starts[layer + 1]
            _count_each_below(
                distances, column_limits[start:stop], counts, column_active[start:stop]
            )
        total = 0.0
        for k in range(len(row)):
            row[k] = counts[k]
            column_sums[k] += counts[k]
            total += counts[k]
        row_sums[i] += total
