"""Coupled spectral regression (Lei and Li, 2009), and its kernel twin."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag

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
from crossface.learners.parameters import output_size
from crossface.learners.projection import Projection
from crossface.learners.steps import Linear
from crossface.learners.views import Views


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
        spanned, span = training_span(data.through(centering))
        weights = data.each(map(Linear, self.weights(spanned)))
        return data.projection(centering, *span, weights, metric=self.metric)

    def weights(self, data: Views) -> list[Floats]:
        """Each view's weights for centred rows."""
        covariances = [(view.X.T @ view.X).astype(np.float64) / len(view) for view in data]
        units = [mean_eigenvalue(covariance) for covariance in covariances]
        if data.comparable:
            units = [sum(units) / len(data)] * len(data)
        ridge = max(self.ridge, noise_floor(data.dtype))
        ridged = [C + ridge * u * np.eye(len(C)) for C, u in zip(covariances, units, strict=True)]
        # The centred identity is the embedding but for a rotation, which no score sees.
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
        axes = principal_axes(unit_free)[1]
        if size := output_size(self.n_components, data.n_subjects):
            kept = (W @ axes for W in weights)
            outputs = np.sum([W.T @ C @ W for W, C in zip(kept, covariances, strict=True)], axis=0)
            axes = axes @ spectrum(outputs)[1][:, :size]
        return [(W @ axes).astype(data.dtype) for W in weights]


@dataclass(eq=False, repr=False, kw_only=True)
class KCSR(Kernelized, CSR):
    """`CSR` on a kernel feature map. The kernel's parameters are those of `KMCM2L`."""

    anchors: str = "auto"
