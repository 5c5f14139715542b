"""Large-margin nearest neighbours (Weinberger and Saul, 2009), on the views pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossface.arrays import Floats
from crossface.learners.triplets.learner import Losses, TripletLearner
from crossface.learners.triplets.loss import TripletLoss
from crossface.learners.triplets.targets import same_subject_pairs
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class LMNN(TripletLearner):
    """The triplet loss with one map for all rows, whatever their view. It starts from PCA.

    The parameters mean what they do in `MCM2L`. `n_neighbors` is the number of target neighbours.
    """

    needs_equal_widths = True

    n_neighbors: int | None = 3
    mu: float = 0.5
    regularization: float = 0.3

    def _losses(self, data: Views, first: Sequence[Floats]) -> Losses:
        pooled = data.pooled()
        targets = same_subject_pairs(pooled.subjects, pooled.subjects)
        targets = targets.keep(targets.a != targets.b, False)
        if self.n_neighbors:
            mapped = pooled.X @ first[0]
            targets = targets.nearest(mapped, mapped, self.n_neighbors)
        return {(0, 0): TripletLoss(pooled, pooled, targets, self.mu, self.margin or 1, None)}

    def _step_direction(self, data: Views, gradients: list[Floats]) -> list[Floats]:
        # The views' weights start equal and take the same steps, so they are one W.
        return [gradients[0] / len(data)] * len(data)
