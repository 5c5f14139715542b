"""A fitted learner as plain arrays. Applying, saving and loading one needs NumPy alone."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import fields
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError, unknown
from crossface.learners.rows import MISSING_VIEW, as_rows, row_blocks, rows_by_view
from crossface.learners.steps import STEP_KINDS, Step, squared_distances, unit_rows
from crossface.memory import require_memory

METRICS = ("cosine", "euclidean")

# One step for every view, or each view's own.
Stage: TypeAlias = Step | Mapping[Any, Step]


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
