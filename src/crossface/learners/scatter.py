"""HDA's scatter matrices, summed a batch of subjects at a time in memory that doesn't grow."""

import numpy as np

from crossface.arrays import Floats
from crossface.learners.eigen import require_square
from crossface.learners.views import TwoViews, View


class Moments:
    """The running weight, mean and scatter of weighted rows."""

    def __init__(self, width: int) -> None:
        self.weight = 0.0
        self.mean: Floats = np.zeros(width)
        self.scatter: Floats = np.zeros((width, width))

    def add(self, rows: Floats, weights: Floats) -> None:
        """Take in more rows. Each batch is centred first, so a far origin costs no precision."""
        weight = float(weights.sum())
        if weight == 0:
            return
        mean = (weights / weight).astype(rows.dtype) @ rows
        spread = rows - mean
        spread *= np.sqrt(weights).astype(rows.dtype)[:, None]
        self.scatter += spread.T @ spread
        move, share = mean - self.mean, weight / (self.weight + weight)
        if self.weight:
            self.scatter += np.outer(self.weight * share * move, move)
        self.mean = self.mean + share * move
        self.weight += weight

    def about(self, point: Floats) -> Floats:
        """`Σ w (x − point)(x − point)ᵀ`."""
        return self.scatter + np.outer(self.weight * (self.mean - point), self.mean - point)


def deviations(view: View, means: Floats, data: TwoViews) -> Floats:
    """Rows whose scatter is half the sum of the paired subjects' covariances in this view."""
    counts = view.counts[view.subjects]
    kept = (counts > 1) & data.paired[view.subjects]
    rows = means[view.subjects[kept]]
    rows -= view.X if kept.all() else view.X[kept]
    rows *= np.sqrt(0.5 / counts[kept]).astype(rows.dtype)[:, None]
    return rows


class CrossViewScatter:
    """The sums behind S_W and, if asked for, S_B.

    With `g_i = a_i − b_i`, S_W is `Σ g_i g_iᵀ` plus half of each subject's covariance in each
    view. Subtracting each view's own mean only moves every `g_i` by the same `gap`.
    """

    def __init__(self, width: int, with_between: bool) -> None:
        require_square(width, n_copies=10)
        self.covariances = np.zeros((width, width))
        self.gaps = Moments(width)
        self.paired_sum_a = np.zeros(width)
        self.between_sums = [Moments(width) for _ in range(3 * with_between)]
        self.row_sum = np.zeros(width)
        self.n_rows = self.n_subjects = self.n_paired_rows = 0

    def add(self, data: TwoViews) -> None:
        """Take in all the samples of some new subjects."""
        for batch in data.batches():
            a, b = (view.subject_means() for view in batch)
            na, nb = (view.counts.astype(float) for view in batch)
            paired, gaps = batch.paired, a - b
            for view, means, counts in (batch.a, a, na), (batch.b, b, nb):
                if len(spread := deviations(view, means, batch)):
                    self.covariances += spread.T @ spread
                self.row_sum += counts.astype(means.dtype) @ means
            self.gaps.add(gaps, paired.astype(float))
            self.paired_sum_a += a[paired].sum(axis=0, dtype=np.float64)
            terms = (a, na), (b, nb), (gaps, na * nb)
            for moments, (rows, weights) in zip(self.between_sums, terms, strict=False):
                moments.add(rows, weights)
            self.n_paired_rows += int((na + nb)[paired].sum())
        self.n_rows += data.n_rows
        self.n_subjects += data.n_subjects

    def means(self, each_view: bool) -> tuple[Floats, Floats]:
        """What to subtract from each view, as `TwoViews.centering` has it."""
        if not each_view:
            return self.row_sum / self.n_rows, self.row_sum / self.n_rows
        mean_a = self.paired_sum_a / self.gaps.weight
        return mean_a, mean_a - self.gaps.mean

    def within(self, gap: Floats) -> Floats:
        """S_W, once the views have been moved together by `gap`."""
        return self.covariances + self.gaps.about(gap)

    def between(self, gap: Floats) -> Floats:
        """S_B likewise: the sum over all pairs of subjects, less the pairs of one with itself."""
        a, b, same = self.between_sums
        every_pair = b.weight * a.about(b.mean + gap) + a.weight * b.scatter
        return (every_pair - same.about(gap)) / self.n_rows**2
