"""Multi-view discriminant analysis (Kan et al., 2012)."""

from dataclasses import dataclass, field

from scipy.linalg import block_diag

from crossface.learners.base import Learner
from crossface.learners.eigen import at_unit_size, split_by_view, training_span
from crossface.learners.lda import fisher_directions
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class MvDA(Learner):
    """LDA on the block rows `[x, 0, …]`, `[0, y, …]` and so on, with W then split by view.

    Args:
        n_components: How many directions to keep, c − 1 at most.
        shrinkage: As in `LDA`. Each view is scaled to unit size first, so units don't matter.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
    """

    n_components: int | str | None = field(default=None, kw_only=False)
    shrinkage: float = 0.3
    center: bool = True

    def solve(self, data: Views) -> Projection:
        centering = data.centering(self.center)
        spanned, span = training_span(data.through(centering))
        balanced, sizes = at_unit_size(spanned)
        blocks = data.pooled(block_diag(*(view.X for view in balanced)))
        stacked = fisher_directions(blocks, self.shrinkage, self.n_components)
        weights = split_by_view(stacked, spanned)
        steps = data.each(Linear(W / size) for W, size in zip(weights, sizes, strict=True))
        return data.projection(centering, *span, steps, metric=self.metric)
