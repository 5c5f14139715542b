"""The kernel feature map that turns a linear learner into its kernel twin."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import lapack

from crossface.arrays import Floats
from crossface.learners.base import Learner, require_comparable
from crossface.learners.eigen import noise_floor, principal_axes
from crossface.learners.projection import Projection, Stage
from crossface.learners.steps import GaussianKernel, KernelAndRest, Linear, Step
from crossface.learners.views import TwoViews
from crossface.memory import require_memory


class Kernelized(Learner):
    """Put first among a learner's bases to run it on the map `k(x, Z) K^(−1/2)`.

    The anchors Z are the training rows, or `max_anchors` of them at random (Nyström).
    """

    # A subclass that has no such parameter takes these.
    anchors = "auto"
    center = False
    can_keep_every_direction: ClassVar[bool] = False

    n_components: Any
    kernel: str
    bandwidth: float
    sigma: float | None
    max_anchors: int
    random_state: int | None

    def solve(self, data: TwoViews) -> Projection:
        if self.anchors == "shared":
            require_comparable(data, "anchors='shared'", "use anchors='own'")
        n_anchors = min(self.max_anchors, data.n_rows)
        require_memory(
            n_anchors * (3 * data.n_rows * data.dtype.itemsize + 80 * n_anchors),
            f"a kernel map of {data.n_rows:,} rows on {n_anchors:,} anchors",
            "lower max_anchors",
        )
        centering = data.centering(self.center)
        centered = data.through(centering)
        stages: tuple[Stage, ...]
        if data.comparable and self.anchors != "own":
            stages = values, root = self._feature_map(centered.pooled().X)
            if self.can_keep_every_direction and self.n_components is None:
                stages = _with_the_rest(values, root)
        else:
            (values_a, root_a), (values_b, root_b) = (self._feature_map(v.X) for v in centered)
            stages = data.each(values_a, values_b), data.each(root_a, root_b)
            centered = replace(centered, comparable=False)
        centered = centered.through(*stages)
        linear_twin: Projection = super().solve(centered)  # type: ignore[safe-super]
        return linear_twin.after(data.projection(centering, *stages))

    def _feature_map(self, rows: Floats) -> tuple[Step, Linear]:
        """The step to kernel values, and the step from those to orthonormal coordinates."""
        if len(rows) > self.max_anchors:
            random = np.random.default_rng(self.random_state)
            rows = rows[np.sort(random.choice(len(rows), self.max_anchors, replace=False))]
        exact = rows.astype(np.float64)
        sigma = self.sigma or self.bandwidth * float(np.sqrt(2 * exact.var(axis=0).sum())) or 1.0

        def values(anchors: Floats) -> Step:
            return GaussianKernel(anchors, sigma) if self.kernel == "rbf" else Linear(anchors.T)

        # A pivoted Cholesky factor gives K^(−1/2) up to a rotation, which no score sees. It is
        # far cheaper than eigenvectors, and drops the anchors that the others already span.
        gram = values(exact)(exact)
        floor = gram.diagonal().max() * noise_floor(rows.dtype)
        factor, order, rank, _ = lapack.dpstrf(gram, tol=floor)
        if rank == 0:
            return values(rows[:1]), Linear(np.ones((1, 1), rows.dtype))
        root = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
        return values(rows[order[:rank] - 1]), Linear(root.astype(rows.dtype))


def _with_the_rest(values: Step, root: Linear) -> tuple[Stage, ...]:
    """Few anchors span few of the features' directions, and new subjects differ in all of them."""
    if isinstance(values, GaussianKernel):
        basis = principal_axes(values.anchors)[1]
        if basis.shape[1] < len(basis):
            return (KernelAndRest(values.anchors, root.weights, basis, values.sigma),)
    return values, root
