"""Ridge canonical correlation analysis, and its kernel twin."""

from dataclasses import dataclass, field

import numpy as np

from crossface.learners.base import Learner
from crossface.learners.eigen import noise_floor, shrunk_whitener, training_span
from crossface.learners.kernel import Kernelized
from crossface.learners.parameters import output_size
from crossface.learners.projection import Projection
from crossface.learners.steps import Center, Linear
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class CCA(Learner):
    """Ridge CCA over all same-subject cross-view pairs, which are never listed.

    Args:
        n_components: How many pairs of directions to keep. None keeps all that are correlated.
        shrinkage: How far each covariance is moved toward its mean eigenvalue times I.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_two_views = True

    n_components: int | str | None = field(default=None, kw_only=False)
    shrinkage: float = 0.8

    def solve(self, data: Views) -> Projection:
        pairs = np.multiply(*(view.counts for view in data))
        shares = (pairs / pairs.sum()).astype(data.dtype)
        centering = data.each(Center(shares @ view.subject_means()) for view in data)
        spanned, span = training_span(data.through(centering))
        whiteners = []
        for view in spanned:
            # A row counts once for each pair that it is in.
            weights = (shares[view.subjects] / view.counts[view.subjects]).astype(data.dtype)
            rows = view.X * np.sqrt(weights)[:, None]
            whiteners.append(shrunk_whitener(rows.T @ rows, self.shrinkage, data.dtype))
        a, b = (view.subject_means() for view in spanned)
        cross = (a.T * shares) @ b
        left, correlations, right = np.linalg.svd(
            whiteners[0].T @ cross @ whiteners[1], full_matrices=False
        )
        rank = max((correlations**2 > correlations[0] ** 2 * noise_floor(data.dtype)).sum(), 1)
        size = min(output_size(self.n_components, data.n_subjects) or rank, rank)
        steps = (
            Linear((whitener @ axes[:, :size]).astype(data.dtype))
            for whitener, axes in zip(whiteners, (left, right.T), strict=True)
        )
        return data.projection(centering, *span, data.each(steps), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class KCCA(Kernelized, CCA):
    """`CCA` on a kernel feature map. The parameters are those of `KMCM2L`."""

    center = True

    anchors: str = "own"
