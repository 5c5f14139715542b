"""Check feature rows and their labels where they enter the layer."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError

BLOCK_VALUES = 1 << 23
MIN_BLOCK_ROWS = 256

MISSING_VIEW = (
    "view is missing; pass view=, with each row's view. In a Pipeline or a search, first call "
    "sklearn.set_config(enable_metadata_routing=True), then pass view= to its fit"
)


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that cut a table into blocks that are small, yet tall enough for a fast product."""
    height = max(BLOCK_VALUES // max(width, 1), MIN_BLOCK_ROWS)
    return (slice(start, min(start + height, n_rows)) for start in range(0, n_rows, height))


def as_rows(X: Any, name: str = "X") -> Floats:
    """`X` as a finite 2-D array of float32 or float64, copied only if it has to be."""
    try:
        rows = np.asarray(X)
        exact_in_single = rows.dtype.kind in "biuf" and np.can_cast(rows.dtype, np.float32)
        if rows.dtype.kind == "c":
            raise TypeError("complex numbers")
        rows = rows.astype(np.float32 if exact_in_single else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} isn't a dense table of real numbers; pass one row a sample, all of one width, "
            "and a sparse matrix as X.toarray()"
        ) from error
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise InputError(
            f"{name} has shape {rows.shape}; pass (samples, features), and one sample as x[None]"
        )
    for block in row_blocks(*rows.shape):
        finite = np.isfinite(rows[block]).all(axis=1)
        if not finite.all():
            row = block.start + finite.argmin()
            raise InputError(f"row {row} of {name} holds NaN or infinity; mend or drop that row")
    return rows


def is_by_view(X: Any) -> bool:
    """Whether `X` is `{view: rows}`. One kind of sparse matrix is a dict too."""
    return isinstance(X, Mapping) and not hasattr(X, "shape")


def rows_by_view(X: Any, view: Any) -> dict[Hashable, tuple[Floats, Indices]]:
    """For each view of some stacked rows, a table as wide as the view and its rows' places there.

    `X` may be a list of rows whose width depends on their view.
    """
    widths = None
    if isinstance(X, list | tuple) or getattr(X, "ndim", 2) == 1:
        with suppress(TypeError, ValueError):
            widths = np.array([len(row) for row in X])
            X = [np.pad(row, (0, n)) for row, n in zip(X, widths.max() - widths, strict=True)]
    X = as_rows(X)
    names, codes = encode_labels([view] * len(X) if np.ndim(view) == 0 else view, len(X), "view")
    found: dict[Hashable, tuple[Floats, Indices]] = {}
    for code, name in enumerate(names):
        rows = np.flatnonzero(codes == code)
        if widths is not None and np.ptp(widths[rows]):
            raise InputError(
                f"the rows of view {name!r} differ in width; pass rows all of one width"
            )
        found[name] = X[:, : None if widths is None else widths[rows[0]]], rows
    return found


def column_names(X: Any) -> list[str] | None:
    """A data frame's column names, if they are all text."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def encode_labels(labels: Any, n_rows: int, name: str) -> tuple[list[Hashable], Indices]:
    """The distinct labels in order, and each row's place among them."""
    labels = np.asarray(labels)
    if labels.shape != (n_rows,):
        raise InputError(f"{name} has shape {labels.shape} for {n_rows} rows; pass one label a row")
    missing = labels != labels
    if labels.dtype == object:
        missing |= np.array([label is None for label in labels], dtype=bool)
    if missing.any():
        raise InputError(f"row {missing.argmax()} of {name} has no label; label or drop that row")
    try:
        names, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"{name} mixes kinds of label; use all strings or all numbers") from error
    return names.tolist(), codes
