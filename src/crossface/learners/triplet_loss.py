"""The triplet loss and its gradient, without listing a triplet.

Given the active hinges, the loss is a constant plus `Σ C[i, j] D[i, j]`. C has a sparse part on
the target pairs, and is minus (1 − μ) times a count of active triplets on the impostors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices, Mask
from crossface.jit import compiled
from crossface.learners.coupled_baselines import nearest_others
from crossface.learners.projection import squared_lengths
from crossface.learners.rows import row_blocks
from crossface.learners.views import View
from crossface.memory import require_memory

# Sums may be reordered so that they vectorise; infinities keep their meaning.
_compiled = compiled(fastmath={"reassoc", "contract", "nsz"})


@dataclass(frozen=True, eq=False)
class Targets:
    """Pairs of a row of view a and a row of view b, in the order of `a`.

    A pair marked `focal_a` makes a triplet with each impostor of its a row, and one marked
    `focal_b` with each impostor of its b row.
    """

    a: Indices
    b: Indices
    focal_a: Mask
    focal_b: Mask

    def keep(self, focal_a: Mask | bool, focal_b: Mask | bool) -> "Targets":
        """Keep only the given focal marks, and drop the pairs that are left with none."""
        focal_a, focal_b = self.focal_a & focal_a, self.focal_b & focal_b
        kept = focal_a | focal_b
        return Targets(self.a[kept], self.b[kept], focal_a[kept], focal_b[kept])

    def nearest(self, U: Floats, V: Floats, count: int) -> "Targets":
        """Keep each focal row's `count` nearest targets."""
        distances = pair_distances(U, V, self.a, self.b)
        return self.keep(*(places(rows, distances) < count for rows in (self.a, self.b)))


@dataclass(frozen=True, eq=False)
class _Counts:
    """Active triplets: for each target pair, and summed over the impostors by row and column."""

    pairs: Floats
    rows: Floats
    columns: Floats


