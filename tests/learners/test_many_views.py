"""Three or more views: the literal sums, the reduction to two, and subjects that miss views."""

from itertools import combinations, permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, eigh
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from crossface import HDA, MCM2L
from crossface.errors import InputError
from crossface.learners import LEARNERS, make_learner
from tests.learners.samples import (
    Samples,
    assert_same_metric,
    draw_views,
    linear_part,
    ragged,
    scores,
)
from tests.learners.test_triplets import literal_loss

TWO_ONLY = ["cca", "kcca", "cdfe", "mmcm"]

# What version 0.1.0 gives, at widths 6 and 70.
RELEASED = {
    "hda": [[0.497633, -0.254315, 0.548031], [0.860706, 0.12429, 0.229724]],
    "khda": [[0.372075, -0.305274, 0.405412], [0.821203, 0.12802, 0.2222]],
    "mvda": [[0.11981, -0.055398, 0.218372], [0.708305, -0.117234, -0.26046]],
    "mcm2l": [[0.509348, -0.258488, 0.567472], [0.861142, 0.124696, 0.229905]],
    "kmcm2l": [[0.380897, -0.292448, 0.414579], [0.821704, 0.12863, 0.222544]],
}


def patchy(widths, n_subjects=16, seed=0):
    """Each subject has from 0 to 3 rows in each view, and the first two are in all of them."""
    counts = np.random.default_rng(seed).integers(0, 4, (len(widths), n_subjects))
    counts[:, :2] = 1
    counts[0, counts.sum(axis=0) == 0] = 2
    return draw_views(n_subjects, widths, counts, seed=seed)


def chain(widths, n_each=40):
    """Views `a` and `c` share no subject."""
    counts = np.repeat([[2, 0], [1, 1], [0, 2]], n_each, axis=1)
    return draw_views(2 * n_each, widths, counts)


def cells_of(samples):
    return {
        (subject, view): samples.X[view][y == subject]
        for view, y in samples.y.items()
        for subject in set(y)
    }


@pytest.mark.parametrize("name", RELEASED)
def test_two_views_give_the_released_scores(name):
    for width, expected in zip((6, 70), RELEASED[name], strict=True):
        model = make_learner(name).fit(*ragged((width, width)))
        found = scores(model, draw_views(4, (width, width), seed=1))[0, :3]
        assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize("widths", [(5,) * 3, (5,) * 4, (150,) * 3])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.usefixtures("tiny_blocks")
def test_hda_solves_the_literal_sums_over_pairs_of_views(widths, center, n_components):
    samples = patchy(widths)
    model = HDA(n_components, shrinkage=0.3, center=center).fit(*samples)
    centering = model.projection_.stages[0]
    centered = {
        view: (centering[view] if isinstance(centering, dict) else centering)(rows)
        for view, rows in samples.X.items()
    }
    cells = cells_of(Samples(centered, samples.y))
    within, between = np.zeros((2, widths[0], widths[0]))
    for ((i, u), A), ((k, v), B) in permutations(cells.items(), 2):
        if i == k:
            n_others = sum(subject == i for subject, _ in cells) - 1
            within += (A - B.mean(0)).T @ (A - B.mean(0)) / (2 * len(A) * n_others)
        elif u < v:
            between += len(A) * len(B) * np.outer(*[A.mean(0) - B.mean(0)] * 2)
    shrunk = 0.7 * within + 0.3 * np.trace(within) / len(within) * np.eye(len(within))
    expected = eigh(between, shrunk)[1][:, ::-1][:, :n_components]
    assert_same_metric(linear_part(model, "c"), expected)


@pytest.mark.parametrize("width", [4, 300])
def test_view_means_hold_the_gaps_and_not_who_was_seen_where(width):
    random = np.random.default_rng(0)
    y = chain((width,) * 3, 10).y
    faces = random.normal(size=(20, width)) + 9 * (np.arange(20) < 10)[:, None]
    offsets = dict(zip("abc", random.normal(size=(3, width)), strict=True))
    model = HDA().fit({view: faces[y[view]] + offsets[view] for view in y}, y)
    for view, step in model.projection_.stages[0].items():
        assert_allclose(step.mean, faces.mean(axis=0) + offsets[view], atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"n_components": 3, "center": False}])
