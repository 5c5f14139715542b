"""Linear discriminant analysis of both views pooled, and its kernel twin."""

import numpy as np

from crossface.arrays import Floats
from crossface.learners.base import Learner
from crossface.learners.eigen import leading_directions, shrunk_whitener, training_span
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Projection
from crossface.learners.settings import output_size
from crossface.learners.steps import Linear
from crossface.learners.views import TwoViews, View


def fisher_directions(samples: View, shrinkage: float, n_components: int | str | None) -> Floats:
    """The leading eigenvectors of S_W⁻¹ S_B, c − 1 at most, with S_W shrunk and made white."""
    means, dtype = samples.subject_means(), samples.X.dtype
    within = samples.X - means[samples.subjects]
    between = (means - samples.X.mean(axis=0)) * np.sqrt(samples.counts).astype(dtype)[:, None]
    whitener = shrunk_whitener(within.T @ within / len(samples), shrinkage, dtype)
    most = samples.n_subjects - 1
    size = min(output_size(n_components, samples.n_subjects) or most, most)
    return leading_directions(between.T @ between, whitener, size).astype(dtype)


class LDA(Learner):
    """Fisher's discriminant on both views pooled, as if they were one.

    Args:
        n_components: How many directions to keep, c − 1 at most.
        shrinkage: How far S_W is moved toward its mean eigenvalue times I, from 0 to 1.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        shrinkage: float = 0.5,
        metric: str = "cosine",
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.metric = metric

    def solve(self, data: TwoViews) -> Projection:
        centering = data.centering(each_view=False)
        spanned, span = training_span(data.through(centering))
        weights = fisher_directions(spanned.pooled(), self.shrinkage, self.n_components)
        return data.projection(centering, *span, Linear(weights), metric=self.metric)


class KDA(Kernelized, LDA):
    """`LDA` on a kernel feature map. The kernel's parameters are those of `KHDA`."""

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
