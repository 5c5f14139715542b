"""The fit that every triplet method shares, from a closed-form start; and LMNN, the simplest."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from crossface.arrays import Floats
from crossface.learners.base import Learner, output_size, require_comparable
from crossface.learners.coupled_baselines import CSR
from crossface.learners.descent import Descent, Objective, lbfgs
from crossface.learners.eigen import at_unit_size, principal_axes, training_span
from crossface.learners.hda import HDA, between_axes
from crossface.learners.held_out import clear_winner
from crossface.learners.projection import Linear, LowRank, Projection, Stage, Step, squared_lengths
from crossface.learners.triplet_loss import TripletLoss, same_subject_pairs
from crossface.learners.views import Views
from crossface.memory import require_memory

_RIDGES = (1.0, 0.1, 0.01, 0.001)
# A loss for each pair of views, by their indices.
Losses: TypeAlias = dict[tuple[int, int], TripletLoss]


@dataclass(frozen=True, eq=False)
class Start:
    """`data` is the samples after `front`, then `span`. `weights` has each view's W."""

    data: Views
    front: tuple[Stage, ...]
    span: tuple[Stage, ...]
    weights: Sequence[Floats]
    keeps_every_direction: bool

    def stages(self, weights: Sequence[Floats]) -> tuple[Stage, ...]:
        """The whole projection, with learnt weights in place of the first ones."""
        steps: list[Step]
        if self.keeps_every_direction and self.span and isinstance(span := self.span[0], Linear):
            # No gradient leaves the training span, so what lies outside it passes unchanged.
            steps = [LowRank(span.weights, W - np.eye(len(W), dtype=W.dtype)) for W in weights]
            return *self.front, self.data.each(steps)
        return *self.front, *self.span, self.data.each(map(Linear, weights))


def make_start(data: Views, init: str, size: int | None, center: bool) -> Start:
    """The start called `init`, with `size` outputs at most."""
    regression = CSR(size)
    if init == "auto":
        ridge = _ridge_for_separate_maps(data, center)
        init = "hda" if ridge is None else "csr"
        if ridge is not None:
            data, regression = replace(data, comparable=False), CSR(size, ridge=ridge)
    if init != "csr":
        require_comparable(data, f"init={init!r}", "use init='csr'")
    front = HDA(center=center).solve(data).stages if init == "hda" else (data.centering(center),)
    data, span = training_span(data.through(*front))
    if init == "csr":
        return Start(data, front, span, regression.weights(data), keeps_every_direction=False)
    if size is None:
        weights = np.eye(data.width, dtype=data.dtype)
    elif init == "hda":
        weights = between_axes(data, size)
    else:
        weights = principal_axes(data.pooled().X)[1][:, :size]
    return Start(data, front, span, [weights] * len(data), keeps_every_direction=size is None)


def _ridge_for_separate_maps(data: Views, center: bool) -> float | None:
    """The ridge for a CSR start with one map a view, or None where HDA's shared map will do.

    Equal widths don't prove that the columns correspond: two networks may both give 128 values.
    The candidates go from most to least regularised, and each must clearly beat the one before.
    """
    candidates: list[float | None] = [None, *_RIDGES] if data.comparable else [*_RIDGES]

    def solve(ridge: float | None, fitted: Views) -> Projection:
        learner = HDA(center=center) if ridge is None else CSR(ridge=ridge, center=center)
        return learner.solve(replace(fitted, comparable=ridge is None))

    return candidates[clear_winner(data, [partial(solve, ridge) for ridge in candidates])]


