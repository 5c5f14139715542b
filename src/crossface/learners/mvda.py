"""Multi-view discriminant analysis (Kan et al., 2012)."""

import numpy as np
from scipy.linalg import block_diag

from crossface.learners.base import Learner
from crossface.learners.eigen import training_span, view_sizes
from crossface.learners.lda import fisher_directions
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear
from crossface.learners.views import TwoViews


class MvDA(Learner):
    """LDA on the block rows `[x, 0]` and `[0, y]`, with W then split by view.

    Args:
        n_components: How many directions to keep, c − 1 at most.
        shrinkage: As in `LDA`. Each view is scaled to unit size first, so units don't matter.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
    """

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        shrinkage: float = 0.3,
        center: bool = True,
        metric: str = "cosine",
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.center = center
        self.metric = metric

    def solve(self, data: TwoViews) -> Projection:
        centering = data.centering(self.center)
        spanned, span = training_span(data.through(centering))
        (a, b), (size_a, size_b) = spanned, view_sizes(spanned)
        blocks = spanned.holding(*np.split(block_diag(a.X / size_a, b.X / size_b), [len(a)]))
        stacked = fisher_directions(blocks.pooled(), self.shrinkage, self.n_components)
        weights = Linear(stacked[: a.width] / size_a), Linear(stacked[a.width :] / size_b)
        return data.projection(centering, *span, data.each(*weights), metric=self.metric)
