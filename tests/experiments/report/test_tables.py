import json

import numpy as np
import pytest

from crossface.cli.evaluation_commands import _print_tables
from crossface.experiments import labels, text_tables
from crossface.experiments.json_output import as_json
from crossface.experiments.measurement import check_groups, measure_fold, measure_scores
from crossface.experiments.results import Evaluation, Scatter
from crossface.metrics import Estimate, Verification
from tests.experiments.report.simulated import dataset_of, fold_of, numbered, result_of


def test_folds_are_shown_as_mean_and_standard_deviation():
    result = result_of("f", "hda", 2, n_folds=3)
    rates = [fold.figures["rank1"].value for fold in result.folds]
    table = text_tables.terminal_tables(Evaluation("data", [result]))[0]
    assert table.header[2] == "Rank-1"
    assert table.rows[0][2] == f"{100 * np.mean(rates):.1f} ± {100 * np.std(rates, ddof=1):.1f}"


def test_an_unresolved_rate_is_never_a_number(capsys):
    evaluation = Evaluation("data", [result_of("f", "hda", 1, subjects=numbered(20))])
    (record,) = json.loads(json.dumps(as_json(evaluation)))["results"]
    assert record["tar_at_fmr"]["0.001"] is None
    assert 0 < record["tar_at_fmr"]["0.01"] <= 1
    assert "tar_at_fmr:0.001" in record["unresolved"]
    _print_tables(evaluation)
    assert capsys.readouterr().out.count("too few") == 2
    assert evaluation.results[0].curve("tar")[0].min() >= 1 / 380


def test_a_failed_image_counts_once_and_as_a_miss_in_every_fold():
    result = result_of("f", "hda", 0, n_folds=2, options={"failed": [0, 1]})
    assert result.n_failed == 2
    assert result.figures["rank1"].value == result.figures["tar_at_fmr:0.01"].value == 0.95
    assert result.folds[0].failure_to_acquire == 2 / 80


@pytest.mark.parametrize(("n_subjects", "fmr"), [(20, None), (40, 0.01), (72, 0.001)])
def test_groups_share_a_threshold_that_allows_a_few_false_matches(n_subjects, fmr):
    fold = fold_of(numbered(n_subjects), 2, by=["site"])
    assert fold.point.fmr == fmr
    assert sum(group.fmr.errors for group in fold.groups["site"].rates()) >= 5


def test_the_training_threshold_owes_nothing_to_the_test_pairs():
    figures = fold_of(numbered(40), 0, pair_seed=0, balanced=100).figures
    assert figures["verification_rate_best"].value == 1
    assert figures["verification_rate"].value == 0.5


def test_a_gain_is_over_the_best_untrained_row_of_its_views_which_is_named():
    rows = ("a", "none", 3), ("b", "none", 2), ("a", "hda", 1)
    results = [result_of(*row) for row in rows] + [result_of("c", "none", 0, views=("x", "y"))]
    evaluation = Evaluation("data", results)
    assert list(map(evaluation.baseline_of, results)) == [None, None, results[1], None]
    (table,) = text_tables.difference_tables(evaluation, ["rank1"])
    assert "baseline (b alone), sketch to photo" in table.caption
    gain = results[2].figures["rank1"].value - results[1].figures["rank1"].value
    assert table.rows[0][-1].startswith(f"{100 * gain:+.1f} (")


def test_each_figure_has_its_own_best_baseline():
    results = [result_of(*row, 2) for row in (("a", "none"), ("b", "none"), ("a", "hda"))]
    results[0].figures["rank1"] = results[1].figures["auc"] = Estimate(1)
    evaluation = Evaluation("data", results)
    (table,) = text_tables.difference_tables(evaluation, ["rank1", "auc"])
    assert "(a alone for Rank-1; b alone for AUC)" in table.caption
    record = as_json(evaluation)["results"][2]
    assert (record["compared_with"]["rank1"], record["compared_with"]["auc"]) == ("a", "b")
    assert record["difference_from_baseline"]["auc"]["value"] == record["auc"] - 1


def test_every_result_has_its_table_of_groups():
    few = {"subjects": numbered(6), "options": {"by": ["site"]}}
    results = [result_of(f, method, 1, **few) for f in "xy" for method in "abcdef"]
    assert (
        len({table.caption for table in text_tables.group_tables(Evaluation("d", results))}) == 12
    )


