"""The steps that a projection is made of.

Each maps rows to rows with NumPy alone. Its `widths` are those of a row before and after it.
"""

from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices


def _require(condition: bool, step: object) -> None:
    if not condition:
        raise ValueError(f"the parts of a {type(step).__name__} step don't fit together")


def squared_lengths(X: Floats) -> Floats:
    """The squared length of each row."""
    lengths: Floats = np.einsum("ij,ij->i", X, X)
    return lengths


def unit_rows(X: Floats) -> Floats:
    """Each row at length 1. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64))
    return X / np.where(lengths > 0, lengths, 1).astype(X.dtype)[:, None]


def squared_distances(X: Floats, Y: Floats) -> Floats:
    """The squared distance from each row of `X` to each row of `Y`."""
    # Far from the origin, the expansion below would lose the differences to rounding.
    origin = Y.mean(axis=0) if len(Y) else 0
    X, Y = X - origin, Y - origin
    distances = X @ Y.T
    distances *= -2
    distances += squared_lengths(X)[:, None]
    distances += squared_lengths(Y)
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True, eq=False)
class Center:
    """`x − mean`."""

    mean: Floats

    def __post_init__(self) -> None:
        _require(self.mean.ndim == 1, self)

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.mean), len(self.mean)

    def __call__(self, X: Floats) -> Floats:
        return X - self.mean


@dataclass(frozen=True, eq=False)
class Scale:
    """`x · factors`, column by column."""

    factors: Floats

    def __post_init__(self) -> None:
        _require(self.factors.ndim == 1, self)

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.factors), len(self.factors)

    def __call__(self, X: Floats) -> Floats:
        return X * self.factors


@dataclass(frozen=True, eq=False)
class Linear:
    """`x @ weights`."""

    weights: Floats

    def __post_init__(self) -> None:
        _require(self.weights.ndim == 2, self)

    @property
    def widths(self) -> tuple[int, int]:
        return self.weights.shape[0], self.weights.shape[1]

    def __call__(self, X: Floats) -> Floats:
        return X @ self.weights


@dataclass(frozen=True, eq=False)
class LowRank:
    """`scale · (x + x @ basis @ core @ basis.T)`: a d × d map that is never formed.

    `basis` is (d, r). `core` is (r, r), or (r,) for a diagonal.
    """

    basis: Floats
    core: Floats
    scale: float = 1.0

    def __post_init__(self) -> None:
        rank = self.basis.shape[1:]
        _require(len(rank) == 1 and self.core.shape in (rank, rank * 2), self)

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.basis), len(self.basis)

    def __call__(self, X: Floats) -> Floats:
        inside = X @ self.basis
        mapped = (inside * self.core if self.core.ndim == 1 else inside @ self.core) @ self.basis.T
        mapped += X
        mapped *= self.scale
        return mapped


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    """`exp(−‖x − z‖² / 2σ²)` for each row z of `anchors`."""

    anchors: Floats
    sigma: float

    def __post_init__(self) -> None:
        _require(self.anchors.ndim == 2 and self.sigma > 0, self)

    @property
    def widths(self) -> tuple[int, int]:
        return self.anchors.shape[1], self.anchors.shape[0]

    def __call__(self, X: Floats) -> Floats:
        values = squared_distances(X, self.anchors)
        values *= -0.5 / self.sigma / self.sigma
        return np.exp(values, out=values)


@dataclass(frozen=True, eq=False)
class SplitKernel:
    """A map for the Gaussian kernel whose linear term is exact, however few the anchors are.

    With `e(x) = exp(−‖x‖² / 2σ²)`, the kernel is `e(x) e(z) (1 + x·z/σ² + …)`. A row becomes the
    other terms' values at `anchors`, times `root`, beside `e(x) x / σ` for the linear one.
    """

    anchors: Floats
    root: Floats
    sigma: float

    def __post_init__(self) -> None:
        square = self.root.shape == self.anchors.shape[:1] * 2
        _require(self.anchors.ndim == 2 and square and self.sigma > 0, self)

    @property
    def widths(self) -> tuple[int, int]:
        return self.anchors.shape[1], sum(self.anchors.shape)

    def __call__(self, X: Floats) -> Floats:
        linear = X / self.sigma
        linear *= np.exp(-0.5 * squared_lengths(linear))[:, None]
        return np.hstack([nonlinear_terms(X, self.anchors, self.sigma) @ self.root, linear])


def nonlinear_terms(X: Floats, Z: Floats, sigma: float) -> Floats:
    """The Gaussian kernel's values, less its linear term. This too is a kernel."""
    X, Z = X / sigma, Z / sigma
    products, x, z = X @ Z.T, squared_lengths(X)[:, None] / 2, squared_lengths(Z) / 2
    values: Floats = np.exp(np.minimum(products - x - z, 0))
    values -= products * np.exp(-x) * np.exp(-z)
    return values


@dataclass(frozen=True, eq=False)
class PatchLayer:
    """`tanh(patch @ weights[p])` for each patch p of a row. `weights` is (patches, in, out)."""

    weights: Floats

    def __post_init__(self) -> None:
        _require(self.weights.ndim == 3, self)

    @property
    def widths(self) -> tuple[int, int]:
        n_patches, size, n_hidden = self.weights.shape
        return n_patches * size, n_patches * n_hidden

    def __call__(self, X: Floats) -> Floats:
        patches = X.reshape(len(X), *self.weights.shape[:2]).swapaxes(0, 1)
        codes: Floats = np.tanh(patches @ self.weights).swapaxes(0, 1)
        return codes.reshape(len(X), self.widths[1])


Step: TypeAlias = Center | Scale | Linear | LowRank | GaussianKernel | SplitKernel | PatchLayer

# The only kinds that a file can name.
STEP_KINDS: dict[str, type[Step]] = {
    "center": Center,
    "scale": Scale,
    "linear": Linear,
    "low_rank": LowRank,
    "gaussian_kernel": GaussianKernel,
    "split_kernel": SplitKernel,
    "patch_layer": PatchLayer,
}


def compress(rows: Floats, width: int) -> Floats:
    """A count sketch: each value is added, with a fixed random sign, to one of `width` sums.

    Rows that are short enough, or a width of 0, are left as they are.
    """
    if not 0 < width < rows.shape[1]:
        return rows
    sources, signs = _sketch(rows.shape[1], width)
    sums = np.empty((len(rows), width), rows.dtype)
    for row, out in zip(rows, sums, strict=True):
        np.einsum("ij,ij->j", row.take(sources), signs, out=out)
    return sums


@cache
def _sketch(length: int, width: int) -> tuple[Indices, Floats]:
    # Saved models depend on these draws. NumPy keeps a bit generator's raw stream fixed.
    draws = np.random.PCG64(length).random_raw(-(-length // width) * width)
    order = np.argsort(draws).reshape(-1, width)
    signs = np.where(order < length, np.where(draws[order] & 1, 1, -1), 0).astype(np.float32)
    return np.minimum(order, length - 1), signs


def condition(vectors: Floats, width: int) -> Floats:
    """Rows at unit length, and no wider than `width`. A width of 0 leaves them as they are."""
    return unit_rows(compress(vectors, width)) if width else vectors
