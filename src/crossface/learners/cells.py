"""Rows grouped by subject and view, which is all that the view means and HDA's S_W depend on.

A cell is one subject's rows in one view. Every result here is a linear combination of rows, so it
applies to a Gram matrix as it does to features.
"""

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices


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
