from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from crossface import HDA, Matcher
from crossface.datasets import Dataset, make_faces
from crossface.errors import CrossfaceWarning, InputError
from crossface.experiments import evaluate
from crossface.experiments.recipes import RECIPES
from crossface.learners import LEARNERS, make_learner, search_space
from crossface.matcher import FeatureStore
from crossface.training.methods import TUNING_BUDGET, find_method


@pytest.fixture(scope="module")
def faces():
    return make_faces(14)


def changed(data, change):
    return Dataset(tuple(replace(s, **change(s, int(s.subject[1:]))) for s in data.samples))


@pytest.fixture(scope="module")
def split(faces):
    return changed(faces, lambda s, n: {"split": "train" if n <= 8 else "test"})


def run(data, methods, features="hog", **options):
    return evaluate(data, features, methods, detector="haar", **options)


class Spy:
    """Keeps what it is fitted on. Only `sign=1` ranks the right way, and `inf` is refused."""

    search_space: ClassVar = [{"sign": sign} for sign in (-1, np.inf, 1, -3, -4)]
    fits: ClassVar = []

    def __init__(self, sign=-1):
        self.sign = sign

    def fit(self, X, y, view):
        self.rows, self.subjects = X, set(y)
        self.fits.append(self)

    def similarity(self, probes, gallery, *, probe_view, gallery_view):
        self.scored = np.concatenate([probes, gallery])
        return self.sign * ((probes - probes.mean(0)) @ (gallery - gallery.mean(0)).T)


SPY = f"{__name__}:Spy"


@pytest.fixture
def fits():
    Spy.fits.clear()
    return Spy.fits


@pytest.mark.parametrize("protocol", ["default", "nju-id", "e-prip"])
def test_no_learner_scores_a_subject_that_it_was_fitted_on(faces, fits, protocol):
    values, _ = FeatureStore.open(faces, detector="haar").vectors("hog")
    owners = {row.tobytes(): subject for row, subject in zip(values, faces.subjects, strict=True)}
    run(faces, SPY, protocol=protocol, tune=True, calibrate=False)
    assert len(fits) > 20
    for fit in fits:
        assert {owners[row.tobytes()] for row in fit.rows} == fit.subjects
        assert not {owners[row.tobytes()] for row in fit.scored} & fit.subjects


