"""Linear discriminant analysis of the views pooled, and its kernel twin."""

from dataclasses import dataclass, field

import numpy as np

from crossface.arrays import Floats
from crossface.learners.base import Learner
from crossface.learners.eigen import leading_directions, shrunk_whitener, training_span
from crossface.learners.kernel import Kernelized
from crossface.learners.parameters import output_size
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear
from crossface.learners.views import View, Views


def fisher_directions(samples: View, shrinkage: float, n_components: int | str | None) -> Floats:
    """The leading eigenvectors of S_W⁻¹ S_B, c − 1 at most, with S_W shrunk and made white."""
    means, dtype = samples.subject_means(), samples.X.dtype
    within = samples.X - means[samples.subjects]
    between = (means - samples.X.mean(axis=0)) * np.sqrt(samples.counts).astype(dtype)[:, None]
    whitener = shrunk_whitener(within.T @ within / len(samples), shrinkage, dtype)
    most = samples.n_subjects - 1
    size = min(output_size(n_components, samples.n_subjects) or most, most)
    return leading_directions(between.T @ between, whitener, size).astype(dtype)


@dataclass(eq=False, repr=False, kw_only=True)
class LDA(Learner):
    """Fisher's discriminant on the views pooled, as if they were one.

    Args:
        n_components: How many directions to keep, c − 1 at most.
        shrinkage: How far S_W is moved toward its mean eigenvalue times I, from 0 to 1.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True

    n_components: int | str | None = field(default=None, kw_only=False)
    shrinkage: float = 0.5

    def solve(self, data: Views) -> Projection:
        centering = data.centering(each_view=False)
        spanned, span = training_span(data.through(centering))
        weights = fisher_directions(spanned.pooled(), self.shrinkage, self.n_components)
        return data.projection(centering, *span, Linear(weights), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class KDA(Kernelized, LDA):
    """`LDA` on a kernel feature map. The kernel's parameters are those of `KHDA`."""

    shrinkage: float = 0.8
