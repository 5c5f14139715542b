"""The input of every solver: rows by view, and by cell, which is one subject's rows in one view.

Whatever cells give is a linear combination of rows, so it applies to a Gram matrix too.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import InputError
from crossface.learners.projection import Center, Projection, Stage, Step
from crossface.learners.rows import (
    MISSING_VIEW,
    as_rows,
    encode_labels,
    is_by_view,
    row_blocks,
    rows_by_view,
)
from crossface.memory import require_memory


def averaging(groups: Indices, n_groups: int, weights: Floats | None = None) -> sparse.csr_array:
    """The matrix that takes rows to their groups' means; zeros for a group that has none."""
    shares = (1 if weights is None else weights) / np.bincount(groups, weights)[groups]
    return sparse.csr_array((shares, (groups, np.arange(len(groups)))), (n_groups, len(groups)))


class Cells:
    """The cells of some rows, in the order of their subjects. Subjects and views are codes.

    Attributes:
        subjects: Each cell's subject.
        views: Each cell's view.
        counts: Each cell's number of rows.
        n_freedoms: The rows of the subjects seen in several views, less one for each of them.
        n_terms: How many rows `residuals` returns.
    """

    def __init__(self, subjects: Indices, views: Indices, n_views: int) -> None:
        keys, self._of_row, self.counts = np.unique(
            subjects.astype(np.int64) * n_views + views, return_inverse=True, return_counts=True
        )
        self.subjects, self.views = np.divmod(keys, n_views)
        self._one_hot = np.eye(n_views)[self.views]
        self._averaging = averaging(self._of_row, len(keys))
        self._n_seen = n_seen = np.bincount(self.subjects)[self.subjects]
        self._spread_rows = np.flatnonzero(((n_seen > 1) & (self.counts > 1))[self._of_row])

        # Helmert's contrasts, each cell against its subject's earlier ones, give the scatter of
        # all m (m − 1) / 2 gaps between a subject's views from m − 1 rows.
        places = np.arange(len(keys)) - np.searchsorted(self.subjects, self.subjects)
        later = np.flatnonzero(places)
        term, back = np.nonzero(np.arange(n_views) <= places[later, None])
        place, m = places[later[term]], n_seen[later[term]]
        weights = np.where(back, -1 / place, 1) * np.sqrt(m * place / ((m - 1) * (place + 1)))
        self._gaps = sparse.csr_array(
            (weights, (term, later[term] - back)), (len(later), len(keys))
        )
        self.n_freedoms = int(self.counts[n_seen > 1].sum() - (places == 1).sum())
        self.n_terms = len(later) + len(self._spread_rows)

    def means(self, X: Floats) -> Floats:
        """Each cell's mean row."""
        means: Floats = self._averaging.astype(X.dtype) @ X
        return means

    def residuals(self, X: Floats) -> Floats:
        """The rows R of `S_W = RᵀR`: gaps between a subject's cells, then spreads inside them.

        S_W is the scatter of each row about its subject's mean in another view, averaged over the
        other views and over the cell, and halved.
        """
        means, cells = self.means(X), self._of_row[self._spread_rows]
        gaps: Floats = self._gaps.astype(X.dtype) @ means
        if not len(cells):
            return gaps
        spreads = means[cells]
        spreads -= X if len(cells) == len(X) else X[self._spread_rows]
        spreads *= np.sqrt(0.5 / self.counts[cells]).astype(X.dtype)[:, None]
        return np.concatenate([gaps, spreads])

    def mean_equations(self) -> Floats:
        """The matrix E for which `E @ X = 0` after subtracting each view's mean from its rows.

        Each view has an equation that minimises S_W's trace, so the means reflect only the gaps
        between views within subjects. The last equation centres those subjects on 0.
        """
        by_view = (self._gaps.T @ (self._gaps @ self._one_hot)).T
        on_cells = np.vstack([by_view, (self._n_seen > 1) / self._n_seen])
        equations: Floats = (on_cells / self.counts)[:, self._of_row]
        return equations

    def mean_weights(self) -> Floats:
        """The (n_views, n_rows) matrix that takes rows to their views' means."""
        equations = self.mean_equations()
        return np.linalg.pinv(equations @ self._one_hot[self._of_row], rcond=1e-10) @ equations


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
        means: Floats = averaging(self.subjects, self.n_subjects).astype(self.X.dtype) @ self.X
        return means

    def holding(self, X: Floats) -> "View":
        """The same samples with other features."""
        return View(self.name, X, np.arange(len(X)), self.subjects, self.n_subjects, X)


