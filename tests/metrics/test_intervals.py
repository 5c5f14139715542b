import numpy as np
import pytest
from scipy.stats import binomtest

from crossface.metrics import Comparisons, Estimate, GroupErrors, Side, measure
from crossface.metrics.figures import clusters_of, resample_ratio


def matcher(n_subjects, n_images=1, seed=0, noise=1.3):
    """Cosine scores of random vectors. Some subjects are harder than others."""
    rng = np.random.default_rng(seed)
    gallery = rng.normal(size=(n_subjects, 32))
    hardness = noise * np.exp(0.3 * rng.normal(size=(n_subjects, 1)))
    probes = np.repeat(gallery + 0.8 * hardness * rng.normal(size=gallery.shape), n_images, 0)
    probes += 0.6 * noise * rng.normal(size=probes.shape)
    probes, gallery = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (probes, gallery))
    subjects = np.array([f"{seed}-{i}" for i in range(n_subjects)])
    return Comparisons.from_matrix(probes @ gallery.T, np.repeat(subjects, n_images), subjects)


def rank1_with(n_right, n_subjects=100):
    scores = np.diag(np.where(np.arange(n_subjects) < n_right, 1.0, -1.0))
    return measure(Comparisons.from_matrix(scores, *[np.arange(n_subjects)] * 2))["rank1"]


def test_the_quick_curves_agree_with_weighting_every_pair():
    comparisons = matcher(150, 2)
    # Each subject's share of the weight, in each of 200 draws.
    clusters = clusters_of(comparisons.gallery.subjects)
    shares = [resample_ratio(own, np.ones(150), clusters) for own in np.eye(150)]
    of_gallery = np.transpose(shares)[1:201]
    of_probe = of_gallery.repeat(2, axis=1)
    order = np.argsort(-comparisons.scores.ravel())
    genuine = comparisons.genuine().ravel()[order]
    rows, columns = np.unravel_index(order, comparisons.scores.shape)
    literal = {"eer": [], "auc": [], "tar_at_fmr:0.01": []}
    for probe, image in zip(of_probe.astype(float), of_gallery, strict=True):
        tar = np.cumsum(probe[rows] * genuine)
        fmr = np.cumsum(probe[rows] * image[columns] * ~genuine)
        tar, fmr = tar / tar[-1], fmr / fmr[-1]
        literal["eer"].append(fmr[np.argmin(abs(fmr + tar - 1))])
        literal["auc"].append(np.trapezoid(tar, fmr))
        literal["tar_at_fmr:0.01"].append(tar[fmr <= 0.01][-1])
    figures = measure(comparisons)
    for name, draws in literal.items():
        ours = figures[name].draws[:200]
        assert np.corrcoef(ours, draws)[0, 1] > 0.9
        assert np.std(ours) == pytest.approx(np.std(draws), rel=0.1)


def test_intervals_cover_the_truth_when_a_subjects_images_are_alike():
    runs = [measure(matcher(40, 5, seed)) for seed in range(100)]
    for name in ("rank1", "map", "tar_at_fmr:0.01", "eer"):
        values = [run[name].value for run in runs]
        low, high = np.transpose([run[name].interval for run in runs])
        assert np.mean((low <= np.mean(values)) & (np.mean(values) <= high)) >= 0.9
        assert np.mean(high - low) < 1.6 * 3.92 * np.std(values)


def test_copies_of_the_probes_narrow_no_interval():
    once = matcher(100)
    copied = Comparisons.from_matrix(
        np.tile(once.scores, (10, 1)), np.tile(once.probes.subjects, 10), once.gallery.subjects
    )
    for name in ("rank1", "tar_at_fmr:0.01", "eer", "auc"):
        assert measure(copied)[name].interval == pytest.approx(
            measure(once)[name].interval, abs=0.01
        )


@pytest.mark.parametrize("n_right", [0, 50, 93, 99, 100])
def test_right_or_wrong_outcomes_get_the_exact_binomial_interval(n_right):
    exact = binomtest(n_right, 100).proportion_ci()
    assert rank1_with(n_right).interval == pytest.approx(tuple(exact), abs=0.012)


def test_a_paired_interval_finds_a_gain_that_separate_ones_hide_but_not_a_lucky_one():
    worse, luckier, better = map(rank1_with, (60, 63, 70))
    assert better.interval[0] < worse.interval[1]
    assert (better - worse).value == pytest.approx(0.1)
    assert (better - worse).interval[0] > 0
    assert (luckier - worse).interval[0] < 0


def test_a_mean_over_disjoint_folds_is_surer_than_one_over_the_same_subjects():
    folds = [measure(matcher(40, seed=seed))["rank1"] for seed in range(5)]
    disjoint, repeated = Estimate.mean(folds), Estimate.mean(folds[:1] * 5)
    assert disjoint.deviation == pytest.approx(np.std([fold.value for fold in folds], ddof=1))
    assert repeated.interval == pytest.approx(folds[0].interval)
    assert np.ptp(disjoint.interval) < 0.65 * np.ptp(repeated.interval)


def test_what_few_subjects_cannot_show_is_left_out():
    figures = measure(matcher(10))
    unresolved = {name for name, estimate in figures.items() if estimate is None}
    assert unresolved == {"rank10", "fnir_at_fpir:0.01", "tar_at_fmr:0.01", "tar_at_fmr:0.001"}
    assert measure(matcher(3))["eer"].interval is None
    assert measure(matcher(40))["tar_at_fmr:0.001"].interval is None


def test_group_rates_equal_a_count_of_every_pair():
    plain = matcher(42, 2)
    site = np.array(["a"] * 25 + ["b"] * 15 + ["c"] * 2)
    probes = Side(plain.probes.subjects, plain.probes.names, {"site": np.repeat(site, 2)})
    gallery = Side(plain.gallery.subjects, plain.gallery.names, {"site": site})
    threshold = np.sort(plain.scores[~plain.genuine()])[-100]
    errors = GroupErrors.at(threshold, Comparisons(plain.scores, probes, gallery), "site")
    *large, small = errors.rates()
    for group in large:
        mine = np.repeat(site, 2) == group.group
        accepted, genuine = plain.scores[mine] >= threshold, plain.genuine()[mine]
        assert group.fnmr.rate.value == np.mean(~accepted[genuine])
        assert group.fmr.rate.value == np.mean(accepted[~genuine])
        assert group.fmr_within.rate.value == np.mean(accepted[~genuine & (site == group.group)])
    assert (small.n_subjects, small.fnmr.total, small.fnmr.rate) == (2, 4, None)
    assert GroupErrors.pooled([errors, errors]).rates()[0].fnmr.total == 100
