import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from crossface import metrics
from crossface.errors import InputError
from crossface.metrics import Verification

GENUINE, IMPOSTOR = [3, 4, 5, 6], [1, 2, 3, 3]


def tied_scores(seed, failures=False):
    rng = np.random.default_rng(seed)
    dtype = rng.choice([np.float16, np.float32, np.float64])
    genuine, impostor = (
        rng.normal(mean, 1, rng.integers(1, 60)).round(rng.integers(0, 3)).astype(dtype)
        for mean in (rng.uniform(-1, 4), 0)
    )
    if failures:
        for scores in (genuine, impostor):
            scores[rng.random(len(scores)) < rng.choice([0.1, 0.7, 1])] = -np.inf
    return genuine, impostor


def literal_rates(genuine, impostor, threshold):
    return np.mean(impostor >= threshold), np.mean(genuine < threshold)


def every_threshold(*scores):
    scores = np.concatenate(scores)
    return [*np.unique(scores[np.isfinite(scores)]), np.nextafter(scores.max(), np.inf)]


def test_the_worked_example():
    scores = Verification(GENUINE, IMPOSTOR)
    assert (scores.eer_threshold(), scores.rates(3.5), scores.eer()) == (3.5, (0, 0.25), 0.125)
    assert scores.threshold(0.25) == np.nextafter(3, 4)
    assert scores.rates(scores.threshold(0.25)) == (0, 0.25)
    assert (scores.threshold(0.5), scores.rates(3)) == (3, (0.5, 0))


@pytest.mark.parametrize("failures", [False, True])
def test_threshold_is_the_lowest_impostor_score_that_meets_the_target(failures):
    for seed in range(150):
        genuine, impostor = tied_scores(seed, failures)
        for fmr in (0, 0.01, 0.1, 0.25, 0.5, 1):
            expected = min(t for t in every_threshold(impostor) if np.mean(impostor >= t) <= fmr)
            threshold = metrics.threshold_at_fmr(genuine, impostor, fmr)
            assert threshold == expected
            assert np.mean(impostor >= threshold) <= fmr
            tar = metrics.tar_at_fmr(genuine, impostor, fmr)
            assert tar == pytest.approx(np.mean(genuine >= expected))


def test_a_target_is_met_exactly_where_its_product_rounds_down():
    scores = Verification([200], np.arange(100))
    assert [scores.rates(scores.threshold(k / 100))[0] for k in range(101)] == [
        k / 100 for k in range(101)
    ]


@pytest.mark.parametrize("failures", [False, True])
def test_eer_and_verification_rate_equal_a_search_of_every_threshold(failures):
    for seed in range(150):
        genuine, impostor = tied_scores(seed, failures)
        rates = [literal_rates(genuine, impostor, t) for t in every_threshold(genuine, impostor)]
        closest = min(reversed(rates), key=lambda pair: round(abs(pair[0] - pair[1]), 12))
        scores = Verification(genuine, impostor)
        assert metrics.eer(genuine, impostor) == pytest.approx(sum(closest) / 2)
        assert literal_rates(genuine, impostor, scores.eer_threshold()) == closest
        assert scores.verification_rate() == pytest.approx(1 - min(map(sum, rates)) / 2)


def test_roc_and_auc_equal_scikit_learn():
    for seed in range(40):
        genuine, impostor = tied_scores(seed)
        labels = np.repeat([1, 0], [len(genuine), len(impostor)])
        pooled = np.concatenate([genuine, impostor]).astype(float)
        fmr, tar, _ = roc_curve(labels, pooled, drop_intermediate=False)
        curve = Verification(genuine, impostor).curve()
        np.testing.assert_allclose([curve.fmr, curve.tar], [fmr, tar], atol=1e-12)
        assert metrics.auc(genuine, impostor) == pytest.approx(roc_auc_score(labels, pooled))


@pytest.mark.parametrize("gap", [-1, 0.2, 3])
def test_very_many_genuine_scores_give_scikit_learns_figures(gap):
    rng = np.random.default_rng(0)
    genuine, impostor = rng.normal(gap, 2, 600_000).round(2), rng.normal(size=999).round(2)
    labels = np.repeat([1, 0], [len(genuine), len(impostor)])
    fmr, tar, _ = roc_curve(labels, np.concatenate([genuine, impostor]))
    scores = Verification(genuine, impostor)
    assert scores.auc() == pytest.approx(np.trapezoid(tar, fmr))
    assert scores.verification_rate() == pytest.approx((1 + np.max(tar - fmr)) / 2)


def test_a_thinned_curve_is_exact_at_its_points_and_keeps_the_tail():
    rng = np.random.default_rng(0)
    genuine, impostor = rng.normal(3, 1, 2000), rng.normal(0, 1, 20000)
    curve = Verification(genuine, impostor).curve(max_points=200)
    assert len(curve.fmr) <= 201
    assert {0, 1 / 20000, 2 / 20000, 1} <= set(curve.fmr)
    for fmr, fnmr, threshold in zip(*curve, strict=True):
        assert (fmr, fnmr) == literal_rates(genuine, impostor, threshold)


def test_no_threshold_accepts_a_failure():
    assert Verification([-np.inf, 1], [-np.inf, 0]).rates(-np.inf) == (0.5, 0.5)


def test_a_threshold_finer_than_the_scores_is_not_rounded_down():
    scores = Verification(np.float32([1]), np.float32([1]))
    assert scores.rates(1 + 1e-12) == (0, 1)


def test_a_rate_is_resolved_once_it_allows_a_false_match():
    assert Verification([1], np.zeros(1000)).resolves(1e-3)
    assert not Verification([1], np.zeros(999)).resolves(1e-3)
    assert not Verification([1], [*np.zeros(999), -np.inf]).resolves(1e-3)


def test_the_callers_scores_keep_their_order():
    scores = np.array([3.0, 1, 2])
    Verification(scores, scores)
    assert scores.tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    ("genuine", "impostor", "fmr", "message"),
    [
        ([], [1], 0.1, "no genuine"),
        ([1], [], 0.1, "no impostor"),
        ([1, np.nan], [0], 0.1, "NaN"),
        ([1], [np.inf], 0.1, "inf"),
        ([1], [0], 5, "between 0 and 1"),
        ([1], [0], np.nan, "between 0 and 1"),
    ],
)
def test_bad_input_is_named(genuine, impostor, fmr, message):
    with pytest.raises(InputError, match=message):
        metrics.tar_at_fmr(genuine, impostor, fmr)


def test_importing_metrics_loads_nothing_heavy():
    code = "import sys, crossface.metrics; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "sklearn", "matplotlib", "numba"} & set(loaded)
