"""A fitted learner as plain arrays. Applying, saving and loading one needs NumPy alone.

Each of its steps maps rows to rows. A step's `widths` are those of a row before and after it.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError, unknown
from crossface.learners.rows import MISSING_VIEW, as_rows, row_blocks, rows_by_view
from crossface.memory import require_memory

METRICS = ("cosine", "euclidean")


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

# One step for every view, or each view's own.
Stage: TypeAlias = Step | Mapping[Any, Step]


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


class Projection:
    """The map from each view's features to the common space, and how rows compare there.

    Attributes:
        stages: Applied in order. Each is a step for all views, or a `{view: step}` mapping.
        views: The views that it knows. With none, it takes any.
        metric: `"cosine"`, or `"euclidean"` for minus the squared distance.
    """

    def __init__(
        self, stages: tuple[Stage, ...], views: tuple[Hashable, ...] = (), metric: str = "cosine"
    ) -> None:
        self.stages, self.views, self.metric = stages, views, metric
        if metric not in METRICS:
            raise unknown("metric", metric, METRICS)
        if not stages:
            raise InputError("a projection needs at least one step")
        for stage in stages:
            if isinstance(stage, Mapping) and (not stage or set(stage) != set(views)):
                raise InputError(f"a stage covers the views {list(stage)}, not {list(views)}")
        for view in views or (None,):
            if any(a.widths[1] != b.widths[0] for a, b in pairwise(self.steps(view))):
                raise InputError("a step of the projection doesn't fit the width of the one before")

    def steps(self, view: Hashable) -> list[Step]:
        """The steps that one view's rows go through."""
        if self.views and view not in self.views:
            raise InputError(MISSING_VIEW) if view is None else unknown("view", view, self.views)
        return [stage[view] if isinstance(stage, Mapping) else stage for stage in self.stages]

    def widths(self, view: Hashable) -> tuple[int, int]:
        """The width of a view's rows before and after the projection."""
        steps = self.steps(view)
        return steps[0].widths[0], steps[-1].widths[1]

    def transform(self, X: Any, view: Any = None) -> Floats:
        """Map rows to the common space. `view` is one label, or one a row."""
        if np.ndim(view) == 0:
            return self._apply(as_rows(X), view.item() if isinstance(view, np.generic) else view)
        parts = rows_by_view(X, view)
        if not parts:
            return self._apply(as_rows(X), next(iter(self.views), None))
        name, (source, _) = next(iter(parts.items()))
        mapped = np.empty((len(source), self.widths(name)[1]), source.dtype)
        for name, (source, rows) in parts.items():
            mapped[rows] = self._apply(source[rows], name)
        return mapped

    def _apply(self, X: Floats, view: Hashable) -> Floats:
        steps = self.steps(view)
        width, n_outputs = self.widths(view)
        if X.shape[1] != width:
            raise InputError(
                f"these rows have {X.shape[1]} features, and the model was fitted on {width}"
                f"{f' for view {view!r}' if self.views else ''}; use the same features as in fit"
            )
        require_memory(
            len(X) * n_outputs * X.itemsize, f"projecting {len(X):,} rows", "pass fewer at a time"
        )
        mapped = np.empty((len(X), n_outputs), X.dtype)
        for block in row_blocks(len(X), max(step.widths[1] for step in steps)):
            rows = X[block]
            for step in steps:
                rows = step(rows)
            mapped[block] = rows
        return mapped

    def compare(self, probes: Floats, gallery: Floats) -> Floats:
        """The (n_probes, n_gallery) scores of rows that are already in the common space."""
        require_memory(
            len(probes) * len(gallery) * probes.itemsize,
            f"a table of {len(probes):,} × {len(gallery):,} scores",
            "pass fewer probes at a time",
        )
        if self.metric == "cosine":
            return unit_rows(probes) @ unit_rows(gallery).T
        distances = squared_distances(probes, gallery)
        return np.negative(distances, out=distances)

    def after(self, earlier: "Projection") -> "Projection":
        """The projection that applies `earlier`, then this one, and compares as this one does."""
        return Projection(earlier.stages + self.stages, self.views or earlier.views, self.metric)

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """A header that JSON can hold, and the arrays that it names. Each array is there once."""
        named: dict[int, tuple[str, Floats]] = {}
        kinds = {step_type: kind for kind, step_type in STEP_KINDS.items()}

        def store(value: Any) -> str | float:
            if not isinstance(value, np.ndarray):
                return float(value)
            return named.setdefault(id(value), (f"array{len(named)}", value))[0]

        def describe(step: Step) -> dict[str, Any]:
            parts = {field.name: store(getattr(step, field.name)) for field in fields(step)}
            return {"kind": kinds[type(step)], **parts}

        stages = [
            [describe(stage[view]) for view in self.views]
            if isinstance(stage, Mapping)
            else describe(stage)
            for stage in self.stages
        ]
        header = {"metric": self.metric, "views": list(self.views), "stages": stages}
        return header, {name: np.ascontiguousarray(array) for name, array in named.values()}

    @classmethod
    def from_arrays(cls, header: Any, arrays: Mapping[str, Any]) -> "Projection":
        """The inverse of `to_arrays`. Raises `InputError` if the two don't make a projection."""
        try:
            views = tuple(header["views"])
            stages = tuple(
                {view: _read_step(step, arrays) for view, step in zip(views, stage, strict=True)}
                if isinstance(stage, list)
                else _read_step(stage, arrays)
                for stage in header["stages"]
            )
            projection = cls(stages, views, header["metric"])
            if len({projection.widths(view)[1] for view in views}) > 1:
                raise ValueError("the views end in different widths")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the stored projection is damaged ({error}); restore the file or train again"
            ) from error
        return projection


def _read_step(description: Any, arrays: Mapping[str, Any]) -> Step:
    step_type = STEP_KINDS[description["kind"]]
    parts: dict[str, Any] = {}
    for field in fields(step_type):
        if field.type is float:
            value = float(description[field.name])
            sound = math.isfinite(value)
        else:
            value = arrays[description[field.name]]
            # The extremes show any NaN or infinity, in a third of the time of testing each value.
            sound = value.dtype.kind == "f" and all(
                map(math.isfinite, (value.min(initial=0), value.max(initial=0)))
            )
        if not sound:
            raise ValueError(f"{field.name} isn't made of finite numbers")
        parts[field.name] = value
    return step_type(**parts)
