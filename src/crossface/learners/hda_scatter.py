"""HDA's scatter matrices, summed a batch of subjects at a time in memory that doesn't grow."""

import numpy as np

from crossface.arrays import Floats
from crossface.learners.cells import Cells, averaging
from crossface.learners.eigen import require_square
from crossface.learners.views import Views


class CrossViewScatter:
    """The sums behind the view means, S_W and, if asked for, S_B, for the views of `first`.

    Rows are summed about the view means so far, which each batch moves. So each row gains a column
    a view, with a 1 in its own: moving the means is then a linear map, which applies to the sums.
    """

    def __init__(self, first: Views, with_between: bool) -> None:
        self.views, self.width, self.with_between = first.names, first.width, with_between
        size = self.width + len(first)
        require_square(size, n_copies=8 + len(first))
        self._means = np.array([view.source[view.rows[0]] for view in first])
        self._equations = np.zeros((len(first) + 1, size))
        self._sums = np.zeros((len(first), size))
        self._within = np.zeros((size, size))
        self._in_views = np.zeros((len(first) * with_between, size, size))
        self._in_subjects = np.zeros((int(with_between), size, size))
        self.n_subjects = self.n_freedoms = 0

    def add(self, data: Views) -> None:
        """Take in all the samples of some new subjects, in some or all of the views."""
        codes = [self.views.index(name) for name in data.names]
        for batch in data.batches():
            views = np.repeat(codes, [len(view) for view in batch])
            X = np.zeros((len(views), self.width + len(self.views)), batch.dtype)
            parts = list(zip(codes, batch, batch.split(X), strict=True))
            for code, view, part in parts:
                np.subtract(view.X, self._means[code], out=part[:, : self.width])
                part[:, self.width + code] = 1
            cells = Cells(batch.subjects, views, len(self.views))
            self._equations += cells.mean_equations().astype(X.dtype) @ X
            moves = self._update_means()
            for code, _, part in parts:
                part[:, : self.width] -= moves[code].astype(X.dtype)
                self._sums[code] += np.ones(len(part), X.dtype) @ part
            residuals = cells.residuals(X)
            self._within += residuals.T @ residuals
            if self.with_between:
                self._add_between(cells, cells.means(X), batch.n_subjects)
            self.n_freedoms += cells.n_freedoms
        self.n_subjects += data.n_subjects

    def _update_means(self) -> Floats:
        """Solve for the view means, take the sums about them, and return how far they moved."""
        rows, views = np.hsplit(self._equations, [self.width])
        means = (self._means + np.linalg.lstsq(views, rows)[0]).astype(self._means.dtype)
        moves: Floats = means.astype(float) - self._means
        self._means = means
        squares = self._within, *self._in_views, *self._in_subjects
        for rows in self._equations, self._sums:
            _subtract(moves, rows)
        for square in squares:
            _subtract(moves, _subtract(moves, square).T)
        return moves

    def _add_between(self, cells: Cells, means: Floats, n_subjects: int) -> None:
        counts = cells.counts.astype(float)
        for code, squares in enumerate(self._in_views):
            squares += _scatter(means[cells.views == code], counts[cells.views == code])
        centers = averaging(cells.subjects, n_subjects, counts).astype(means.dtype) @ means
        weights = counts * np.bincount(cells.subjects, counts)[cells.subjects]
        self._in_subjects += _scatter(means - centers[cells.subjects], weights)

    def means(self, each_view: bool) -> Floats:
        """What to subtract from each view, as `Views.centering` has it."""
        if each_view:
            return self._means
        total, counts = np.split(self._sums.sum(axis=0), [self.width])
        return np.tile((total + counts @ self._means) / counts.sum(), (len(self.views), 1))

    def within(self, means: Floats) -> Floats:
        """S_W, once each view has lost its row of `means`."""
        return self._centered(self._within, means)

    def between(self, means: Floats) -> Floats:
        """S_B likewise: all pairs of cells, less those within a view and within a subject."""
        total, counts = self._sums.sum(axis=0), self._sums[:, self.width :].sum(axis=1)
        across_views = np.tensordot(counts.sum() - counts, self._in_views, 1)
        across_views += self._sums.T @ self._sums - np.outer(total, total)
        return self._centered(across_views - self._in_subjects[0], means) / float(counts.sum()) ** 2

    def _centered(self, scatter: Floats, means: Floats) -> Floats:
        moves = means.astype(float) - self._means
        return _subtract(moves, _subtract(moves, scatter.copy()).T)[: self.width, : self.width]


def _subtract(moves: Floats, rows: Floats) -> Floats:
    """Subtract `moves` from `rows` in place, weighted by the view counts in their last columns."""
    if moves.any():
        rows[:, : moves.shape[1]] -= rows[:, moves.shape[1] :] @ moves
    return rows


def _scatter(rows: Floats, weights: Floats) -> Floats:
    weighted: Floats = rows * np.sqrt(weights).astype(rows.dtype)[:, None]
    return weighted.T @ weighted
