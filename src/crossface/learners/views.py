"""The one value that solvers see: two views of the same subjects, parsed from either input form."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import InputError
from crossface.learners.projection import Projection, Stage
from crossface.learners.rows import MISSING_VIEW, as_rows, encode_labels, row_blocks
from crossface.learners.steps import Center, Step
from crossface.memory import require_memory


@dataclass(eq=False)
class View:
    """One view's samples: some `rows` of `source`, which is read only when `X` is asked for."""

    name: Hashable
    source: Floats
    rows: Indices
    subjects: Indices
    n_subjects: int
    _gathered: Floats | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    @property
    def X(self) -> Floats:
        if self._gathered is None:
            n_bytes = len(self) * self.width * self.source.itemsize
            require_memory(n_bytes, f"a copy of {len(self):,} rows", "train on fewer rows")
            self._gathered = self.source[self.rows]
        return self._gathered

    @property
    def counts(self) -> Indices:
        """How many samples each subject has."""
        return np.bincount(self.subjects, minlength=self.n_subjects)

    def subject_means(self) -> Floats:
        """Each subject's mean row; zeros for a subject that this view lacks."""
        shares = (1 / self.counts[self.subjects]).astype(self.source.dtype)
        places = (self.subjects, np.arange(len(self)))
        means: Floats = sparse.csr_array((shares, places), (self.n_subjects, len(self))) @ self.X
        return means

    def holding(self, X: Floats) -> "View":
        """The same samples with other features."""
        return View(self.name, X, np.arange(len(X)), self.subjects, self.n_subjects, X)


@dataclass(frozen=True, eq=False)
class TwoViews:
    """Two views, with subjects numbered from 0 in the order of `subject_names`.

    `comparable` says that a column means the same in both views. `given_width` is the wider
    view's width as the user gave it, before any feature map.
    """

    a: View
    b: View
    subject_names: list[Hashable]
    comparable: bool
    given_width: int

    def __iter__(self) -> Iterator[View]:
        return iter((self.a, self.b))

    @property
    def n_subjects(self) -> int:
        return len(self.subject_names)

    @property
    def n_rows(self) -> int:
        return len(self.a) + len(self.b)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.a.source.dtype

    @property
    def paired(self) -> Mask:
        """Which subjects are in both views."""
        return (self.a.counts > 0) & (self.b.counts > 0)

    def pooled(self) -> View:
        """Both views as one."""
        X = np.concatenate([self.a.X, self.b.X])
        subjects = np.concatenate([self.a.subjects, self.b.subjects])
        return View(None, X, np.arange(len(X)), subjects, self.n_subjects, X)

    def holding(self, Xa: Floats, Xb: Floats) -> "TwoViews":
        """The same samples with other features."""
        return replace(self, a=self.a.holding(Xa), b=self.b.holding(Xb))

    def through(self, *stages: Stage) -> "TwoViews":
        """The same samples after some stages of a projection."""
        projection = self.projection(*stages)
        return self.holding(*(projection.transform(view.X, view.name) for view in self))

    def projection(self, *stages: Stage, metric: str = "cosine") -> Projection:
        """A projection for these views."""
        return Projection(stages, (self.a.name, self.b.name), metric)

    def each(self, step_a: Step, step_b: Step) -> Stage:
        """The stage that gives each view its own step."""
        return {self.a.name: step_a, self.b.name: step_b}

    def centering(self, each_view: bool) -> Stage:
        """The stage that subtracts each view's own mean, or else the mean of all rows.

        A view's mean counts each subject of both views once. The two means then differ by the
        gap between the views alone, and not by who was seen more often in which.
        """
        if not each_view and not self.comparable:
            return self.each(*(Center(view.X.mean(axis=0)) for view in self))
        if not each_view:
            total = sum(view.X.sum(axis=0, dtype=np.float64) for view in self)
            return Center(np.asarray(total / self.n_rows, self.dtype))
        means = (view.subject_means()[self.paired].mean(0, dtype=np.float64) for view in self)
        return self.each(*(Center(mean.astype(self.dtype)) for mean in means))

    def of_subjects(self, chosen: Indices) -> "TwoViews":
        """The samples of some subjects."""
        codes = np.full(self.n_subjects, -1)
        codes[chosen] = np.arange(len(chosen))

        def narrow(view: View) -> View:
            subjects = codes[view.subjects]
            kept = subjects >= 0
            return View(view.name, view.source, view.rows[kept], subjects[kept], len(chosen))

        names = [self.subject_names[subject] for subject in chosen]
        return replace(self, a=narrow(self.a), b=narrow(self.b), subject_names=names)

    def batches(self) -> Iterator["TwoViews"]:
        """The samples in batches of whole subjects, each of which is small in memory."""
        ends = np.cumsum(self.a.counts + self.b.counts)
        starts = [block.start for block in row_blocks(self.n_rows, self.a.width)]
        edges = np.unique([*np.searchsorted(ends, starts, side="right"), self.n_subjects])
        return (self.of_subjects(np.arange(*edges[k : k + 2])) for k in range(len(edges) - 1))


