"""The baselines that pool the views' rows: none, PCA, LDA, MvDA, NCA, and their kernel forms."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from crossface.arrays import Floats
from crossface.learners import eigen, projection
from crossface.learners.base import SHARE_OF_VARIANCE, Learner, output_size
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Center, Linear, Projection
from crossface.learners.views import View, Views
from crossface.memory import require_memory


class Unlearnt(Learner):
    """Compares the features as they are: the baseline that every method should beat.

    Args:
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True

    def solve(self, data: Views) -> Projection:
        return data.projection(Center(np.zeros(data.width, data.dtype)), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class PCA(Learner):
    """Principal component analysis of the views pooled. It never forms d × d for d > N.

    Args:
        n_components: How many to keep, or below 1 the share of the variance. None keeps all.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True
    own_rules: ClassVar = {"n_components": SHARE_OF_VARIANCE}

    n_components: float | str | None = field(default=0.99, kw_only=False)

    def solve(self, data: Views) -> Projection:
        centering = data.centering(each_view=False)
        variances, axes = eigen.principal_axes(data.through(centering).pooled().X)
        size = output_size(self.n_components, data.n_subjects)
        if size is not None and size < 1:
            size = int(np.searchsorted(np.cumsum(variances), size * variances.sum())) + 1
        return data.projection(centering, Linear(axes[:, :size].copy()), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class KPCA(Kernelized, PCA):
    """`PCA` on a kernel feature map. The kernel's parameters are those of `KHDA`."""


def fisher_directions(samples: View, shrinkage: float, n_components: int | str | None) -> Floats:
    """The leading eigenvectors of S_W⁻¹ S_B, c − 1 at most, with S_W shrunk and made white."""
    means, dtype = samples.subject_means(), samples.X.dtype
    within = samples.X - means[samples.subjects]
    between = (means - samples.X.mean(axis=0)) * np.sqrt(samples.counts).astype(dtype)[:, None]
    whitener = eigen.shrunk_whitener(within.T @ within / len(samples), shrinkage, dtype)
    most = samples.n_subjects - 1
    size = min(output_size(n_components, samples.n_subjects) or most, most)
    return eigen.leading_directions(between.T @ between, whitener, size).astype(dtype)


@dataclass(eq=False, repr=False, kw_only=True)
class LDA(Learner):
    """Fisher's discriminant on the views pooled, as if they were one.

    Args:
        n_components: How many directions to keep, c − 1 at most.
        shrinkage: How far S_W is moved toward its mean eigenvalue times I, from 0 to 1.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True

    n_components: int | str | None = field(default=None, kw_only=False)
    shrinkage: float = 0.5

    def solve(self, data: Views) -> Projection:
        centering = data.centering(each_view=False)
        spanned, span = eigen.training_span(data.through(centering))
        weights = fisher_directions(spanned.pooled(), self.shrinkage, self.n_components)
        return data.projection(centering, *span, Linear(weights), metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class KDA(Kernelized, LDA):
    """`LDA` on a kernel feature map. The kernel's parameters are those of `KHDA`."""

    shrinkage: float = 0.8


@dataclass(eq=False, repr=False, kw_only=True)
class MvDA(Learner):
    """Multi-view discriminant analysis (Kan et al., 2012).

    It is LDA on the block rows `[x, 0, …]`, `[0, y, …]` and so on, with W then split by view.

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
        spanned, span = eigen.training_span(data.through(centering))
        balanced, sizes = eigen.at_unit_size(spanned)
        blocks = data.pooled(block_diag(*(view.X for view in balanced)))
        stacked = fisher_directions(blocks, self.shrinkage, self.n_components)
        weights = eigen.split_by_view(stacked, spanned)
        steps = data.each(Linear(W / size) for W, size in zip(weights, sizes, strict=True))
        return data.projection(centering, *span, steps, metric=self.metric)


@dataclass(eq=False, repr=False, kw_only=True)
class NCA(Learner):
    """scikit-learn's NCA (Goldberger et al., 2004), started from the principal components.

    Args:
        n_components: How many directions to keep. None keeps all that the training rows span.
        bandwidth: The distance over which a neighbour's weight falls by e at the start, in units
            of the root-mean-square distance between training rows.
        max_iter: The most iterations. Stopping early is NCA's only guard against overfitting.
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True

    n_components: int | str | None = field(default=None, kw_only=False)
    bandwidth: float = 0.15
    max_iter: int = 5

    def solve(self, data: Views) -> Projection:
        require_memory(48 * data.n_rows**2, f"NCA on {data.n_rows:,} rows", "use LMNN instead")
        components = PCA(None).solve(data)
        pooled = data.through(*components.stages).pooled()
        unit = self.bandwidth * float(2 * projection.squared_lengths(pooled.X).mean()) ** 0.5 or 1.0
        first = np.eye(pooled.width)[: output_size(self.n_components, data.n_subjects)]
        samples = pooled.holding(pooled.X / unit)
        self.loss_curve_ = [_expected_misses(samples, first)]

        def record(point: Floats, _: int) -> None:
            self.loss_curve_.append(_expected_misses(samples, point.reshape(first.shape)))

        weights = first
        if self.max_iter:
            nca = NeighborhoodComponentsAnalysis(
                init=first, max_iter=self.max_iter, callback=record
            )
            weights = nca.fit(samples.X, samples.subjects).components_
        self.n_iter_ = len(self.loss_curve_) - 1
        weights = (weights.T / unit).astype(data.dtype)
        return data.projection(*components.stages, Linear(weights), metric=self.metric)


def _expected_misses(samples: View, components: Floats) -> float:
    """NCA's objective, which scikit-learn only prints: how many rows pick another subject."""
    mapped = samples.X @ components.T.astype(samples.X.dtype)
    distances = projection.squared_distances(mapped, mapped)
    np.fill_diagonal(distances, np.inf)
    return float(softmax(-distances, axis=1)[samples.subjects[:, None] != samples.subjects].sum())
