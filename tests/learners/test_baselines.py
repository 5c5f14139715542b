"""Each baseline against scikit-learn, or its objective written out with every pair listed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, eigh, helmert
from scipy.spatial.distance import cdist
from sklearn import cross_decomposition, decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from crossface.learners import make_learner
from tests.learners.samples import (
    assert_same_metric,
    draw_views,
    linear_part,
    ragged,
    scores,
    stacked_weights,
)


def shrink(matrix, share):
    return (1 - share) * matrix + share * np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def centered(samples):
    return samples.map(lambda rows: rows - rows.mean(axis=0))


def listed_pairs(samples):
    X, Y, ya, yb = samples.arrays()
    i, j = np.nonzero(ya[:, None] == yb)
    return X[i], Y[j]


def test_none_compares_the_features_as_they_are():
    samples = ragged()
    X, Y, *_ = samples.arrays()
    assert_allclose(scores(make_learner("none").fit(*samples), samples), cosine_similarity(X, Y))
    euclidean = make_learner("none", metric="euclidean").fit(*samples)
    assert_allclose(scores(euclidean, samples), -cdist(X, Y, "sqeuclidean"))


@pytest.mark.parametrize("width", [6, 80])
@pytest.mark.parametrize("n_components", [3, 0.8, 0.99])
def test_pca_is_scikit_learns(width, n_components):
    X, y, view = ragged((width, width)).stacked()
    ours = make_learner("pca", n_components=n_components).fit_transform(X, y, view)
    assert_same_metric(ours, decomposition.PCA(n_components, svd_solver="full").fit_transform(X))


def test_lda_is_scikit_learns():
    X, y, view = ragged().stacked()
    ours = make_learner("lda", n_components=3, shrinkage=0).fit(X, y, view)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(X, y)
    assert_same_metric(linear_part(ours, "a"), theirs.scalings_[:, :3])


def test_lda_shrinks_the_within_scatter_and_stops_at_one_fewer_than_the_subjects():
    X, y, view = draw_views(4).stacked()
    means = np.array([X[y == subject].mean(axis=0) for subject in y])
    within, between = np.cov((X - means).T, bias=True), np.cov(means.T, bias=True)
    ours = make_learner("lda", n_components=5, shrinkage=0.4).fit(X, y, view)
    assert_same_metric(linear_part(ours, "b"), eigh(between, shrink(within, 0.4))[1][:, -3:])


def test_mvda_is_lda_on_block_rows():
    samples = draw_views(widths=(4, 5))
    samples.X["b"][:] += np.random.default_rng(0).normal(size=samples.X["b"].shape)
    X, Y, ya, yb = centered(samples).arrays()
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(block_diag(X, Y), [*ya, *yb])
    ours = make_learner("mvda", n_components=3, shrinkage=0).fit(*samples)
    assert_same_metric(stacked_weights(ours), theirs.scalings_[:, :3])


def test_nca_is_scikit_learns_on_rescaled_principal_components():
    X, y, view = draw_views().stacked()
    rows = decomposition.PCA().fit_transform(X) / (0.5 * np.sqrt(2 * X.var(axis=0).sum()))
    theirs = NeighborhoodComponentsAnalysis(init=np.eye(6)[:3], max_iter=4).fit_transform(rows, y)
    ours = make_learner("nca", n_components=3, bandwidth=0.5, max_iter=4).fit(X, y, view)
    assert_same_metric(ours.transform(X, view), theirs, atol=1e-5)
    assert ours.n_iter_ == 4
    assert np.all(np.diff(ours.loss_curve_) < 0)


@pytest.mark.parametrize("widths", [(6, 6), (5, 7)])
def test_csr_is_the_least_squares_solution_of_its_objective(widths):
    samples = draw_views(5, widths, ([1, 2, 3, 2, 2], [3, 1, 2, 2, 4]))
    model = make_learner("csr", ridge=0.3, coupling=2, center=False).fit(*samples)
    shared = widths[0] == widths[1]
    pooled_mean = samples.stacked()[0].mean(axis=0) if shared else None
    X, Y, ya, yb = samples.map(lambda r: r - (pooled_mean if shared else r.mean(axis=0))).arrays()
    units = [np.mean(X**2), np.mean(Y**2)]
    units = [np.mean(units)] * 2 if shared else units
    T = helmert(5).T
    terms = [
        block_diag(X / len(X) ** 0.5, Y / len(Y) ** 0.5),
        np.diag(np.sqrt(0.3 * np.repeat(units, widths))),
        *[np.sqrt(2 * units[0]) * np.hstack([np.eye(6), -np.eye(6)])] * shared,
    ]
    design = np.concatenate(terms)
    wanted = np.zeros((len(design), 4))
    wanted[: len(X) + len(Y)] = np.concatenate([T[ya] / len(X) ** 0.5, T[yb] / len(Y) ** 0.5])
    assert_same_metric(stacked_weights(model), np.linalg.lstsq(design, wanted)[0], atol=1e-10)


def test_csr_keeps_the_principal_outputs():
    samples = draw_views(counts=(2, 2))
    every, few = (
        np.concatenate(list(make_learner("csr", n_components=n).fit_transform(*samples).values()))
        for n in (None, 2)
    )
    assert_same_metric(few, decomposition.PCA(2).fit_transform(every), atol=1e-10)


def test_cca_is_scikit_learns_on_the_listed_pairs():
    samples = ragged((3, 3))
    X, Y = listed_pairs(samples)
    ours = make_learner("cca", n_components=2, shrinkage=0).fit(*samples)
    theirs = cross_decomposition.CCA(1, tol=1e-14, max_iter=9999).fit_transform(X, Y)
    for view, rows, expected in zip("ab", (X, Y), theirs, strict=True):
        assert_same_metric(ours.transform(rows, view)[:, :1], expected / expected.std(), atol=1e-4)


def test_ridge_cca_solves_its_eigenproblem():
    samples = ragged((4, 5))
    covariance = np.cov(np.hstack(listed_pairs(samples)).T, bias=True)
    own = covariance[:4, :4], covariance[4:, 4:]
    axes = eigh(covariance - block_diag(*own), block_diag(*(shrink(C, 0.3) for C in own)))[1]
    ours = make_learner("cca", n_components=3, shrinkage=0.3).fit(*samples)
    assert_same_metric(stacked_weights(ours), np.sqrt(2) * axes[:, -3:])


@pytest.mark.parametrize("n_components", [3, None])
def test_cdfe_minimises_its_literal_objective(n_components):
    samples = ragged((4, 4))
    X, Y, ya, yb = samples.map(lambda rows: rows - samples.stacked()[0].mean(axis=0)).arrays()
    A, B = np.split(block_diag(X, Y), [len(X)])
    outers = np.array([[np.outer(a - b, a - b) for b in B] for a in A])
    same = ya[:, None] == yb
    cost = outers[same].mean(axis=0) - 0.7 * outers[~same].mean(axis=0)
    for rows in A, B:
        gaps = np.array([x - rows[k] for x in rows for k in cdist([x], rows)[0].argsort()[1:3]])
        distances = (gaps**2).sum(axis=1)
        heat = np.exp(-distances / distances.mean())
        cost += 0.2 * (gaps.T * heat) @ gaps / heat.sum()
    values, axes = eigh(cost)
    settings = {"alpha": 0.7, "beta": 0.2, "n_neighbors": 2, "center": False}
    W = stacked_weights(make_learner("cdfe", n_components=n_components, **settings).fit(*samples))
    assert_same_metric(W / np.linalg.norm(W[:, 0]), axes[:, : n_components or (values < 0).sum()])