def test_later_batches_may_lack_views(settings):
    X, y, view = chain((5, 5, 5), 6).stacked()
    model = HDA(**settings)
    for batch in [0, 11], range(1, 6), range(6, 11):
        rows = np.isin(y, batch)
        model.partial_fit(X[rows], y[rows], view=view[rows])
    found, whole = model.transform(X, view), HDA(**settings).fit_transform(X, y, view)
    assert_same_metric(found, whole)


def test_mvda_is_lda_on_three_blocks():
    samples = draw_views(8, (3, 3, 3), (2, 1, [0, 1] * 4))
    blocks = block_diag(*(X - samples.stacked()[0].mean(axis=0) for X in samples.X.values()))
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(blocks, samples.stacked()[1])
    ours = make_learner("mvda", n_components=3, shrinkage=0, center=False).fit(*samples)
    found = np.concatenate([linear_part(ours, view) for view in "abc"])
    assert_same_metric(found, theirs.scalings_[:, :3])


def test_mcm2l_minimises_the_literal_loss_over_pairs_of_views():
    samples = draw_views(4, (3, 3, 3), (1, 2, 2), noise=2).map(lambda X: (X - X.mean(0)) / 2)
    settings = {"init": "pca", "margin": None, "regularization": 0.5, "coupling": 3, "tol": 1e-8}
    model = MCM2L(max_iter=999, **settings).fit(*samples)
    X, y = list(samples.X.values()), list(samples.y.values())
    n_triplets = sum(4 * m * n * 3 * (m + n) for m, n in combinations((1, 2, 2), 2))

    def objective(W):
        total = 0.5 * ((W - np.eye(3)) ** 2).sum()
        for u, v in combinations(range(3), 2):
            total += 12 / n_triplets * literal_loss(X[u] @ W[u], X[v] @ W[v], y[u], y[v])
            total += 0.5 * 3 * ((W[u] - W[v]) ** 2).sum() / 2
        return total

    W = np.array([linear_part(model, view) for view in "abc"])
    assert model.loss_curve_[-1] == pytest.approx(objective(W))
    for nudge in np.random.default_rng(0).normal(size=(20, *W.shape)) * 0.003:
        assert min(objective(W + nudge), objective(W - nudge)) > objective(W) - 1e-6


@pytest.mark.parametrize("name", RELEASED)
def test_views_that_share_no_subject_are_matched_through_a_third(name):
    train, test = chain((6, 6, 6)), draw_views(20, (6, 6, 6), (1, 1, 1), seed=1)
    del test.X["b"], test.y["b"]
    plain = make_learner("none").fit(*train).score(*test)
    assert make_learner(name).fit(*train).score(*test) > plain + 0.2


@pytest.mark.parametrize("name", ["mvda", "mcm2l", "kmcm2l", "csr"])
def test_three_views_may_differ_in_width(name):
    train, test = patchy((6, 6, 9), 80), draw_views(10, (6, 6, 9), (1, 1, 1), seed=1)
    assert make_learner(name).fit(*train).score(*test) > 0.6


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_takes_three_views_or_refuses_them_by_name(name):
    samples, learner = patchy((6, 6, 6)), make_learner(name)
    if name in TWO_ONLY:
        with pytest.raises(InputError, match=rf"(?i)^{name} takes two views.*\(a, b, c\)"):
            learner.fit(*samples)
    else:
        assert learner.fit(*samples).views_ == ("a", "b", "c")
        assert learner.score(*samples) > 0.25


def test_views_that_nothing_links_are_named():
    counts = np.repeat([[1, 0], [1, 0], [0, 1], [0, 1]], 5, axis=1)
    with pytest.raises(InputError, match=r"0 subjects are in both '[ab]' and '[cd]', and no other"):
        HDA().fit(*draw_views(10, (4,) * 4, counts))
