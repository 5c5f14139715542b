"""The fit that every triplet method shares."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from crossface.arrays import Floats
from crossface.learners.base import Learner
from crossface.learners.descent import Descent, lbfgs, subgradient
from crossface.learners.eigen import view_sizes
from crossface.learners.projection import Projection
from crossface.learners.settings import output_size
from crossface.learners.steps import squared_lengths
from crossface.learners.triplets.loss import TripletLoss
from crossface.learners.triplets.start import make_start
from crossface.learners.triplets.targets import same_subject_pairs
from crossface.learners.views import TwoViews
from crossface.memory import require_memory


class TripletLearner(Learner):
    """Descends the triplet loss from a closed-form start. `MCM2L` describes the parameters."""

    n_components: int | str | None
    mu: float
    margin: float | None
    n_neighbors: int | None
    n_impostors: int | None
    init: str
    center: bool
    solver: str
    regularization: float
    coupling: float
    step: float
    max_step: float
    max_iter: int
    tol: float

    def solve(self, data: TwoViews) -> Projection:
        width = max(view.width for view in data)
        require_memory(
            data.dtype.itemsize * (6 * data.n_rows * width + 40 * min(width, data.n_rows) ** 2),
            f"{type(self).__name__} on {data.n_rows:,} × {width:,} features",
            "use float32, fewer rows, or fewer features (a PCA first)",
        )
        size = output_size(self.n_components, data.n_subjects)
        start = make_start(data, self.init, size, self.center)
        data, units = self._in_loss_units(start.data, start.weights)
        first = [W * unit for W, unit in zip(start.weights, units, strict=True)]
        descent = self._descend(data, first)
        if not descent.converged and self.max_iter:
            message = f"{type(self).__name__} was still improving at max_iter={self.max_iter}"
            warnings.warn(f"{message}; raise max_iter or tol", ConvergenceWarning, stacklevel=3)
        self.loss_curve_ = descent.values
        self.n_iter_ = len(descent.values) - 1
        weights = [W / unit for W, unit in zip(_split(descent.point, first), units, strict=True)]
        return data.projection(*start.stages(weights), metric=self.metric)

    def _in_loss_units(
        self, data: TwoViews, weights: Sequence[Floats]
    ) -> tuple[TwoViews, list[float]]:
        """Rescale so that strangers start about 1 apart, with inputs as long as outputs.

        Also returns what each view's weights must be multiplied by to fit the new rows.
        """
        if self.margin is None:
            return data, [1.0, 1.0]
        lengths = [squared_lengths(view.X @ W) for view, W in zip(data, weights, strict=True)]
        mean = float(np.concatenate(lengths).mean()) or 1.0
        rows = []
        for view, own in zip(data, lengths, strict=True):
            # A cosine ignores each row's length, so the loss shouldn't see it either.
            scale = np.maximum(own, 1e-6 * mean)[:, None] if self.metric == "cosine" else mean
            rows.append(view.X / (2 * scale) ** 0.5)
        units = [2**0.5 * size for size in view_sizes(data.holding(*rows))]
        for X, unit in zip(rows, units, strict=True):
            X /= unit
        return data.holding(*rows), units

    def _loss(self, data: TwoViews, first: Sequence[Floats]) -> TripletLoss:
        targets = same_subject_pairs(data.a.subjects, data.b.subjects)
        targets = targets.keep(*self._focal_sides(data))
        if self.n_neighbors:
            targets = targets.nearest(data.a.X @ first[0], data.b.X @ first[1], self.n_neighbors)
        return TripletLoss(data.a, data.b, targets, self.mu, self.margin or 1, self.n_impostors)

    def _focal_sides(self, data: TwoViews) -> tuple[bool, bool]:
        return True, True

    def _steer(self, data: TwoViews, gradients: list[Floats]) -> list[Floats]:
        """The direction of a step, given the gradients for Wa and Wb."""
        return gradients

    def _descend(self, data: TwoViews, first: Sequence[Floats]) -> Descent:
        loss, origin = self._loss(data, first), _join(first)

        def plain(point: Floats) -> tuple[float, Floats]:
            value, gradients = loss(_split(point, first))
            return value, _join(self._steer(data, gradients))

        if self.solver == "subgradient":
            return subgradient(plain, origin, self.max_iter, self.step, self.max_step)

        # The loss counts once for each subject in each view: it is more subjects, and not more
        # rows of the same ones, that should outweigh the pull toward the start.
        weight = 2 * data.n_subjects / max(loss.n_triplets, 1)
        stiffness = float(self.regularization)
        coupling = stiffness * float(self.coupling) * data.comparable

        def regularized(point: Floats) -> tuple[float, Floats]:
            value, gradient = plain(point)
            moved = point - origin
            value = weight * value + stiffness * float(moved @ moved)
            gradient = weight * gradient + 2 * stiffness * moved
            if coupling:
                apart = np.subtract(*np.split(point, 2))
                value += coupling * float(apart @ apart)
                gradient += 2 * coupling * np.concatenate([apart, -apart])
            return value, gradient

        return lbfgs(regularized, origin, self.max_iter, self.tol)


def _join(weights: Sequence[Floats]) -> Floats:
    return np.concatenate([W.ravel() for W in weights])


def _split(point: Floats, like: Sequence[Floats]) -> list[Floats]:
    return [
        part.reshape(W.shape) for part, W in zip(np.split(point, [like[0].size]), like, strict=True)
    ]
