"""What every learner promises."""

import doctest
import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import crossface
from crossface.learners import LEARNERS, make_learner, search_space
from tests.learners.samples import Samples, draw_views, ragged, scores

MAIN = ["hda", "khda", "mcm2l", "kmcm2l"]
COUPLED = ["mcm2l", "kmcm2l", "mmcm", "csr", "kcsr", "cca", "kcca", "cdfe", "mvda"]
every_learner = pytest.mark.parametrize("name", LEARNERS)
main_learners = pytest.mark.parametrize("name", MAIN)


@every_learner
def test_both_input_forms_any_labels_and_a_pickle_give_the_same_scores(name):
    samples = ragged()
    X, y, view = samples.stacked()
    before = X.copy()
    by_view = make_learner(name).fit(*samples)
    stacked = clone(by_view).fit(X, [f"s{subject:03}" for subject in y], view=list(view))
    assert_allclose(scores(pickle.loads(pickle.dumps(stacked)), samples), scores(by_view, samples))
    assert_allclose(stacked.transform(X, view)[view == "b"], by_view.transform(samples.X)["b"])
    assert_array_equal(X, before)


@every_learner
@pytest.mark.parametrize("width", [6, 70])
def test_defaults_do_not_depend_on_units_or_precision(name, width):
    train, test = ragged((width, width)), draw_views(5, (width, width), seed=1)
    expected = scores(make_learner(name).fit(*train), test)
    for unit, dtype, atol in (1e-6, float, 1e-4), (1e5, np.float32, 0.02):
        scaled = [s.map(lambda X, u=unit, t=dtype: (X * u).astype(t)) for s in (train, test)]
        found = scores(make_learner(name).fit(*scaled[0]), scaled[1])
        assert found.dtype == dtype
        assert_allclose(found, expected, atol=atol)


@pytest.mark.parametrize("name", COUPLED)
@pytest.mark.parametrize("widths", [(6, 9), (6, 300)])
def test_coupled_learners_take_views_of_different_widths_and_units(name, widths):
    train, test = (draw_views(n, widths, seed=n) for n in (40, 10))
    model = make_learner(name).fit(*train)
    assert model.score(*test) > 0.5
    expected = scores(model, test)
    train.X["b"], test.X["b"] = 1000 * train.X["b"], 1000 * test.X["b"]
    assert_allclose(scores(model.fit(*train), test), expected, atol=1e-4)


@main_learners
@pytest.mark.parametrize(("n_subjects", "width"), [(10, 12), (10, 200), (60, 12)])
def test_defaults_beat_plain_cosine_on_new_subjects_from_one_image_each(name, n_subjects, width):
    noise = 0.1 * width**0.5
    train = draw_views(n_subjects, (width, width), (1, 1), noise)
    test = draw_views(60, (width, width), (1, 1), noise, seed=1)
    plain = make_learner("none").fit(*train).score(*test)
    assert make_learner(name).fit(*train).score(*test) > plain + 0.2


@every_learner
@pytest.mark.filterwarnings("error")
def test_degenerate_features_give_finite_scores(name):
    two = draw_views(2, counts=(1, 1))
    identical = Samples({"a": two.X["a"], "b": two.X["a"]}, {"a": [0, 1], "b": [0, 1]})
    constant = [ragged((width, width)).map(np.ones_like) for width in (6, 70)]
    for samples in two, identical, *constant, draw_views(widths=(1, 1)):
        assert np.isfinite(scores(make_learner(name).fit(*samples), samples)).all()


@every_learner
def test_the_search_space_starts_at_the_defaults_and_has_the_common_length(name):
    space = search_space(name)
    assert len(space) == (1 if name == "none" else 4)
    assert make_learner(name, **space[0]).get_params() == make_learner(name).get_params()
    samples = draw_views(noise=1)
    found = {scores(make_learner(name, **s).fit(*samples), samples).tobytes() for s in space}
    assert len(found) > len(space) // 2


@every_learner
def test_the_constructor_stores_every_parameter(name):
    settings = {param: object() for param in make_learner(name).get_params()}
    assert LEARNERS[name].load()(**settings).get_params() == settings


@main_learners
def test_a_search_over_a_pipeline_gives_finite_scores(name):
    X, y, view = draw_views(18).stacked()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), make_learner("pca"), make_learner(name))
        grid = {f"{name}__n_components": [1, None]}
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), error_score="raise")
        search.fit(X, y, view=view, groups=y)
        assert search.best_estimator_.transform(X, view=view).shape[0] == len(X)
    one_direction, every_direction = search.cv_results_["mean_test_score"]
    assert 0 <= one_direction < 0.6 < every_direction <= 1


@pytest.mark.usefixtures("tiny_blocks")
def test_score_is_rank_1_in_both_directions_with_ties_against_the_probe():
    X = [[0.0], [10], [20], [1], [9], [11], [40]]
    y = [0, 1, 2, 0, 1, 3, 2]
    view = list("aaabbbb")
    model = make_learner("none", metric="euclidean").fit(X, y, view)
    # From a: a hit, a tie and a miss. From b: three hits; subject 3 is no probe.
    assert model.score(X, y, view) == pytest.approx((1 / 3 + 1) / 2)
    assert model.score(X, y, view, sample_weight=[2, 1, 1, 1, 1, 1, 1]) == pytest.approx(0.75)


def test_fits_on_several_threads_agree():
    samples = draw_views(30)
    with ThreadPoolExecutor(4) as pool:
        found = list(
            pool.map(lambda _: scores(crossface.KMCM2L().fit(*samples), samples), range(4))
        )
    assert_allclose(found[1:], found[:-1])


def test_an_unfitted_learner_says_so():
    with pytest.raises(NotFittedError):
        crossface.HDA().transform(np.ones((1, 2)), view="a")


@pytest.mark.parametrize("module", ["hda", "mcm2l"])
def test_the_docstrings_examples_run(module):
    outcome = doctest.testmod(import_module(f"crossface.learners.{module}"))
    assert outcome.attempted
    assert not outcome.failed
