"""A channel's centring and whitening, from subjects seen in several views or in one.

The scatter is HDA's S_W, to which a wide feature adds the scatter of the subjects themselves. That
part needs no pairs. Without it, and with every subject paired, the result is HDA's.

With `S = RᵀR`, whitening by `S + rI` makes the dot product of two samples proportional to
`x·y − (Rx)ᵀ (RRᵀ + rI)⁻¹ (Ry)`. Only dot products appear, so one Gram matrix and one
decomposition give a fold's scores at every ridge.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices
from crossface.learners.eigen import mean_eigenvalue, principal_axes, shrunk_whitener
from crossface.learners.projection import Center, Linear, LowRank, Projection, Stage
from crossface.learners.views import Cells, averaging
from crossface.training.cross_validation import Fold, Roster

# Ridges in units of the scatter's typical large eigenvalue, which suits any width and roster.
RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)

# Each term adds an axis to the model, and time to every image.
_MOST_TERMS_WITHOUT_PAIRS = 1000


class Scatter:
    """A roster's view means and scatter, as linear maps of its rows or of their Gram matrix.

    Attributes:
        mean_weights: The (n_views, n_rows) matrix that takes rows to their views' means.
    """

    def __init__(self, roster: Roster, total: float) -> None:
        self._paired = np.flatnonzero(roster.is_paired)
        pairs = roster.take(self._paired)
        self._cells = Cells(pairs.subjects, pairs.codes, len(roster.views))
        self._subjects = _subject_terms(roster, total)[: None if total else 0]

        single = np.flatnonzero(~roster.is_paired)
        shares = 1 / np.bincount(roster.cells)[roster.cells]
        weights = np.zeros((len(roster.views), len(roster)))
        weights[roster.codes[single], single] = shares[single]
        if len(pairs):
            sizes = np.bincount(self._cells.views, minlength=len(roster.views))
            weights[:, self._paired] = sizes[:, None] * self._cells.mean_weights()
        self.mean_weights: Floats = weights / np.bincount(roster.codes, shares)[:, None]

    def terms(self, X: Floats) -> Floats:
        """The rows R of `S = RᵀR`, from rows that have lost their views' means."""
        subjects: Floats = self._subjects.astype(X.dtype) @ X
        if not len(self._paired):
            return subjects
        paired = X if len(self._paired) == len(X) else X[self._paired]
        return np.concatenate([self._cells.residuals(paired), subjects])


def fit_whitening(vectors: Floats, roster: Roster, total: float, ridge: float) -> Projection:
    """Subtract each view's mean, and whiten by the scatter with a ridge."""
    scatter = Scatter(roster, total)
    means = scatter.mean_weights.astype(vectors.dtype) @ vectors
    stages: list[Stage] = [dict(zip(roster.views, map(Center, means), strict=True))]
    terms = scatter.terms(vectors - means[roster.codes])
    if len(terms) >= terms.shape[1]:
        square = terms.T @ terms
        added = ridge * _typical_eigenvalue(np.square(square).sum(), square.trace())
        shrinkage = added / (added + mean_eigenvalue(square))
        stages.append(Linear(shrunk_whitener(square, shrinkage, terms.dtype).astype(terms.dtype)))
    elif len(terms):
        values, axes = principal_axes(terms)
        added = ridge * _typical_eigenvalue(values @ values, values.sum())
        stages.append(LowRank(axes, ((1 + values / added) ** -0.5 - 1).astype(terms.dtype)))
    return Projection(tuple(stages), roster.views)


def held_out_scores(
    gram: Floats, roster: Roster, fold: Fold, total: float, ridges: Sequence[float]
) -> list[Floats]:
    """For each ridge, the cosines among a fold's test rows, whitened by its training rows."""
    rows, n_train = np.concatenate([fold.train, fold.test]), len(fold.train)
    scatter = Scatter(roster.take(fold.train), total)
    centered = _center(gram[np.ix_(rows, rows)], roster.codes[rows], scatter.mean_weights)
    products = scatter.terms(centered[:n_train])
    values, axes = np.linalg.eigh(scatter.terms(products[:, :n_train].T.copy()))
    values = np.maximum(values, 0)
    inside = products[:, n_train:].T @ axes
    unit = _typical_eigenvalue(values @ values, values.sum())
    scores = []
    for ridge in ridges:
        dots = centered[n_train:, n_train:] - (inside / (values + ridge * unit)) @ inside.T
        lengths = np.sqrt(np.maximum(dots.diagonal(), 1e-15))
        scores.append(dots / np.outer(lengths, lengths))
    return scores


def _subject_terms(roster: Roster, total: float) -> sparse.csr_array:
    """A term for each paired subject's mean, times `total`, and for each other image.

    Unpaired subjects weigh the same, and every subject's first term comes before any second one.
    """
    groups = np.where(roster.is_paired, -1 - roster.subjects, np.arange(len(roster)))
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(len(firsts))
    order = shuffled[np.argsort(roster.places[firsts[shuffled]], kind="stable")]
    owners = roster.subjects[firsts[order[:_MOST_TERMS_WITHOUT_PAIRS]]]
    factors = np.where(np.isin(owners, roster.paired), float(total), 1)
    weights = sparse.diags_array(factors * np.bincount(owners)[owners] ** -0.5)
    return sparse.csr_array(weights @ averaging(groups, len(firsts))[order[: len(owners)]])


def _typical_eigenvalue(squares: Any, trace: Any) -> float:
    return max(float(squares), 1e-30) / max(float(trace), 1e-15)


def _center(gram: Floats, codes: Indices, weights: Floats) -> Floats:
    """Subtract from each sample its view's mean over the training rows, which come first."""
    weights = weights.astype(gram.dtype)
    gram = gram - (weights @ gram[: weights.shape[1]])[codes]
    gram -= np.take(gram[:, : weights.shape[1]] @ weights.T, codes, axis=1)
    return gram
