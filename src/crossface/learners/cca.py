"""Ridge canonical correlation analysis, and its kernel twin."""

import numpy as np

from crossface.learners.base import Learner
from crossface.learners.eigen import noise_floor, shrunk_whitener, training_span
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Projection
from crossface.learners.settings import output_size
from crossface.learners.steps import Center, Linear
from crossface.learners.views import TwoViews


class CCA(Learner):
    """Ridge CCA over all same-subject cross-view pairs, which are never listed.

    Args:
        n_components: How many pairs of directions to keep. None keeps all that are correlated.
        shrinkage: How far each covariance is moved toward its mean eigenvalue times I.
        metric: `"cosine"` or `"euclidean"`.
    """

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        shrinkage: float = 0.8,
        metric: str = "cosine",
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.metric = metric

    def solve(self, data: TwoViews) -> Projection:
        pairs = data.a.counts * data.b.counts
        shares = (pairs / pairs.sum()).astype(data.dtype)
        centering = data.each(*(Center(shares @ view.subject_means()) for view in data))
        spanned, span = training_span(data.through(centering))
        whiteners = []
        for view in spanned:
            # A row counts once for each pair that it is in.
            weights = (shares[view.subjects] / view.counts[view.subjects]).astype(data.dtype)
            rows = view.X * np.sqrt(weights)[:, None]
            whiteners.append(shrunk_whitener(rows.T @ rows, self.shrinkage, data.dtype))
        cross = (spanned.a.subject_means().T * shares) @ spanned.b.subject_means()
        left, correlations, right = np.linalg.svd(
            whiteners[0].T @ cross @ whiteners[1], full_matrices=False
        )
        rank = max((correlations**2 > correlations[0] ** 2 * noise_floor(data.dtype)).sum(), 1)
        size = min(output_size(self.n_components, data.n_subjects) or rank, rank)
        steps = (
            Linear((whitener @ axes[:, :size]).astype(data.dtype))
            for whitener, axes in zip(whiteners, (left, right.T), strict=True)
        )
        return data.projection(centering, *span, data.each(*steps), metric=self.metric)


class KCCA(Kernelized, CCA):
    """`CCA` on a kernel feature map of each view. The parameters are those of `KMCM2L`."""

    anchors, center = "own", True

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        shrinkage: float = 0.8,
        metric: str = "cosine",
        kernel: str = "rbf",
        bandwidth: float = 2.0,
        sigma: float | None = None,
        max_anchors: int = 2000,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(n_components, shrinkage=shrinkage, metric=metric)
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.max_anchors = max_anchors
        self.random_state = random_state
