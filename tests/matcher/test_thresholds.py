import numpy as np
import pytest

from crossface import Matcher
from crossface.errors import InputError
from crossface.model.calibration import Calibration
from tests.matcher.vectors import saved, scores, two_views


def calibrate(matrix):
    first, second = np.indices(matrix.shape).reshape(2, -1)
    return Calibration.fit(matrix.ravel(), first, second)


def false_match_rate(matrix, threshold):
    return np.mean(matrix[~np.eye(len(matrix), dtype=bool)] >= threshold)


@pytest.mark.parametrize("seed", range(5))
def test_a_threshold_gives_its_rate_and_the_estimate_is_its_inverse(seed):
    matrix = np.random.default_rng(seed).standard_t(8, size=(300, 300)) + 9 * np.eye(300)
    calibration = calibrate(matrix)
    for fmr in (0.1, 0.01, 0.001):
        assert false_match_rate(matrix, calibration.threshold(fmr)) == pytest.approx(fmr, rel=0.2)
    rates = np.geomspace(0.9, 1e-12, 40)
    thresholds = [calibration.threshold(fmr) for fmr in rates]
    np.testing.assert_allclose(calibration.fmr(thresholds), rates, rtol=1e-6)
    assert calibration.fmr(-np.inf) == 1


@pytest.mark.parametrize(("n_subjects", "fmr"), [(20, 0.01), (20, 0.001), (88, 0.001), (88, 1e-4)])
def test_thin_data_is_marked_with_the_subjects_that_it_would_take(tmp_path, n_subjects, fmr):
    def threshold(n_subjects):
        return Matcher(method="none").fit(saved(tmp_path, two_views(n_subjects))).threshold(fmr)

    thin = threshold(n_subjects)
    assert thin.basis == "extrapolated"
    assert f"from {n_subjects} subjects" in thin.note
    needed = int(thin.note.split()[-1])
    assert threshold(round(0.85 * needed)).basis == "extrapolated"
    enough = threshold(round(1.1 * needed))
    assert (enough.basis, enough.note) == ("measured", "")


def test_equal_scores_are_never_accepted():
    assert calibrate(np.zeros((9, 9))).threshold(0.01) > 0


@pytest.mark.parametrize("method", ["auto", "hda", "mcm2l"])
@pytest.mark.parametrize(("n_subjects", "lowest"), [(20, 0), (150, 0.33)])
def test_thresholds_hold_on_new_subjects_in_each_pair_of_views(
    tmp_path, method, n_subjects, lowest
):
    new, ratios = two_views(400, seed=50), []
    for seed in range(3):
        matcher = Matcher(method=method).fit(saved(tmp_path, two_views(n_subjects, seed)))
        ratios.append(
            [
                false_match_rate(scores(matcher, new, views), matcher.threshold(fmr, *views)) / fmr
                for views in (("sketch", "photo"), ("sketch", "sketch"), ("photo", "photo"))
                for fmr in (0.01, 0.001)
            ]
        )
    assert lowest <= np.mean(ratios, axis=0).min()
    assert np.mean(ratios, axis=0).max() < 1.5


def test_each_pair_of_views_has_its_own_threshold(tmp_path):
    matcher = Matcher(method="none").fit(saved(tmp_path, two_views(60)))
    assert matcher.threshold(0.01, "sketch", "sketch") > matcher.threshold(0.01) + 0.1
    assert matcher.threshold(0.01, "Photo", "sketch") == matcher.threshold(0.01)
    with pytest.raises(InputError, match="unknown view 'ir'; choose from sketch, photo"):
        matcher.threshold(0.01, "ir")


@pytest.mark.parametrize("fmr", [0, 1, -0.1, 5, float("nan")])
def test_a_rate_must_be_a_rate(fmr):
    with pytest.raises(InputError, match="between 0 and 1"):
        calibrate(np.eye(5)).threshold(fmr)
