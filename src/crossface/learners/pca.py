"""Principal components of the views pooled, and the kernel twin."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from crossface.learners.base import Learner
from crossface.learners.eigen import principal_axes
from crossface.learners.kernel import Kernelized
from crossface.learners.parameters import SHARE_OF_VARIANCE, output_size
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class PCA(Learner):
    """Principal component analysis of the views pooled. It never forms d × d for d > N.

    Args:
        n_components: How many to keep, or below 1 the share of the variance. None keeps all.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True
    own_rules: ClassVar = {"n_components": SHARE_OF_VARIANCE}

    n_components: float | str | None = field(default=0.99, kw_only=False)

    def solve(self, data: Views) -> Projection:
        centering = data.centering(each_view=False)
        variances, axes = principal_axes(data.through(centering).pooled().X)
        size = output_size(self.n_components, data.n_subjects)
        if size is not None and size < 1:
            size = int(np.searchsorted(np.cumsum(variances), size * variances.sum())) + 1
        return data.projection(centering, Linear(axes[:, :size].copy()), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class KPCA(Kernelized, PCA):
    """`PCA` on a kernel feature map. The kernel's parameters are those of `KHDA`."""
