"""Coupled spectral regression (Lei and Li, 2009), and its kernel twin."""

import numpy as np

from crossface.arrays import Floats
from crossface.learners.base import Learner
from crossface.learners.eigen import (
    mean_eigenvalue,
    noise_floor,
    principal_axes,
    spectrum,
    training_span,
)
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Projection
from crossface.learners.settings import output_size
from crossface.learners.steps import Linear
from crossface.learners.views import TwoViews


class CSR(Learner):
    """Coupled spectral regression: each view is regressed onto one code a subject.

    It minimises `‖Ta − X Wa‖²/Na + ‖Tb − Y Wb‖²/Nb + η‖Wa − Wb‖² + λ(‖Wa‖² + ‖Wb‖²)`, where T
    gives each subject its row of an orthonormal embedding in c − 1 dimensions.

    Args:
        n_components: Keep only this many of the outputs' principal components.
        ridge: λ, in units of the features' mean variance.
        coupling: η, in the same units. It is dropped when the views' columns differ.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
    """

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        ridge: float = 1.0,
        coupling: float = 10.0,
        center: bool = True,
        metric: str = "cosine",
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.coupling = coupling
        self.center = center
        self.metric = metric

    def solve(self, data: TwoViews) -> Projection:
        centering = data.centering(self.center)
        spanned, span = training_span(data.through(centering))
        weights = data.each(*map(Linear, self.weights(spanned)))
        return data.projection(centering, *span, weights, metric=self.metric)

    def weights(self, data: TwoViews) -> list[Floats]:
        """Wa and Wb for centred rows."""
        covariances = [(view.X.T @ view.X).astype(np.float64) / len(view) for view in data]
        units = [mean_eigenvalue(covariance) for covariance in covariances]
        if data.comparable:
            units = [sum(units) / 2] * 2
        ridge = max(self.ridge, noise_floor(data.dtype))
        ridged = [C + ridge * u * np.eye(len(C)) for C, u in zip(covariances, units, strict=True)]
        # The centred identity is the embedding but for a rotation, which no score sees.
        targets = [v.subject_means().T * (v.counts / len(v)) for v in data]
        targets = [target - target.mean(axis=1, keepdims=True) for target in targets]
        if data.comparable:
            pull = self.coupling * units[0] * np.eye(data.a.width)
            system = np.block([[ridged[0] + pull, -pull], [-pull, ridged[1] + pull]])
            stacked = np.linalg.solve(system, np.concatenate(targets))
            weights = np.split(stacked, 2)
        else:
            weights = [np.linalg.solve(A, B) for A, B in zip(ridged, targets, strict=True)]
        unit_free = np.concatenate([W * unit**0.5 for W, unit in zip(weights, units, strict=True)])
        axes = principal_axes(unit_free)[1]
        if size := output_size(self.n_components, data.n_subjects):
            Wa, Wb = (W @ axes for W in weights)
            outputs = Wa.T @ covariances[0] @ Wa + Wb.T @ covariances[1] @ Wb
            axes = axes @ spectrum(outputs)[1][:, :size]
        return [(W @ axes).astype(data.dtype) for W in weights]


class KCSR(Kernelized, CSR):
    """`CSR` on a kernel feature map. The kernel's parameters are those of `KMCM2L`."""

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        ridge: float = 1.0,
        coupling: float = 10.0,
        center: bool = True,
        metric: str = "cosine",
        kernel: str = "rbf",
        bandwidth: float = 2.0,
        sigma: float | None = None,
        anchors: str = "auto",
        max_anchors: int = 2000,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(n_components, ridge=ridge, coupling=coupling, center=center, metric=metric)
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.anchors = anchors
        self.max_anchors = max_anchors
        self.random_state = random_state
