"""The same-subject pairs that the loss pulls together, and which side of each is focal."""

from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.learners.triplets.loops import pair_distances
from crossface.memory import require_memory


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
        """Drop the roles that aren't marked, and the pairs left with none."""
        focal_a, focal_b = self.focal_a & focal_a, self.focal_b & focal_b
        kept = focal_a | focal_b
        return Targets(self.a[kept], self.b[kept], focal_a[kept], focal_b[kept])

    def nearest(self, U: Floats, V: Floats, count: int) -> "Targets":
        """Keep each focal row's `count` nearest targets."""
        distances = pair_distances(U, V, self.a, self.b)
        return self.keep(*(places(rows, distances) < count for rows in (self.a, self.b)))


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
