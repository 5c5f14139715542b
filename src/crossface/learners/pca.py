"""Principal components of both views pooled, and the kernel twin."""

from typing import ClassVar

import numpy as np

from crossface.learners.base import Learner
from crossface.learners.eigen import principal_axes
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Projection
from crossface.learners.settings import SHARE_OF_VARIANCE, output_size
from crossface.learners.steps import Linear
from crossface.learners.views import TwoViews


class PCA(Learner):
    """Principal component analysis of both views pooled. It never forms d × d for d > N.

    Args:
        n_components: How many to keep, or below 1 the share of the variance. None keeps all.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True
    own_rules: ClassVar = {"n_components": SHARE_OF_VARIANCE}

    def __init__(self, n_components: float | str | None = 0.99, *, metric: str = "cosine") -> None:
        self.n_components = n_components
        self.metric = metric

    def solve(self, data: TwoViews) -> Projection:
        centering = data.centering(each_view=False)
        variances, axes = principal_axes(data.through(centering).pooled().X)
        size = output_size(self.n_components, data.n_subjects)
        if size is not None and size < 1:
            size = int(np.searchsorted(np.cumsum(variances), size * variances.sum())) + 1
        return data.projection(centering, Linear(axes[:, :size].copy()), metric=self.metric)


class KPCA(Kernelized, PCA):
    """`PCA` on a kernel feature map. The kernel's parameters are those of `KHDA`."""

    def __init__(
        self,
        n_components: float | str | None = 0.99,
        *,
        metric: str = "cosine",
        kernel: str = "rbf",
        bandwidth: float = 2.0,
        sigma: float | None = None,
        max_anchors: int = 2000,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(n_components, metric=metric)
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.max_anchors = max_anchors
        self.random_state = random_state