@dataclass(frozen=True, eq=False)
class Views:
    """Two or more views, with subjects numbered from 0 in the order of `subject_names`.

    `comparable` says that a column means the same in every view. `given_width` is the widest
    view's width as the user gave it, before any feature map.
    """

    views: tuple[View, ...]
    subject_names: list[Hashable]
    comparable: bool
    given_width: int

    def __iter__(self) -> Iterator[View]:
        return iter(self.views)

    def __len__(self) -> int:
        return len(self.views)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(view.name for view in self)

    @property
    def n_subjects(self) -> int:
        return len(self.subject_names)

    @property
    def n_rows(self) -> int:
        return sum(map(len, self))

    @property
    def width(self) -> int:
        """The widest view's width."""
        return max(view.width for view in self)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.views[0].source.dtype

    @property
    def subjects(self) -> Indices:
        """Each row's subject, view after view."""
        return np.concatenate([view.subjects for view in self])

    @property
    def paired(self) -> Mask:
        """Which subjects are in more than one view."""
        paired: Mask = np.count_nonzero([view.counts for view in self], axis=0) > 1
        return paired

    def cells(self) -> Cells:
        """The rows, view after view, grouped by subject and view."""
        return Cells(self.subjects, np.repeat(range(len(self)), [*map(len, self)]), len(self))

    def shared_subjects(self) -> dict[tuple[int, int], int]:
        """For each pair of views, by their indices, how many subjects are in both."""
        seen = enumerate(view.counts > 0 for view in self)
        return {(u, v): int((a & b).sum()) for (u, a), (v, b) in combinations(seen, 2)}

    def weakest_link(self) -> tuple[int, int, int]:
        """The weakest edge of the views' maximum spanning tree, as (n_shared, view, view)."""
        shared, linked, links = self.shared_subjects(), {0}, []
        while len(linked) < len(self):
            outward = [(n, u, v) for (u, v), n in shared.items() if (u in linked) != (v in linked)]
            links.append(max(outward))
            linked.update(links[-1][1:])
        return min(links)

    def require_linked(self, min_subjects: int) -> None:
        """Raise unless shared subjects link every view to the others, directly or in a chain."""
        n_shared, u, v = self.weakest_link()
        if n_shared < min_subjects:
            raise InputError(
                f"{n_shared} subject{' is' if n_shared == 1 else 's are'} in both "
                f"{self.names[u]!r} and {self.names[v]!r}"
                f"{', and no other view links them' * (len(self) > 2)}; "
                f"pass at least {min_subjects}, with the same label in both views"
            )

    def pooled(self, X: Floats | None = None) -> View:
        """All the views as one, with their own features or with `X`."""
        X = np.concatenate([view.X for view in self]) if X is None else X
        return View(None, X, np.arange(len(X)), self.subjects, self.n_subjects, X)

    def split(self, rows: Floats) -> list[Floats]:
        """Each view's part of an array that is ordered as `pooled` is."""
        return np.split(rows, np.cumsum([*map(len, self)])[:-1])

    def holding(self, features: Iterable[Floats]) -> "Views":
        """The same samples with other features, one array a view."""
        return replace(self, views=tuple(map(View.holding, self, features)))

    def through(self, *stages: Stage) -> "Views":
        """The same samples after some stages of a projection."""
        projection = self.projection(*stages)
        return self.holding(projection.transform(view.X, view.name) for view in self)

    def projection(self, *stages: Stage, metric: str = "cosine") -> Projection:
        """A projection for these views."""
        return Projection(stages, self.names, metric)

    def each(self, steps: Iterable[Step]) -> Stage:
        """The stage that gives each view its own step."""
        return dict(zip(self.names, steps, strict=True))

    def centering(self, each_view: bool) -> Stage:
        """The stage that subtracts each view's own mean, or else the mean of all rows.

        The views' means reflect only the gaps between views, and don't depend on which subjects
        each view has, or on their numbers of rows. If the columns don't correspond, gaps are
        undefined, so each view takes the mean of its own paired subjects.
        """
        if not each_view and not self.comparable:
            return self.each(Center(view.X.mean(axis=0)) for view in self)
        if not each_view:
            total = sum(view.X.sum(axis=0, dtype=np.float64) for view in self)
            return Center(np.asarray(total / self.n_rows, self.dtype))
        means: Any
        if self.comparable:
            parts = zip(self.split(self.cells().mean_weights().T), self, strict=True)
            means = sum(np.einsum("ik,ij->kj", weights, view.X) for weights, view in parts)
        else:
            subjects = (view.subject_means()[self.paired & (view.counts > 0)] for view in self)
            means = [rows.mean(axis=0, dtype=np.float64) for rows in subjects]
        return self.each(Center(mean.astype(self.dtype)) for mean in means)

    def of_subjects(self, chosen: Indices) -> "Views":
        """The samples of some subjects."""
        codes = np.full(self.n_subjects, -1)
        codes[chosen] = np.arange(len(chosen))

        def narrow(view: View) -> View:
            subjects = codes[view.subjects]
            kept = subjects >= 0
            return View(view.name, view.source, view.rows[kept], subjects[kept], len(chosen))

        names = [self.subject_names[subject] for subject in chosen]
        return replace(self, views=tuple(map(narrow, self)), subject_names=names)

    def batches(self) -> Iterator["Views"]:
        """The samples in batches of whole subjects, each of which is small in memory."""
        ends = np.cumsum(np.bincount(self.subjects))
        starts = [block.start for block in row_blocks(self.n_rows, self.width)]
        edges = np.unique([*np.searchsorted(ends, starts, side="right"), self.n_subjects])
        return (self.of_subjects(np.arange(*edges[k : k + 2])) for k in range(len(edges) - 1))


