"""Common discriminant feature extraction (Lin and Tang, 2006)."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from crossface.arrays import Floats
from crossface.learners.base import Learner
from crossface.learners.eigen import (
    at_unit_size,
    noise_floor,
    spectrum,
    split_by_view,
    training_span,
)
from crossface.learners.neighbors import nearest_others
from crossface.learners.parameters import output_size
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class CDFE(Learner):
    """One map a view, with `[Wa; Wb]` orthonormal, that minimises a sum of squared distances.

    The sum is the mean over same-subject cross-view pairs, minus α times the mean over the other
    cross-view pairs, plus β times a heat-kernel-weighted mean over neighbours inside each view.

    Args:
        n_components: How many directions to keep. None keeps those that lower the sum.
        alpha: α.
        beta: β.
        n_neighbors: How many neighbours a sample has in its own view; None for all.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_two_views = True

    n_components: int | str | None = field(default=None, kw_only=False)
    alpha: float = 0.6
    beta: float = 0.05
    n_neighbors: int | None = 5
    center: bool = True

    def solve(self, data: Views) -> Projection:
        centering = data.centering(self.center)
        spanned, span = training_span(data.through(centering))
        balanced, sizes = at_unit_size(spanned)
        gains, axes = spectrum(-self._cost(balanced))
        useful = max(int((gains > np.abs(gains).max() * noise_floor(data.dtype)).sum()), 1)
        size = output_size(self.n_components, data.n_subjects) or useful
        weights = split_by_view(axes[:, :size].astype(data.dtype), spanned)
        steps = data.each(Linear(W / size) for W, size in zip(weights, sizes, strict=True))
        return data.projection(centering, *span, steps, metric=self.metric)

    def _cost(self, data: Views) -> Floats:
        """The matrix M for which the sum is `trace(W.T @ M @ W)`."""
        a, b = data
        n_same = int(a.counts @ b.counts)
        # Every cross-view pair weighs `other`, and a same-subject pair `extra` more.
        other = -self.alpha / (len(a) * len(b) - n_same)
        extra = 1 / n_same - other
        blocks = []
        for view, facing in (a, b), (b, a):
            degrees = other * len(facing) + extra * facing.counts[view.subjects]
            blocks.append((view.X.T * degrees) @ view.X + self.beta * self._roughness(view.X))
        sums_a, sums_b = (view.subject_means() * view.counts[:, None] for view in data)
        cross = extra * sums_a.T @ sums_b + other * np.outer(sums_a.sum(0), sums_b.sum(0))
        return np.block([[blocks[0], -cross], [-cross.T, blocks[1]]])

    def _roughness(self, X: Floats) -> Floats:
        """The weighted mean of `(x − x')(x − x')ᵀ` over each row x and its neighbours x'."""
        rows, size = np.arange(len(X)), min(self.n_neighbors or len(X), len(X) - 1)
        neighbors, distances = nearest_others((X, X), (rows, rows), size)
        heat = np.exp(-distances / (distances.mean() or 1))
        places = np.repeat(rows, size), neighbors.ravel()
        graph = sparse.csr_array((heat.ravel() / heat.sum(), places), (len(X), len(X)))
        graph = graph + graph.T
        roughness: Floats = X.T @ (graph.sum(axis=1)[:, None] * X - graph @ X)
        return roughness
