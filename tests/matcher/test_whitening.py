import numpy as np
import pytest
from numpy.testing import assert_allclose

from crossface import HDA
from crossface.learners.projection import unit_rows
from crossface.learners.views import Cells
from crossface.training.cross_validation import Fold, Roster
from crossface.training.whitening import RIDGES, fit_whitening, held_out_scores


def draw(width, n_views, n_single):
    """25 subjects in the gallery's view and some others, then subjects in one view each."""
    random = np.random.default_rng(width + n_views)
    counts = random.integers(3, size=(25, n_views))
    counts[:, -1] += 1
    counts[np.arange(25), np.arange(25) % (n_views - 1)] += 1
    single = np.eye(n_views, dtype=int)[np.arange(n_single) % n_views]
    counts = np.vstack([counts, single * random.integers(1, 4, size=(n_single, 1))])
    subjects, codes = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), n_views)
    X = sum(random.normal(size=(each.max() + 1, width))[each] for each in (subjects, codes))
    X += random.normal(size=X.shape) * np.geomspace(3, 0.3, width)
    return X, Roster(subjects, codes, tuple("abcd")[:n_views], np.zeros(len(X), bool))


def cosines(projection, X, roster):
    mapped = unit_rows(projection.transform(X, np.take(roster.views, roster.codes)))
    return mapped @ mapped.T


@pytest.mark.parametrize("total", [False, True])
@pytest.mark.parametrize(("width", "n_views"), [(8, 2), (300, 2), (8, 3), (300, 4)])
@pytest.mark.parametrize("first_trained", [7, 25])
def test_the_gram_matrix_gives_the_fitted_scores(width, n_views, total, first_trained):
    X, roster = draw(width, n_views, 20)
    fold = Fold.where(roster.subjects >= first_trained, roster.subjects < 7)
    path = held_out_scores(X @ X.T, roster, fold, total, RIDGES)
    for ridge, found in zip(RIDGES, path, strict=True):
        fitted = fit_whitening(X[fold.train], roster.take(fold.train), total, ridge)
        assert_allclose(found, cosines(fitted, X[fold.test], roster.take(fold.test)), atol=1e-7)


@pytest.mark.parametrize(("width", "n_views"), [(8, 2), (300, 2), (8, 3), (300, 4)])
def test_on_pairs_alone_it_is_hda(width, n_views):
    X, roster = draw(width, n_views, 0)
    cells = Cells(roster.subjects, roster.codes, n_views)
    terms = cells.residuals(X - (cells.mean_weights() @ X)[roster.codes])
    values = np.linalg.eigvalsh(terms.T @ terms)
    odds = 0.3 * (values @ values / values.sum()) / values.mean()
    hda = HDA(shrinkage=odds / (1 + odds))
    hda.fit(X, roster.subjects, view=np.take(roster.views, roster.codes))
    ours = fit_whitening(X, roster, total=False, ridge=0.3)
    assert_allclose(cosines(ours, X, roster), cosines(hda.projection_, X, roster), atol=1e-7)


@pytest.mark.parametrize("width", [8, 300])
def test_without_pairs_each_person_weighs_the_same_in_the_means_and_the_scatter(width):
    X, roster = draw(width, 2, 30)
    X, roster = X[~roster.is_paired], roster.take(~roster.is_paired)
    weights, centred = 1 / np.bincount(roster.subjects)[roster.subjects], X.copy()
    for own in map(roster.in_view, roster.views):
        centred[own] -= np.average(X[own], axis=0, weights=weights[own])
    scatter = (centred.T * weights) @ centred
    scatter += 0.3 * np.square(scatter).sum() / scatter.trace() * np.eye(width)
    dots = centred @ np.linalg.solve(scatter, centred.T)
    literal = dots / np.sqrt(np.outer(dots.diagonal(), dots.diagonal()))
    assert_allclose(cosines(fit_whitening(X, roster, True, 0.3), X, roster), literal, atol=1e-7)