@dataclass(eq=False, repr=False, kw_only=True)
class TripletLearner(Learner):
    """Descends the triplet loss from a closed-form start. `MCM2L` describes the parameters."""

    # Defaults for the subclasses that don't have these as parameters.
    init, center, coupling = "pca", False, 0.0

    n_components: int | str | None = field(default=None, kw_only=False)
    mu: float = 0.4
    margin: float | None = 0.25
    n_neighbors: int | None = None
    regularization: float = 1.0
    max_iter: int = 200
    tol: float = 1e-3

    def solve(self, data: Views) -> Projection:
        width, n_weights = data.width, len(data) * min(data.width, data.n_rows) ** 2
        require_memory(
            data.dtype.itemsize * (6 * data.n_rows * width + 20 * n_weights),
            f"{type(self).__name__} on {data.n_rows:,} × {width:,} features",
            "use float32, fewer rows, or fewer features (a PCA first)",
        )
        size = output_size(self.n_components, data.n_subjects)
        start = make_start(data, self.init, size, self.center)
        data, units = self._in_loss_units(start.data, start.weights)
        first = [W * unit for W, unit in zip(start.weights, units, strict=True)]
        descent = self._descend(data, first)
        if not descent.converged and self.max_iter:
            message = f"{type(self).__name__} was still improving when it reached max_iter"
            warnings.warn(f"{message}; raise max_iter or tol", ConvergenceWarning, stacklevel=2)
        self.loss_curve_ = descent.values
        self.n_iter_ = len(descent.values) - 1
        weights = [W / unit for W, unit in zip(_split(descent.point, first), units, strict=True)]
        return data.projection(*start.stages(weights), metric=self.metric)

    def _in_loss_units(self, data: Views, weights: Sequence[Floats]) -> tuple[Views, list[float]]:
        """Rescale so that impostors start about 1 apart, with inputs as long as outputs.

        Also returns what each view's weights must be multiplied by to fit the new rows.
        """
        if self.margin is None:
            return data, [1.0] * len(data)
        lengths = [squared_lengths(view.X @ W) for view, W in zip(data, weights, strict=True)]
        mean = float(np.concatenate(lengths).mean()) or 1.0
        rows = []
        for view, own in zip(data, lengths, strict=True):
            # A cosine ignores each row's length, so the loss should too.
            scale = np.maximum(own, 1e-6 * mean)[:, None] if self.metric == "cosine" else mean
            rows.append(view.X / (2 * scale) ** 0.5)
        data, sizes = at_unit_size(data.holding(rows))
        return data.holding(view.X / 2**0.5 for view in data), [2**0.5 * size for size in sizes]

    @abstractmethod
    def _losses(self, data: Views, first: Sequence[Floats]) -> Losses:
        """The losses to add up, given each view's first weights."""

    def _step_direction(self, data: Views, gradients: list[Floats]) -> list[Floats]:
        """The direction of a step, given the gradient for each view's weights."""
        return gradients

    def _objective(self, data: Views, first: Sequence[Floats], losses: Losses) -> Objective:
        """The sum of the losses, as a function of all the weights in one vector."""

        def plain(point: Floats) -> tuple[float, Floats]:
            weights, value = _split(point, first), 0.0
            gradients = [np.zeros_like(W) for W in weights]
            for pair, loss in losses.items():
                part, slopes = loss([weights[place] for place in pair])
                value += part
                for place, slope in zip(pair, slopes, strict=True):
                    gradients[place] += slope
            return value, join(self._step_direction(data, gradients))

        return plain

    def _descend(self, data: Views, first: Sequence[Floats]) -> Descent:
        losses, origin = self._losses(data, first), join(first)
        plain = self._objective(data, first, losses)
        # The loss counts once for each subject in each view. So more subjects weaken the
        # regularisation, and more rows of the same subjects don't.
        weight = len(data) * data.n_subjects / max(sum(s.n_triplets for s in losses.values()), 1)
        stiffness = float(self.regularization)
        coupling = stiffness * float(self.coupling) * data.comparable * len(data) / (len(data) - 1)

        def regularized(point: Floats) -> tuple[float, Floats]:
            value, gradient = plain(point)
            moved = point - origin
            value = weight * value + stiffness * float(moved @ moved)
            gradient = weight * gradient + 2 * stiffness * moved
            if coupling:
                by_view = point.reshape(len(data), -1)
                apart = (by_view - by_view.mean(axis=0)).ravel()
                value += coupling * float(apart @ apart)
                gradient += 2 * coupling * apart
            return value, gradient

        return lbfgs(regularized, origin, self.max_iter, self.tol)


def join(weights: Sequence[Floats]) -> Floats:
    """Every view's weights as one vector."""
    return np.concatenate([W.ravel() for W in weights])


def _split(point: Floats, like: Sequence[Floats]) -> list[Floats]:
    parts = np.split(point, np.cumsum([W.size for W in like])[:-1])
    return [part.reshape(W.shape) for part, W in zip(parts, like, strict=True)]


@dataclass(eq=False, repr=False, kw_only=True)
class LMNN(TripletLearner):
    """Large-margin nearest neighbours (Weinberger and Saul, 2009): one map for every view.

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
