"""Data frames, searches, mixed units and scikit-learn's own checks."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import estimator_checks_generator

from crossface import HDA, KHDA, KMCM2L, MCM2L
from crossface.errors import CrossfaceWarning, InputError
from crossface.learners import make_learner
from crossface.learners.projection import Projection, Scale
from tests.learners.samples import draw_views

NOT_APPLICABLE = {
    # Only NumPy arrays are supported.
    "check_array_api_input",
    # It wants a TypeError for a cell that is no number, and gets a ValueError.
    "check_dtype_object",
    # These want scikit-learn's own wording. The input is refused, with a ValueError.
    "check_complex_data",
    "check_estimators_empty_data_messages",
    "check_fit2d_1sample",
    "check_fit2d_predict1d",
    "check_n_features_in_after_fitting",
    "check_requires_y_none",
}


class AlternatingViews:
    """Gives each subject's rows to two views in turn, as the checks pass no view."""

    def fit(self, X, y=None, view=None):
        return super().fit(X, y, view=alternate(y))

    def score(self, X, y=None):
        return super().score(X, y, view=alternate(y))

    def transform(self, X, view=None):
        return super().transform(X, view=0)


def alternate(y):
    y = np.ravel(np.asarray(y))
    return [(y[:row] == subject).sum() % 2 for row, subject in enumerate(y)]


class WrappedHDA(AlternatingViews, HDA):
    def partial_fit(self, X, y=None):
        return super().partial_fit(X, y, view=alternate(y))


class WrappedKHDA(AlternatingViews, KHDA): ...


class WrappedMCM2L(AlternatingViews, MCM2L): ...


class WrappedKMCM2L(AlternatingViews, KMCM2L): ...


@pytest.mark.parametrize("wrapped", [WrappedHDA, WrappedKHDA, WrappedMCM2L, WrappedKMCM2L])
def test_scikit_learns_estimator_checks(wrapped):
    skipped = NOT_APPLICABLE | ({"check_fit_score_takes_y"} if wrapped is WrappedHDA else set())
    checks = [c for c in estimator_checks_generator(wrapped()) if c[1].func.__name__ not in skipped]
    assert len(checks) > 30
    for estimator, check in checks:
        check(estimator)


def frame(X, prefix="f"):
    return pd.DataFrame(X, columns=[f"{prefix}{k}" for k in range(X.shape[1])])


@pytest.mark.parametrize("fit", ["fit", "partial_fit"])
def test_reordered_columns_are_refused_everywhere(fit):
    X, y, view = draw_views().stacked()
    right = frame(X)
    wrong = right[right.columns[::-1]]
    model = getattr(HDA(), fit)(right, y, view=view)
    assert model.feature_names_in_.tolist() == list(right)
    views = {"probe_view": "a", "gallery_view": "b"}
    calls = [
        lambda: model.transform(wrong, view),
        lambda: model.transform({"a": wrong}),
        lambda: model.score(wrong, y, view),
        lambda: model.similarity(wrong, right, **views),
        lambda: model.similarity(right, wrong, **views),
        *[lambda: model.partial_fit(wrong, y + 99, view)] * (fit == "partial_fit"),
    ]
    for call in calls:
        with pytest.raises(InputError, match="have 'f5' where fit had 'f0'"):
            call()
    with pytest.warns(CrossfaceWarning, match="order is unchecked"):
        assert_allclose(model.transform(X, view), model.transform(right, view))
    assert not hasattr(model.fit(X, y, view), "feature_names_in_")


def test_each_view_keeps_its_own_column_names():
    X, y = draw_views(widths=(6, 9))
    frames = {view: frame(rows, view) for view, rows in X.items()}
    model = MCM2L(2).set_output(transform="pandas").fit(frames, y)
    frames["b"].index += 100
    mapped = model.transform(frames)["b"]
    assert list(mapped) == model.get_feature_names_out().tolist() == ["mcm2l0", "mcm2l1"]
    assert mapped.index.equals(frames["b"].index)
    with pytest.raises(InputError, match="view 'b' have 'a0' where fit had 'b0'"):
        model.transform(frames["a"], "b")


def test_views_whose_columns_are_in_different_orders_are_refused():
    X, y = draw_views()
    with pytest.raises(InputError, match="order their columns differently"):
        HDA().fit({"a": frame(X["a"]), "b": frame(X["b"]).iloc[:, ::-1]}, y)


def test_a_search_takes_a_list_of_rows_of_different_widths():
    samples = draw_views(30, (6, 9))
    rows, y = [*samples.X["a"], *samples.X["b"]], [*samples.y["a"], *samples.y["b"]]
    view = ["a"] * 60 + ["b"] * 90
    with sklearn.config_context(enable_metadata_routing=True):
        grid = {"n_components": [1, None]}
        search = GridSearchCV(MCM2L(), grid, cv=GroupKFold(3), error_score="raise")
        search.fit(rows, y, view=view, groups=y)
    assert search.best_score_ > 0.7
    expected = np.concatenate(list(MCM2L().fit_transform(*samples).values()))
    assert_allclose(search.best_estimator_.transform(rows, view), expected)


@pytest.mark.parametrize(
    ("name", "widths"),
    [(name, (12, 12)) for name in ("hda", "khda", "mcm2l", "kmcm2l")] + [("mcm2l", (12, 16))],
)
def test_columns_in_mixed_units_cost_no_accuracy(name, widths):
    plain = [draw_views(60, widths, (1, 2), noise=0.5, seed=seed) for seed in (0, 1)]
    train, test = (s.map(lambda X: X * np.geomspace(1e-3, 1e3, X.shape[1])) for s in plain)
    model = make_learner(name).fit(*train)
    assert model.score(*test) > make_learner(name).fit(*plain[0]).score(*plain[1]) - 0.08
    stored = Projection.from_arrays(*model.projection_.to_arrays())
    assert_allclose(stored.transform(test.X["a"], "a"), model.transform(test.X["a"], "a"))


def test_faint_columns_of_noise_are_not_blown_up():
    random = np.random.default_rng(0)
    train = draw_views(60).map(lambda X: np.hstack([X, random.normal(size=(len(X), 60)) / 99]))
    assert not isinstance(HDA().fit(*train).projection_.stages[0]["a"], Scale)