@pytest.mark.parametrize("feature", ["hog", "lcsse"])
def test_test_images_change_nothing_that_is_fitted_or_chosen(split, fits, feature):
    others = make_faces(14, seed=1).samples
    swapped = (o if s.split == "test" else s for s, o in zip(split.samples, others, strict=True))
    swapped = changed(Dataset(tuple(swapped)), lambda s, n: {"split": ("test", "train")[n <= 8]})
    seen = []
    for data in (split, swapped):
        fits.clear()
        run(data, SPY, feature, recipe="dhamecha2021", tune=feature == "hog")
        seen.append([fit.rows for fit in fits] + [fit.scored for fit in fits[:-1]])
    for ours, theirs in zip(*seen, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_tuning_keeps_to_its_budget_and_finds_the_best(split, fits):
    result = run(split, [SPY, "hda"]).results[0]
    assert result.folds[0].parameters == {"sign": 1}
    assert {fit.sign for fit in fits} == {-1, np.inf, 1, -3}
    spaces = [search_space(name) for name in LEARNERS if name != "none"]
    assert {len(space) for space in spaces} == {TUNING_BUDGET}


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_a_recipe_gives_every_method_the_same_budget_and_anchors(recipe):
    tried = {n: recipe.apply(find_method(n)).candidates() for n in LEARNERS if n != "none"}
    assert {len(candidates) for candidates in tried.values()} == {8}
    built = {n: [make_learner(n, **each) for each in candidates] for n, candidates in tried.items()}
    kernels = [each for name in built if name.startswith("k") for each in built[name]]
    assert {each.max_anchors for each in kernels} == {2000}
    assert "own" not in {each.anchors for each in kernels}
    for ours, theirs in ("hda", "lda"), ("khda", "kda"):
        assert tried[ours] == [{**each, "center": False} for each in tried[theirs]]
    assert tried["mmcm"] == tried["mcm2l"]
    assert {each.sigma for each in built["kmcm2l"]} == {0.1, 0.5, 1, 1.5, 2, 5}


def test_a_recipes_pca_is_fitted_on_the_training_rows_and_comes_first(split, fits):
    evaluation = run(split, [SPY, "hda"], recipe="dhamecha2021", tune=False)
    values, _ = FeatureStore.open(split, detector="haar").vectors("hog@dhamecha2021")
    (fit,) = fits
    assert fit.rows.shape[1] < len(fit.rows)
    expected = PCA(fit.rows.shape[1], svd_solver="full").fit_transform(
        values[split.splits == "train"]
    )
    ours, theirs = (X @ X.T / np.square(X).sum() for X in (fit.rows, expected))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert evaluation.results[1].folds[0].parameters["n_components"] == "c-1"


@pytest.mark.parametrize("method", ["hda", "mcm2l", "auto"])
def test_one_method_is_measured_as_train_would_fit_it(split, method):
    ours, baseline = run(split, method).results
    assert (ours.method, baseline.method, baseline.baseline) == (method, "none", True)
    matcher = Matcher("hog", method, detector="haar").fit(split)
    probes, gallery = (matcher.embed(split.take(rows)).templates for rows in ours.folds[0].rows)
    expected = matcher.as_probes(probes) @ gallery.T.astype(np.float32)
    np.testing.assert_allclose(ours.folds[0].comparisons.scores, expected, atol=5e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_first_papers_recipe_runs_its_sixteen_rows(split):
    results = run(split, None, "lbp", recipe="huo2017", tune=False).results
    assert len(results) == 17
    focal = [r.folds[0].parameters["focal_view"] for r in results if r.method.startswith("mmcm")]
    assert focal == ["photo", "sketch"]
    by_name = {result.method: result.folds[0] for result in results}
    assert by_name["mcm2l"].parameters["solver"] == "subgradient"


def test_a_sweep_covers_the_methods_that_have_the_parameter(split):
    sweep = {"metric": ["cosine", "euclidean"], "shrinkage": [0.1, 0.9]}
    results = run(split, "hda,center=false", sweep=sweep).results
    assert [result.method for result in results] == ["hda,center=False"] * 4 + ["none"] * 2
    assert results[1].folds[0].parameters == {"center": False, "metric": "cosine", "shrinkage": 0.9}
    assert len({result.folds[0].comparisons.scores.tobytes() for result in results}) == 6


def test_balanced_pairs_get_a_threshold_from_training_subjects(faces):
    class Growing(HDA):
        """Its distances swell with the training set."""

        def fit(self, X, y, view):
            self.scale = 4.0 ** len(X)
            return super().fit(X, y, view)

        def transform(self, X, view):
            return super().transform(X, view) * self.scale**0.5

        def similarity(self, *rows, **views):
            return super().similarity(*rows, **views) * self.scale

    methods = [HDA(metric="euclidean"), Growing(metric="euclidean")]
    plain, growing, _ = (r.figures for r in run(faces, methods, protocol="cufsf").results)
    assert plain["verification_rate_best"].value > plain["verification_rate"].value > 0.5
    assert growing["verification_rate"].value == pytest.approx(plain["verification_rate"].value)


def test_given_folds_are_used_and_tuned_on_dev(faces, fits):
    def parts(sample, n):
        trained = {"split_1": n <= 7, "split_2": n > 7, "split_dev": n % 2}
        return {"groups": {name: "train" if yes else "test" for name, yes in trained.items()}}

    result = run(changed(faces, parts), SPY, protocol="casia", tune=True, calibrate=False).results[
        0
    ]
    assert [fold.parameters for fold in result.folds] == [{"sign": 1}] * 2
    assert [fit.subjects for fit in fits[:4]] == [{f"s{n:03}" for n in range(1, 15, 2)}] * 4
    assert len(fits) == 6


def test_a_given_fold_that_shares_a_subject_is_refused(faces):
    def parts(sample, n):
        return {"groups": {"split_1": "train" if n < 7 + (sample.view == "photo") else "test"}}

    with pytest.raises(InputError, match="'s007' in both training and test"):
        run(changed(faces, parts), "hda")


@pytest.mark.parametrize("method", ["hda", "auto"])
def test_a_failed_image_is_a_reported_miss(split, tmp_path, method):
    gone = {"image": tmp_path / "gone.png"}
    data = changed(split, lambda s, n: gone if s.view == "sketch" and n in (1, 14) else {})
    with pytest.warns(CrossfaceWarning, match="couldn't use sketch/s0"):
        evaluation = run(data, method)
    assert len(evaluation.failures) == 2
    for result in evaluation.results:
        assert np.isinf(result.folds[0].comparisons.scores).sum(axis=1).tolist() == [0] * 5 + [6]
        assert result.figures["rank1"].value <= 5 / 6


def test_cross_resolution_measures_fifteen_pairs_of_one_view():
    faces = make_faces(7, ["photo"], n_images=2)
    results = run(faces, "none", "pixels", protocol="cross-resolution").results
    genuine = {r.views: np.diag(r.folds[0].comparisons.scores).mean() for r in results}
    assert len(genuine) == 15
    assert all(int(probe) < int(gallery) for probe, gallery in genuine)
    assert genuine["16", "216"] < genuine["72", "216"] < 0.9999


def test_plain_transformers_are_compared_by_cosine(split):
    first, second, _ = run(split, [PCA(3, svd_solver="full"), PCA(5)]).results
    assert (first.method, second.method) == ("PCA", "PCA 2")
    values, _ = FeatureStore.open(split, detector="haar").vectors("hog")
    pca = PCA(3, svd_solver="full").fit(values[split.splits == "train"])
    probes, gallery = (normalize(pca.transform(values[rows])) for rows in first.folds[0].rows)
    np.testing.assert_allclose(first.folds[0].comparisons.scores, probes @ gallery.T, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "hdaa"}, "unknown method 'hdaa'"),
        ({"methods": "hda,mu=1"}, "unknown parameter of hda 'mu'"),
        ({"methods": "hda,shrinkage"}, "sets no parameter"),
        ({"methods": "hda", "sweep": {"shrinkage": [2]}}, "from 0 to 1"),
        ({"methods": "hda", "sweep": {"mu": [0]}}, "no method here has a parameter 'mu'"),
        ({"methods": "absent:Class"}, "can't load"),
        ({"methods": "pathlib:Path"}, "no learner"),
        ({"methods": f"{SPY},sign=nan"}, "NaN"),
        ({"methods": "hda", "protocol": "lfw"}, "unknown protocol"),
        ({"methods": "hda", "recipe": "x"}, "unknown recipe"),
        ({"methods": "hda", "by": "age"}, "unknown group column"),
        ({"methods": "hda", "protocol": "cross-resolution"}, "one image a subject"),
    ],
)
def test_bad_options_are_explained(split, options, message):
    with pytest.raises(InputError, match=message):
        run(split, **options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("LBP", "lbp@huo2017"),
        ("gabor/64", "gabor/64@huo2017"),
        ("hog~equalize+lbp@face", "hog~equalize@huo2017+lbp@face"),
    ],
)
def test_a_recipes_crop_applies_however_a_descriptor_is_spelt(split, typed, meant):
    def scores(feature):
        (result,) = run(split, "none", feature, recipe="huo2017").results
        assert result.features == feature
        return result.folds[0].comparisons.scores

    np.testing.assert_array_equal(scores(typed), scores(meant))
    assert not np.allclose(scores(typed), scores(meant.replace("huo2017", "face")))
