import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from sklearn.covariance import oas

from crossface import HDA, KHDA
from crossface.errors import InputError
from crossface.learners.hda import CrossViewScatter
from crossface.learners.projection import LowRank
from crossface.learners.views import parse_views
from tests.learners.samples import (
    Samples,
    assert_same_metric,
    draw_views,
    linear_part,
    ragged,
    scores,
)


def literal_scatters(samples, center):
    X, Y, ya, yb = samples.arrays()
    a = {i: X[ya == i].mean(axis=0) for i in set(ya)}
    b = {i: Y[yb == i].mean(axis=0) for i in set(yb)}
    both = set(a) & set(b)
    if center:
        X, Y = X - np.mean([a[i] for i in both], axis=0), Y - np.mean([b[i] for i in both], axis=0)
        return literal_scatters(Samples({"a": X, "b": Y}, samples.y), center=False)
    n = len(X) + len(Y)
    between = sum(
        (ya == i).sum() / n * (yb == k).sum() / n * np.outer(a[i] - b[k], a[i] - b[k])
        for i in a
        for k in b
        if k != i
    )
    within = sum(
        np.outer(x - other[i], x - other[i]) / (2 * (y == i).sum())
        for rows, y, other in ((X, ya, b), (Y, yb, a))
        for i in both
        for x in rows[y == i]
    )
    return within, between


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.usefixtures("tiny_blocks")
def test_the_scatter_matrices_are_the_literal_sums(center):
    samples = ragged()
    data = parse_views(*samples, None)
    scatter = CrossViewScatter(data, with_between=True)
    scatter.add(data)
    means = scatter.means(center)
    within, between = literal_scatters(samples, center)
    assert_allclose(scatter.within(means), within)
    assert_allclose(scatter.between(means), between)


@pytest.mark.parametrize("width", [6, 50])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n_components", "kept"), [(None, None), (3, 3), ("c-1", 7)])
def test_weights_are_the_leading_generalised_eigenvectors(width, center, n_components, kept):
    samples = ragged((width, width))
    within, between = literal_scatters(samples, center)
    shrunk = 0.7 * within + 0.3 * np.trace(within) / width * np.eye(width)
    expected = eigh(between, shrunk)[1][:, ::-1][:, :kept]
    model = HDA(n_components, shrinkage=0.3, center=center).fit(*samples)
    for view in "ab":
        assert linear_part(model, view).shape == expected.shape
        assert_same_metric(linear_part(model, view), expected)


@pytest.mark.parametrize("width", [6, 50])
def test_each_view_loses_its_own_mean_or_both_lose_one(width):
    samples = draw_views(6, (width, width))
    own = HDA().fit_transform(*samples)
    assert_allclose([own["a"].mean(axis=0), own["b"].mean(axis=0)], 0, atol=1e-9)
    shared = HDA(center=False).fit_transform(*samples)
    assert_allclose(np.concatenate(list(shared.values())).mean(axis=0), 0, atol=1e-9)
    assert np.abs(shared["a"].mean(axis=0)).max() > 1e-3


@pytest.mark.parametrize("settings", [{}, {"n_components": 3, "center": False, "shrinkage": 0.1}])
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_linear_kernel_gives_the_linear_scores(settings, metric):
    train, test = ragged(), draw_views(seed=1)
    kernel = KHDA(kernel="linear", metric=metric, **settings).fit(*train)
    linear = HDA(metric=metric, **settings).fit(*train)
    assert_allclose(scores(kernel, test), scores(linear, test), atol=1e-8)


def test_automatic_shrinkage_falls_as_subjects_are_added():
    few, some, many = (HDA().fit(*draw_views(n, (20, 20))).shrinkage_ for n in (4, 40, 400))
    assert 1 >= few > some > many > 0


@pytest.mark.parametrize("n_subjects", [40, 300])
def test_automatic_shrinkage_is_the_fourth_root_of_scikit_learns_oas(n_subjects):
    samples = draw_views(n_subjects, (100, 100), (1, 1))
    X, Y, ya, yb = samples.arrays()
    expected = oas(X[ya.argsort()] - Y[yb.argsort()])[1] ** 0.25
    assert HDA().fit(*samples).shrinkage_ == pytest.approx(expected, rel=0.01)


def test_wide_features_are_stored_as_identity_plus_low_rank_in_single_precision():
    samples = draw_views(10, (400, 400), (1, 1)).map(np.float32)
    projection = HDA().fit(*samples).projection_
    assert isinstance(projection.stages[-1], LowRank)
    arrays = projection.to_arrays()[1].values()
    assert {array.dtype for array in arrays} == {np.dtype(np.float32)}
    assert sum(array.size for array in arrays) < 400 * 13


def test_no_shrinkage_survives_a_singular_scatter():
    train = draw_views(3, (6, 6), (2, 1))
    assert np.isfinite(scores(HDA(shrinkage=0).fit(*train), train)).all()


@pytest.mark.parametrize("width", [6, 90])
@pytest.mark.parametrize("settings", [{}, {"n_components": 4}, {"center": False}])
def test_partial_fit_equals_one_fit(width, settings):
    samples = ragged((width, width))
    X, y, view = samples.stacked()
    model = HDA(**settings)
    for batch in [0, 1], [2], [3, 4, 5, 6, 7]:
        rows = np.isin(y, batch)
        model.partial_fit(X[rows], y[rows], view=view[rows])
    whole = HDA(**settings).fit(*samples)
    assert_allclose(scores(model, samples), scores(whole, samples), atol=1e-8)


def test_a_refused_batch_changes_nothing():
    X, y, view = draw_views().stacked()
    old, new = y < 6, y >= 6
    model = HDA().partial_fit(X[old], y[old], view=view[old])
    with pytest.raises(InputError, match="subject 0 was in an earlier batch"):
        model.partial_fit(X, y, view=view)
    with pytest.raises(InputError, match="5 features"):
        model.partial_fit(X[new, :5], y[new], view=view[new])
    with pytest.raises(InputError, match="unknown view 'c'"):
        model.partial_fit(X[new], y[new], view=np.where(view[new] == "a", "a", "c"))
    model.partial_fit(X[new], y[new], view=view[new])
    assert_allclose(model.transform(X, view), HDA().fit_transform(X, y, view), atol=1e-9)


def test_partial_fit_never_forgets_a_fit_in_silence():
    samples = draw_views()
    with pytest.raises(InputError, match="can't add to a fit"):
        HDA().partial_fit(*samples).fit(*samples).partial_fit(*samples)


def test_fit_never_copies_a_memory_mapped_array(tmp_path, monkeypatch):
    monkeypatch.setattr("crossface.learners.rows.BLOCK_VALUES", 1)
    X, y, view = draw_views(2000, (128, 128), (5, 5)).stacked()
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tracemalloc.start()
    HDA().fit(mapped, y, view=view)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
