"""Shared linear algebra: principal axes, shrinkage, whitening and generalised eigenvectors."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from crossface.arrays import Floats
from crossface.learners.projection import Linear, Stage, squared_lengths
from crossface.learners.views import Views
from crossface.memory import require_memory


def noise_floor(dtype: Any) -> float:
    """Eigenvalues below this share of the largest one are rounding error."""
    return 1e-6 if dtype == np.float32 else 1e-12


def require_square(size: int, n_copies: int = 6) -> None:
    """Raise unless an eigenproblem of this size fits in memory."""
    require_memory(
        n_copies * 8 * size**2,
        f"a {size:,} × {size:,} eigenproblem",
        "use fewer rows, or fewer features (a PCA with a small n_components first)",
    )


def spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """A symmetric matrix's eigenvalues, largest first, and its eigenvectors as columns."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64, copy=False))
    return values[::-1], np.ascontiguousarray(vectors[:, ::-1])


def principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """The non-zero eigenvalues of `rows.T @ rows` and their axes, from the smaller product.

    Rows of zeros give one axis of zeros, so that no later step is left without columns.
    """
    require_square(min(rows.shape))
    wide = rows.shape[1] > len(rows)
    values, vectors = spectrum(rows @ rows.T if wide else rows.T @ rows)
    if values[0] <= 0:
        return np.zeros(1), np.zeros((rows.shape[1], 1), rows.dtype)
    kept = values > values[0] * noise_floor(rows.dtype)
    values, vectors = values[kept], vectors[:, kept]
    if wide:
        return values, rows.T @ (vectors / np.sqrt(values)).astype(rows.dtype)
    return values, vectors.astype(rows.dtype)


def mean_eigenvalue(scatter: Floats) -> float:
    """The unit in which a scatter matrix is regularised; 1 for a matrix of zeros."""
    return float(np.trace(scatter)) / len(scatter) or 1.0


def shrinkage_target(shrinkage: float, mean: float, norm: Any, dtype: Any) -> float:
    """λ times the mean eigenvalue, kept above the rounding in a scatter of this Frobenius norm."""
    return max(shrinkage * mean, max(float(norm), mean) * noise_floor(dtype))


def shrunk_whitener(scatter: Floats, shrinkage: float, dtype: Any) -> Floats:
    """A W with `W.T @ S @ W = I`, for S = (1 − λ) scatter + λ · mean eigenvalue · I.

    It is S^(−1/2) up to a rotation, which changes no score. `dtype` is that of the scatter's rows.
    """
    shrunk = (1 - shrinkage) * scatter.astype(np.float64, copy=False)
    target = shrinkage_target(shrinkage, mean_eigenvalue(scatter), np.linalg.norm(shrunk), dtype)
    shrunk[np.diag_indices_from(shrunk)] += target
    whitener: Floats = lapack.dtrtri(np.linalg.cholesky(shrunk).T, overwrite_c=True)[0]
    return whitener


def leading_directions(between: Floats, whitener: Floats, size: int | None) -> Floats:
    """The leading eigenvectors of S⁻¹ `between`, with `W.T @ S @ W = I`, from S's whitener."""
    return whitener @ spectrum(whitener.T @ between @ whitener)[1][:, :size]


def training_span(data: Views) -> tuple[Views, tuple[Stage, ...]]:
    """The samples in no more columns than there are rows, and the stages that take them there.

    A closed form's solution lies in the span of the training rows, so nothing is lost.
    """
    stage: Stage
    if data.comparable and data.width > data.n_rows:
        stage = Linear(principal_axes(data.pooled().X)[1])
    elif not data.comparable and any(view.width > len(view) for view in data):
        stage = data.each(Linear(principal_axes(view.X)[1]) for view in data)
    else:
        require_square(sum(view.width for view in data))
        return data, ()
    return data.through(stage), (stage,)


def at_unit_size(data: Views) -> tuple[Views, list[float]]:
    """The samples divided by each view's root-mean-square row length, and those lengths.

    Views whose columns correspond share the mean of their lengths.
    """
    sizes = [float(squared_lengths(view.X).mean()) ** 0.5 or 1.0 for view in data]
    if data.comparable:
        sizes = [sum(sizes) / len(data)] * len(data)
    return data.holding(view.X / size for view, size in zip(data, sizes, strict=True)), sizes


def split_by_view(weights: Floats, data: Views) -> list[Floats]:
    """Each view's weights, from those of all the views' columns stacked."""
    return np.split(weights, np.cumsum([view.width for view in data])[:-1])
