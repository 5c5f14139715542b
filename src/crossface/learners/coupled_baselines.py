"""The baselines that learn one map a view, in closed form, and their kernel forms.

They are ridge CCA, coupled spectral regression (Lei and Li, 2009), and common discriminant feature
extraction (Lin and Tang, 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from crossface.arrays import Floats, Indices
from crossface.learners import eigen
from crossface.learners.base import Learner, output_size
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Center, Linear, Projection, squared_distances
from crossface.learners.rows import row_blocks
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class CCA(Learner):
    """Ridge CCA over all same-subject cross-view pairs, which are never listed.

    Args:
        n_components: How many pairs of directions to keep. None keeps all that are correlated.
        shrinkage: How far each covariance is moved toward its mean eigenvalue times I.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_two_views = True

    n_components: int | str | None = field(default=None, kw_only=False)
    shrinkage: float = 0.8

    def solve(self, data: Views) -> Projection:
        pairs = np.multiply(*(view.counts for view in data))
        shares = (pairs / pairs.sum()).astype(data.dtype)
        centering = data.each(Center(shares @ view.subject_means()) for view in data)
        spanned, span = eigen.training_span(data.through(centering))
        whiteners = []
        for view in spanned:
            # A row counts once for each pair that it is in.
            weights = (shares[view.subjects] / view.counts[view.subjects]).astype(data.dtype)
            rows = view.X * np.sqrt(weights)[:, None]
            whiteners.append(eigen.shrunk_whitener(rows.T @ rows, self.shrinkage, data.dtype))
        a, b = (view.subject_means() for view in spanned)
        cross = (a.T * shares) @ b
        left, correlations, right = np.linalg.svd(
            whiteners[0].T @ cross @ whiteners[1], full_matrices=False
        )
        rank = max(
            (correlations**2 > correlations[0] ** 2 * eigen.noise_floor(data.dtype)).sum(), 1
        )
        size = min(output_size(self.n_components, data.n_subjects) or rank, rank)
        steps = (
            Linear((whitener @ axes[:, :size]).astype(data.dtype))
            for whitener, axes in zip(whiteners, (left, right.T), strict=True)
        )
        return data.projection(centering, *span, data.each(steps), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class KCCA(Kernelized, CCA):
    """`CCA` on a kernel feature map. The parameters are those of `KMCM2L`."""

    center = True

    anchors: str = "own"


@dataclass(eq=False, repr=False, kw_only=True)
class CSR(Learner):
    """Coupled spectral regression: each view is regressed onto one code a subject.

    It minimises `‖Ta − X Wa‖²/Na + ‖Tb − Y Wb‖²/Nb + η‖Wa − Wb‖² + λ(‖Wa‖² + ‖Wb‖²)`, where T
    gives each subject its row of an orthonormal embedding in c − 1 dimensions. With K
    views, each has its own terms, and η / (K − 1) couples each pair.

    Args:
        n_components: Keep only this many of the outputs' principal components.
        ridge: λ, in units of the features' mean variance.
        coupling: η, in the same units. It is dropped when the views' columns differ.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
    """

    n_components: int | str | None = field(default=None, kw_only=False)
    ridge: float = 1.0
    coupling: float = 10.0
    center: bool = True

    def solve(self, data: Views) -> Projection:
        centering = data.centering(self.center)
        spanned, span = eigen.training_span(data.through(centering))
        weights = data.each(map(Linear, self.weights(spanned)))
        return data.projection(centering, *span, weights, metric=self.metric)

    def weights(self, data: Views) -> list[Floats]:
        """Each view's weights for centred rows."""
        covariances = [(view.X.T @ view.X).astype(np.float64) / len(view) for view in data]
        units = [eigen.mean_eigenvalue(covariance) for covariance in covariances]
        if data.comparable:
            units = [sum(units) / len(data)] * len(data)
        ridge = max(self.ridge, eigen.noise_floor(data.dtype))
        ridged = [C + ridge * u * np.eye(len(C)) for C, u in zip(covariances, units, strict=True)]
        # The centred identity is the embedding up to a rotation, which changes no score.
        targets = [v.subject_means().T * (v.counts / len(v)) for v in data]
        targets = [target - target.mean(axis=1, keepdims=True) for target in targets]
        if data.comparable:
            laplacian = (len(data) * np.eye(len(data)) - 1) / (len(data) - 1)
            pull = np.kron(self.coupling * units[0] * laplacian, np.eye(data.width))
            stacked = np.linalg.solve(block_diag(*ridged) + pull, np.concatenate(targets))
            weights = np.split(stacked, len(data))
        else:
            weights = [np.linalg.solve(A, B) for A, B in zip(ridged, targets, strict=True)]
        unit_free = np.concatenate([W * unit**0.5 for W, unit in zip(weights, units, strict=True)])
        axes = eigen.principal_axes(unit_free)[1]
        if size := output_size(self.n_components, data.n_subjects):
            kept = (W @ axes for W in weights)
            outputs = np.sum([W.T @ C @ W for W, C in zip(kept, covariances, strict=True)], axis=0)
            axes = axes @ eigen.spectrum(outputs)[1][:, :size]
        return [(W @ axes).astype(data.dtype) for W in weights]


@dataclass(eq=False, repr=False, kw_only=True)
class KCSR(Kernelized, CSR):
    """`CSR` on a kernel feature map. The kernel's parameters are those of `KMCM2L`."""

    anchors: str = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class CDFE(Learner):
    """One map a view, with `[Wa; Wb]` orthonormal, that minimises a sum of squared distances.

    The sum is the mean over same-subject cross-view pairs, minus α times the mean over the other
    cross-view pairs, plus β times a heat-kernel-weighted mean over neighbours inside each view.

    Args:
        n_components: How many directions to keep. None keeps those that lower the sum.
        alpha: α.
        beta: β.
        n_neighbors: How many neighbours a sample has in its own view; None for all.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_two_views = True

    n_components: int | str | None = field(default=None, kw_only=False)
    alpha: float = 0.6
    beta: float = 0.05
    n_neighbors: int | None = 5
    center: bool = True

    def solve(self, data: Views) -> Projection:
        centering = data.centering(self.center)
        spanned, span = eigen.training_span(data.through(centering))
        balanced, sizes = eigen.at_unit_size(spanned)
        gains, axes = eigen.spectrum(-self._cost(balanced))
        useful = max(int((gains > np.abs(gains).max() * eigen.noise_floor(data.dtype)).sum()), 1)
        size = output_size(self.n_components, data.n_subjects) or useful
        weights = eigen.split_by_view(axes[:, :size].astype(data.dtype), spanned)
        steps = data.each(Linear(W / size) for W, size in zip(weights, sizes, strict=True))
        return data.projection(centering, *span, steps, metric=self.metric)

    def _cost(self, data: Views) -> Floats:
        """The matrix M for which the sum is `trace(W.T @ M @ W)`."""
        a, b = data
        n_same = int(a.counts @ b.counts)
        # Every cross-view pair weighs `other`, and a same-subject pair `extra` more.
        other = -self.alpha / (len(a) * len(b) - n_same)
        extra = 1 / n_same - other
        blocks = []
        for view, facing in (a, b), (b, a):
            degrees = other * len(facing) + extra * facing.counts[view.subjects]
            blocks.append((view.X.T * degrees) @ view.X + self.beta * self._roughness(view.X))
        sums_a, sums_b = (view.subject_means() * view.counts[:, None] for view in data)
        cross = extra * sums_a.T @ sums_b + other * np.outer(sums_a.sum(0), sums_b.sum(0))
        return np.block([[blocks[0], -cross], [-cross.T, blocks[1]]])

    def _roughness(self, X: Floats) -> Floats:
        """The weighted mean of `(x − x')(x − x')ᵀ` over each row x and its neighbours x'."""
        rows, size = np.arange(len(X)), min(self.n_neighbors or len(X), len(X) - 1)
        neighbors, distances = nearest_others((X, X), (rows, rows), size)
        heat = np.exp(-distances / (distances.mean() or 1))
        places = np.repeat(rows, size), neighbors.ravel()
        graph = sparse.csr_array((heat.ravel() / heat.sum(), places), (len(X), len(X)))
        graph = graph + graph.T
        roughness: Floats = X.T @ (graph.sum(axis=1)[:, None] * X - graph @ X)
        return roughness


def nearest_others(
    points: Sequence[Floats], labels: Sequence[Indices], size: int
) -> tuple[Indices, Floats]:
    """For each of the first points, the `size` nearest of the second that have another label.

    Also returns their squared distances, which are infinite where there are too few.
    """
    focal, others = points
    nearest = np.empty((len(focal), size), np.intp)
    distances = np.empty((len(focal), size), focal.dtype)
    for rows in row_blocks(len(focal), len(others)):
        block = squared_distances(focal[rows], others)
        block[labels[0][rows, None] == labels[1]] = np.inf
        nearest[rows] = np.argpartition(block, size - 1, axis=1)[:, :size]
        distances[rows] = np.take_along_axis(block, nearest[rows], axis=1)
    return nearest, distances