def parse_views(X: Any, y: Any, view: Any, min_subjects: int = 2) -> TwoViews:
    """Check either input form: stacked rows with a view label each, or one array a view."""
    if y is None:
        raise InputError("y is missing; pass each row's subject")
    parts = _from_mapping(X, y, view) if isinstance(X, Mapping) else _from_stack(X, y, view)
    if len(parts) != 2:
        listed = ", ".join(str(name) for name in list(parts)[:5]) or "no rows"
        raise InputError(
            f"found {len(parts)} view{'s' * (len(parts) != 1)} ({listed}); pass rows of exactly two"
        )
    labels = [labels for _, _, labels in parts.values()]
    names, codes = encode_labels(np.concatenate(labels), sum(map(len, labels)), "y")
    dtype = np.result_type(*(source for source, _, _ in parts.values()))
    a, b = (
        View(name, source.astype(dtype, copy=False), rows, subjects, len(names))
        for (name, (source, rows, _)), subjects in zip(
            parts.items(), np.split(codes, [len(labels[0])]), strict=True
        )
    )
    data = TwoViews(a, b, names, a.width == b.width, max(a.width, b.width))
    if (n_paired := data.paired.sum()) < min_subjects:
        raise InputError(
            f"{n_paired} subject{' is' if n_paired == 1 else 's are'} in both {a.name!r} and "
            f"{b.name!r}; pass at least {min_subjects}, with the same label in both views"
        )
    return data


_Parts = dict[Hashable, tuple[Floats, Indices, Any]]


def _from_stack(X: Any, y: Any, view: Any) -> _Parts:
    if view is None:
        raise InputError(MISSING_VIEW)
    X = as_rows(X)
    subject_names, subjects = encode_labels(y, len(X), "y")
    labels = np.asarray(subject_names)[subjects]
    names, codes = encode_labels([view] * len(X) if np.ndim(view) == 0 else view, len(X), "view")
    places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {name: (X, rows, labels[rows]) for name, rows in zip(names, places, strict=False)}


def _from_mapping(X: Mapping[Any, Any], y: Any, view: Any) -> _Parts:
    if view is not None:
        raise InputError("the keys of X already name the views; leave view out")
    if not isinstance(y, Mapping) or set(y) != set(X):
        raise InputError(f"X has one array a view, so y needs the same keys: {list(X)}")
    parts: _Parts = {}
    for name in sorted(X, key=str):
        rows = as_rows(X[name], f"X[{name!r}]")
        encode_labels(y[name], len(rows), f"y[{name!r}]")
        plain_name = name.item() if isinstance(name, np.generic) else name
        parts[plain_name] = rows, np.arange(len(rows)), np.asarray(y[name])
    return parts
