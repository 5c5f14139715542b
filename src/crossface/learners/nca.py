"""Neighbourhood components analysis (Goldberger et al., 2004), on the views pooled."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from crossface.arrays import Floats
from crossface.learners.base import Learner
from crossface.learners.parameters import output_size
from crossface.learners.pca import PCA
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear, squared_distances, squared_lengths
from crossface.learners.views import View, Views
from crossface.memory import require_memory


@dataclass(eq=False, repr=False, kw_only=True)
class NCA(Learner):
    """scikit-learn's NCA on the views pooled, started from their principal components.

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
        unit = self.bandwidth * float(2 * squared_lengths(pooled.X).mean()) ** 0.5 or 1.0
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
    """NCA's objective, which scikit-learn only prints: how many rows pick a stranger."""
    mapped = samples.X @ components.T.astype(samples.X.dtype)
    distances = squared_distances(mapped, mapped)
    np.fill_diagonal(distances, np.inf)
    return float(softmax(-distances, axis=1)[samples.subjects[:, None] != samples.subjects].sum())