def parse_views(X: Any, y: Any, view: Any) -> Views:
    """Check either input form: stacked rows with a view label each, or one array a view."""
    if y is None:
        raise InputError("y is missing; pass each row's subject")
    parts = _from_mapping(X, y, view) if is_by_view(X) else _from_stack(X, y, view)
    if len(parts) < 2:
        found = f"1 view ({next(iter(parts))})" if parts else "0 views (no rows)"
        raise InputError(f"found {found}; pass rows of two or more")
    sources, places, labels = zip(*parts.values(), strict=True)
    names, codes = encode_labels(np.concatenate(labels), sum(map(len, labels)), "y")
    subjects = np.split(codes, np.cumsum([*map(len, labels)])[:-1])
    dtype, widths = np.result_type(*sources), {source.shape[1] for source in sources}
    views = (
        View(name, source.astype(dtype, copy=False), rows, own, len(names))
        for name, source, rows, own in zip(parts, sources, places, subjects, strict=True)
    )
    return Views(tuple(views), names, len(widths) == 1, max(widths))


_Parts = dict[Hashable, tuple[Floats, Indices, Any]]


def _from_stack(X: Any, y: Any, view: Any) -> _Parts:
    if view is None:
        raise InputError(MISSING_VIEW)
    parts = rows_by_view(X, view)
    names, codes = encode_labels(y, sum(len(rows) for _, rows in parts.values()), "y")
    labels = np.asarray(names)[codes]
    return {name: (source, rows, labels[rows]) for name, (source, rows) in parts.items()}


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
