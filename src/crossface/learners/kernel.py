"""The kernel feature map that turns a linear learner into a kernel method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack

from crossface.arrays import Floats
from crossface.learners import projection
from crossface.learners.base import Learner, require_comparable
from crossface.learners.eigen import noise_floor
from crossface.learners.projection import GaussianKernel, Linear, Projection, SplitKernel, Step
from crossface.learners.views import Views
from crossface.memory import require_memory


@dataclass(eq=False, repr=False, kw_only=True)
class Kernelized(Learner):
    """Put first among a learner's bases to run it on the map `k(x, Z) K^(−1/2)`.

    The anchors Z are the training rows, or `max_anchors` of them at random (Nyström).
    """

    # Defaults for the subclasses that don't have these as parameters.
    anchors = "auto"
    center = False
    can_keep_every_direction: ClassVar[bool] = False

    kernel: str = "rbf"
    bandwidth: float = 2.0
    sigma: float | None = None
    max_anchors: int = 2000
    random_state: int | None = 0

    def solve(self, data: Views) -> Projection:
        if self.anchors == "shared":
            require_comparable(data, "anchors='shared'", "use anchors='own'")
        n_anchors = min(self.max_anchors, data.n_rows)
        require_memory(
            3 * data.n_rows * (n_anchors + data.given_width) * data.dtype.itemsize
            + 80 * n_anchors**2,
            f"a kernel map of {data.n_rows:,} rows on {n_anchors:,} anchors",
            "lower max_anchors",
        )
        centering = data.centering(self.center)
        centered = data.through(centering)
        stages: Sequence[projection.Stage]
        if data.comparable and self.anchors != "own":
            # Few anchors span few directions, so keep the linear term exact where that is allowed.
            split = self.can_keep_every_direction and self.get_params()["n_components"] is None
            stages = self._feature_map(centered.pooled().X, split)
        else:
            maps = (self._feature_map(view.X, split=False) for view in centered)
            stages = [data.each(steps) for steps in zip(*maps, strict=True)]
            centered = replace(centered, comparable=False)
        centered = centered.through(*stages)
        linear: Projection = super().solve(centered)  # type: ignore[safe-super]
        return linear.after(data.projection(centering, *stages))

    def _feature_map(self, rows: Floats, split: bool) -> list[Step]:
        """The steps to coordinates whose dot products are the kernel's values."""
        if len(rows) > self.max_anchors:
            random = np.random.default_rng(self.random_state)
            rows = rows[np.sort(random.choice(len(rows), self.max_anchors, replace=False))]
        exact = rows.astype(np.float64)
        if self.kernel == "linear":
            anchors, root = _inverse_root(exact @ exact.T, rows)
            return [Linear(anchors.T), Linear(root)]
        sigma = float(self.sigma or self.bandwidth * np.sqrt(2 * exact.var(axis=0).sum()) or 1)
        if split:
            return [
                SplitKernel(
                    *_inverse_root(projection.nonlinear_terms(exact, exact, sigma), rows), sigma
                )
            ]
        anchors, root = _inverse_root(GaussianKernel(exact, sigma)(exact), rows)
        return [GaussianKernel(anchors, sigma), Linear(root)]


def _inverse_root(gram: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The rows that span the others, and their K^(−1/2) up to a rotation, which changes no score.

    A pivoted Cholesky factor gives both, far more cheaply than eigenvectors would.
    """
    floor = gram.diagonal().max() * noise_floor(rows.dtype)
    factor, order, rank, _ = lapack.dpstrf(gram, tol=floor)
    if rank == 0:
        return rows[:1], np.ones((1, 1), rows.dtype)
    root = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    return rows[order[:rank] - 1], root.astype(rows.dtype)