class TripletLoss:
    """`μ Σ D[i, j] + (1 − μ) Σ max(0, margin + D[i, j] − D[impostor])`, with `D = ‖X Wa − Y Wb‖²`.

    With `n_impostors`, a focal row meets only its nearest impostors under the current weights.
    """

    def __init__(
        self, a: View, b: View, targets: Targets, mu: float, margin: float, n_impostors: int | None
    ) -> None:
        # The compiled loop wants the columns with the most targets first.
        order = np.argsort(-np.bincount(targets.b[targets.focal_b], minlength=len(b)), stable=True)
        self.X, self.Y = a.X, b.X[order]
        self.subjects = a.subjects.astype(np.int32), b.subjects[order].astype(np.int32)
        self.targets = targets = replace(targets, b=np.argsort(order)[targets.b])
        self.mu, self.margin, self.n_impostors = float(mu), float(margin), n_impostors

        self.row_pairs = np.flatnonzero(targets.focal_a)
        self.row_starts = np.searchsorted(targets.a[self.row_pairs], np.arange(len(a) + 1))
        pairs = np.flatnonzero(targets.focal_b)
        layers = places(targets.b[pairs], pairs)
        self.column_pairs = pairs[np.lexsort((targets.b[pairs], layers))]
        self.layer_starts = np.cumsum([0, *np.bincount(layers)])

        subjects = a.subjects[targets.a]
        sides = (b, targets.focal_a), (a, targets.focal_b)
        self.n_triplets = sum(
            int(
                np.minimum(len(view) - view.counts, n_impostors or len(view))[subjects[focal]].sum()
            )
            for view, focal in sides
        )

    def __call__(self, weights: Sequence[Floats]) -> tuple[float, list[Floats]]:
        """The loss, and its gradients with respect to Wa and Wb."""
        (Wa, Wb), X, Y, targets = weights, self.X, self.Y, self.targets
        U, V = X @ Wa, Y @ Wb
        limits = self.margin + pair_distances(U, V, targets.a, targets.b)
        counts = _Counts(np.zeros(len(limits)), np.zeros(len(U)), np.zeros(len(V)))
        # Both gradients need C only through Xᵀ C Y. That is one large product where C V and Cᵀ U
        # are two, so it is the cheaper way unless the output is much narrower than the input.
        through_inputs = Y.shape[1] < 1.5 * V.shape[1]
        right = Y if through_inputs else V
        by_row = np.zeros((len(U), right.shape[1]), U.dtype)
        by_column = None if through_inputs else np.zeros_like(V)

        def take(rows: slice, block: Any) -> None:
            by_row[rows] += block @ right
            if by_column is not None:
                by_column[:] += block.T @ U[rows]

        impostors = self._nearest_impostors if self.n_impostors else self._all_impostors
        for rows, block in impostors(U, V, limits, counts):
            take(rows, block)
        push = 1 - self.mu
        by_row *= -push
        if by_column is not None:
            by_column *= -push
        pull = self.mu + push * counts.pairs
        shape = len(U), len(V)
        take(slice(None), sparse.csr_array((pull.astype(U.dtype), (targets.a, targets.b)), shape))

        U *= (np.bincount(targets.a, pull, len(U)) - push * counts.rows).astype(U.dtype)[:, None]
        V *= (np.bincount(targets.b, pull, len(V)) - push * counts.columns).astype(U.dtype)[:, None]
        if by_column is None:
            cross = X.T @ by_row
            halves = [X.T @ U - cross @ Wb, Y.T @ V - cross.T @ Wa]
        else:
            halves = [X.T @ (U - by_row), Y.T @ (V - by_column)]
        # Σ C D is quadratic in the weights, so it is half their product with the gradient.
        quadratic = sum(
            np.einsum("ij,ij->i", W, half).sum(dtype=np.float64)
            for W, half in zip(weights, halves, strict=True)
        )
        loss = float(quadratic + push * self.margin * counts.pairs.sum())
        return loss, [2 * half for half in halves]

    def _all_impostors(
        self, U: Floats, V: Floats, limits: Floats, counts: _Counts
    ) -> Iterator[tuple[slice, Any]]:
        """Yield the impostors' counts in blocks of rows, and fill in `counts`."""
        row_limits, column_limits = limits[self.row_pairs], limits[self.column_pairs]
        row_active = np.zeros(len(row_limits), np.float32)
        column_active = np.zeros(len(column_limits), np.float32)
        row_lengths, column_lengths = squared_lengths(U), squared_lengths(V)
        blocks = list(row_blocks(len(U), len(V)))
        buffer = np.empty((blocks[0].stop, len(V)), U.dtype)
        for rows in blocks:
            block = np.matmul(U[rows], V.T, out=buffer[: rows.stop - rows.start])
            count_active(
                block,
                (row_lengths[rows], column_lengths),
                (self.subjects[0][rows], self.subjects[1]),
                (self.row_starts[rows.start :], row_limits, row_active),
                (self.layer_starts, column_limits, column_active),
                (counts.rows[rows], counts.columns),
            )
            yield rows, block
        counts.pairs[self.row_pairs] += row_active
        counts.pairs[self.column_pairs] += column_active

    def _nearest_impostors(
        self, U: Floats, V: Floats, limits: Floats, counts: _Counts
    ) -> Iterator[tuple[slice, Any]]:
        """The same for each focal row's nearest impostors, as one sparse block a side."""
        for side, pairs in enumerate((self.row_pairs, self.column_pairs)):
            if not len(pairs):
                continue
            flip = -1 if side else 1
            focal = (self.targets.a, self.targets.b)[side][pairs]
            size = min(self.n_impostors or 0, len((V, U)[side]))
            require_memory(32 * len(pairs) * size, "listing the impostors", "lower n_impostors")
            impostors, distances = nearest_others((U, V)[::flip], self.subjects[::flip], size)
            pair, place = np.nonzero(distances[focal] < limits[pairs, None])
            rows, columns = (focal[pair], impostors[focal[pair], place])[::flip]
            counts.pairs[pairs] += np.bincount(pair, minlength=len(pairs))
            counts.rows[:] += np.bincount(rows, minlength=len(U))
            counts.columns[:] += np.bincount(columns, minlength=len(V))
            ones = np.ones(len(rows), U.dtype)
            yield slice(None), sparse.csr_array((ones, (rows, columns)), (len(U), len(V)))


def same_subject_pairs(subjects_a: Indices, subjects_b: Indices) -> Targets:
    """Every pair of rows that shares a subject, focal on both sides."""
    order = np.argsort(subjects_b, kind="stable")
    first = np.searchsorted(subjects_b[order], subjects_a)
    counts = np.searchsorted(subjects_b[order], subjects_a, side="right") - first
    n_pairs = int(counts.sum())
    require_memory(150 * n_pairs, f"{n_pairs:,} same-subject pairs", "use fewer rows a subject")
    a = np.repeat(np.arange(len(subjects_a)), counts)
    b = order[np.arange(n_pairs) + np.repeat(first - np.cumsum(counts) + counts, counts)]
    return Targets(a, b, np.ones(n_pairs, bool), np.ones(n_pairs, bool))


def places(groups: Indices, keys: Floats | Indices) -> Indices:
    """Each item's place in its group, from 0, by rising key."""
    order = np.lexsort((keys, groups))
    found = np.empty(len(groups), np.intp)
    found[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return found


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
