"""Where the descent begins: the coordinates that it works in, and the first weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.arrays import Floats
from crossface.learners.base import require_comparable
from crossface.learners.csr import CSR
from crossface.learners.eigen import principal_axes, training_span
from crossface.learners.hda import HDA, between_axes
from crossface.learners.projection import Projection, Stage
from crossface.learners.steps import Linear, LowRank, Step
from crossface.learners.trial import clear_winner
from crossface.learners.views import Views

_RIDGES = (1.0, 0.1, 0.01, 0.001)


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
    The candidates run from cautious to bold, and each must clearly beat the one before.
    """
    candidates: list[float | None] = [None, *_RIDGES] if data.comparable else [*_RIDGES]

    def solve(ridge: float | None, fitted: Views) -> Projection:
        learner = HDA(center=center) if ridge is None else CSR(ridge=ridge, center=center)
        return learner.solve(replace(fitted, comparable=ridge is None))

    return candidates[clear_winner(data, [partial(solve, ridge) for ridge in candidates])]
