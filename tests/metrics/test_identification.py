import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from crossface import metrics
from crossface.errors import InputError
from crossface.metrics import Comparisons, Searches


def searches(seed):
    """Tied scores, several mates a probe, and some probes with none."""
    rng = np.random.default_rng(seed)
    gallery = rng.integers(0, 8, 15) if seed % 2 else np.arange(8)
    probes = np.append(gallery[0], rng.integers(0, 12, 40))
    scores = rng.normal(1.5 * (probes[:, None] == gallery)).round(1)
    return scores, probes, gallery


def mated_rows(scores, probes, gallery):
    return [(row, gallery == p) for row, p in zip(scores, probes, strict=True) if p in gallery]


@pytest.mark.parametrize("seed", range(10))
def test_ranks_and_precision_equal_their_definitions(seed):
    data = searches(seed)
    rows = mated_rows(*data)
    ranks = np.array([1 + np.sum(row[~mates] >= row[mates].max()) for row, mates in rows])
    curve = metrics.cmc(*data)
    np.testing.assert_allclose(curve, [np.mean(ranks <= k + 1) for k in range(len(curve))])
    assert curve[-1] == 1
    assert metrics.rank_rate(*data, rank=3) == np.mean(ranks <= 3)
    precision = np.mean([average_precision_score(mates, row) for row, mates in rows])
    assert metrics.mean_average_precision(*data) == pytest.approx(precision)


@pytest.mark.parametrize("fpir", [0.05, 0.3])
def test_fnir_equals_its_definition(fpir):
    for seed in range(10):
        scores, probes, gallery = searches(seed)
        strangers = ~np.isin(probes, gallery)
        tops = np.where(probes[:, None] == gallery, -np.inf, scores).max(axis=1)
        tops = tops[strangers] if strangers.sum() * fpir >= 1 else tops
        threshold = min([t for t in tops if np.mean(tops >= t) <= fpir] + [tops.max() + 1e-9])
        found = [
            row[mates].max() >= threshold and row[mates].max() > row[~mates].max()
            for row, mates in mated_rows(scores, probes, gallery)
        ]
        fnir = metrics.fnir_at_fpir(scores, probes, gallery, fpir)
        assert fnir == pytest.approx(1 - np.mean(found))


def test_a_shuffled_list_of_pairs_equals_its_matrix():
    matrix = Comparisons.from_matrix(*searches(1))
    order = np.random.default_rng(0).permutation(matrix.scores.size)
    pairs = np.unravel_index(order, matrix.scores.shape)
    listed = Comparisons(matrix.scores[pairs], matrix.probes, matrix.gallery, pairs)
    ours, theirs = Searches(listed), Searches(matrix)
    np.testing.assert_array_equal(ours.cmc(), theirs.cmc())
    np.testing.assert_allclose(ours.average_precisions(), theirs.average_precisions())
    assert ours.fnir(0.2) == theirs.fnir(0.2)


def test_ties_count_against_the_probe():
    assert metrics.cmc(np.ones((3, 3)), list("abc"), list("abc")).tolist() == [0, 0, 1]


def test_a_failed_image_is_a_miss_at_every_rank():
    scores = np.array([[1, -np.inf, 0], [-np.inf] * 3])
    assert metrics.cmc(scores, ["a", "b"], ["a", "a", "b"]).tolist() == [0.5] * 3
    assert metrics.mean_average_precision(scores, ["a", "b"], ["a", "a", "b"]) == 0.25
    assert metrics.mean_average_precision(scores[1:], ["a"], ["a", "a", "b"]) == 0
    assert metrics.failure_to_acquire_rate(scores) == 2 / 5


@pytest.mark.parametrize(
    ("scores", "probes", "message"),
    [([[1, 2]], ["a", "b"], "shape"), ([[1, np.nan]], ["a"], "NaN"), ([[1, 2]], ["c"], "no probe")],
)
def test_bad_input_is_named(scores, probes, message):
    with pytest.raises(InputError, match=message):
        metrics.rank_rate(scores, probes, ["a", "b"])