def test_groups_that_differ_only_in_case_are_one_in_every_fold():
    subjects = ["F", "f", "M", *numbered(9)]
    with pytest.warns(UserWarning, match="'f' is counted as 'F'"):
        check_groups(dataset_of(subjects), ["site"])
    rows = np.array([1, 2, 4])
    fold = measure_fold(dataset_of(subjects), rows, rows + 12, np.eye(3), by=["site"])
    assert [(g.group, g.n_subjects) for g in fold.groups["site"].rates()] == [("F", 2), ("M", 1)]


@pytest.mark.parametrize("seed", range(20))
def test_a_written_threshold_decides_as_the_exact_one_does(seed):
    rng = np.random.default_rng(seed)
    scale, dtype = 10.0 ** rng.integers(-7, 3), rng.choice([np.float32, np.float64])
    scores = Verification(*(dtype(1 + scale * rng.normal(mean, 1, 600)) for mean in (2, 0)))
    fold = measure_scores(scores)
    assert scores.rates(fold.point.threshold) == scores.rates(scores.threshold(0.01))
    assert len(repr(fold.point.threshold)) < 16


@pytest.mark.parametrize(
    ("scores", "texts"),
    [([0.999982], ["0.99998"]), ([0.12341, 0.12342], ["0.12341", "0.12342"]), ([1.0], ["1"])],
)
def test_scores_get_the_digits_that_tell_them_apart(scores, texts):
    assert labels.score_texts(scores, 4) == texts


def test_many_methods_and_features_become_a_grid_with_the_best_of_each_column():
    noises = {"none": 3, "a": 2.5, "b": 0, "c": 2, "d": 2}
    results = [result_of(f, method, noise) for f in "xyz" for method, noise in noises.items()]
    (table,) = text_tables.terminal_tables(Evaluation("data", results))
    assert list(table.header) == ["Method", "x", "y", "z"]
    assert table.rows[2] == ["b", "100.0", "100.0", "100.0"]
    assert table.best == {(2, 1), (2, 2), (2, 3)}


def test_view_pairs_become_rows():
    results = [
        result_of("f", method, noise * 48 / probe, views=(str(probe), "216"))
        for probe in (16, 24, 32, 48, 72)
        for method, noise in (("none", 1.5), ("lda", 1.2), ("hda", 1))
    ]
    evaluation = Evaluation("data", results)
    (table,) = text_tables.terminal_tables(evaluation)
    assert list(table.header) == ["Gallery", "Probe", "Features", "none", "lda", "hda"]
    assert [row[1] for row in table.rows] == ["16", "24", "32", "48", "72"]


def test_any_setting_becomes_strict_json():
    options = {"parameters": {"k": np.int64(3), "width": np.inf, "kernel": len}}
    record = as_json(Evaluation("data", [result_of("f", "hda", 1, options=options)]))
    parameters = json.loads(json.dumps(record, allow_nan=False))["results"][0]["folds"][0][
        "parameters"
    ]
    assert parameters == {"k": 3, "width": "inf", "kernel": str(len)}


@pytest.mark.parametrize(
    ("rate", "text"), [(1, "100.0"), (0.9999, ">99.9"), (0.5, "50.0"), (1e-4, "<0.1"), (0, "0.0")]
)
def test_rounding_never_makes_a_result_perfect(rate, text):
    assert labels.percent(rate, 1) == text


def test_the_scatter_pairs_subjects_and_shows_a_gap_between_views():
    probes, gallery = np.array(["c", "a", "x", "a"]), np.array(["a", "b", "c"])
    i, j = Scatter.choose(probes, gallery)
    assert probes[i].tolist() == gallery[j].tolist() == ["a", "c"]
    vectors = np.random.default_rng(0).normal(size=(20, 16))
    scatter = Scatter.of((vectors + 2, vectors - 2), (vectors, vectors))
    assert abs(scatter.before[0, :, 0] - scatter.before[1, :, 0]).min() > 1
    np.testing.assert_allclose(*scatter.after, atol=1e-9)
    assert Scatter.of((vectors[:, :3], vectors), (vectors, vectors)).before is None
