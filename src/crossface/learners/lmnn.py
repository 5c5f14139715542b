"""Large-margin nearest neighbours (Weinberger and Saul, 2009), on both views pooled."""

from collections.abc import Sequence

from crossface.arrays import Floats
from crossface.learners.triplets.learner import TripletLearner
from crossface.learners.triplets.loss import TripletLoss
from crossface.learners.triplets.targets import same_subject_pairs
from crossface.learners.views import TwoViews


class LMNN(TripletLearner):
    """The triplet loss with one map for all rows, whatever their view. It starts from PCA.

    The parameters mean what they do in `MCM2L`. `n_neighbors` is the number of target neighbours.
    """

    needs_equal_widths = True
    init, solver, center, coupling, n_impostors = "pca", "lbfgs", False, 0.0, None

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        n_neighbors: int | None = 3,
        mu: float = 0.5,
        margin: float | None = 0.25,
        metric: str = "cosine",
        regularization: float = 0.3,
        max_iter: int = 200,
        tol: float = 1e-3,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.mu = mu
        self.margin = margin
        self.metric = metric
        self.regularization = regularization
        self.max_iter = max_iter
        self.tol = tol

    def _loss(self, data: TwoViews, first: Sequence[Floats]) -> TripletLoss:
        pooled = data.pooled()
        targets = same_subject_pairs(pooled.subjects, pooled.subjects)
        targets = targets.keep(targets.a != targets.b, False)
        if self.n_neighbors:
            mapped = pooled.X @ first[0]
            targets = targets.nearest(mapped, mapped, self.n_neighbors)
        return TripletLoss(pooled, pooled, targets, self.mu, self.margin or 1, self.n_impostors)

    def _steer(self, data: TwoViews, gradients: list[Floats]) -> list[Floats]:
        # Wa and Wb start equal and take the same steps, so they are one W.
        return [(gradients[0] + gradients[1]) / 2] * 2
