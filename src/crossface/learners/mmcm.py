"""Maximum-margin coupled mappings (Siena et al., 2013)."""

from collections.abc import Hashable

from crossface.errors import unknown
from crossface.learners.triplets.learner import TripletLearner
from crossface.learners.views import TwoViews


class MMCM(TripletLearner):
    """`MCM2L` with only one of its two hinge sums. It takes every parameter of `MCM2L`.

    Args:
        focal_view: The view whose samples are set against impostors of the other. None is the one
            whose name sorts last.
    """

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        focal_view: Hashable = None,
        mu: float = 0.4,
        margin: float | None = 0.25,
        n_neighbors: int | None = None,
        n_impostors: int | None = None,
        init: str = "auto",
        center: bool = True,
        metric: str = "cosine",
        solver: str = "lbfgs",
        regularization: float = 1.0,
        coupling: float = 1.0,
        step: float = 1e-9,
        max_step: float = 1e-6,
        max_iter: int = 200,
        tol: float = 1e-3,
    ) -> None:
        self.n_components = n_components
        self.focal_view = focal_view
        self.mu = mu
        self.margin = margin
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.init = init
        self.center = center
        self.metric = metric
        self.solver = solver
        self.regularization = regularization
        self.coupling = coupling
        self.step = step
        self.max_step = max_step
        self.max_iter = max_iter
        self.tol = tol

    def _focal_sides(self, data: TwoViews) -> tuple[bool, bool]:
        names = data.a.name, data.b.name
        focal = data.b.name if self.focal_view is None else self.focal_view
        if focal not in names:
            raise unknown("focal_view", focal, names)
        return focal == names[0], focal == names[1]
