import pytest

from crossface.experiments.report.page import caveats, overview
from crossface.experiments.report.panels import described
from crossface.experiments.results import Evaluation, OperatingPoint
from tests.experiments.report.simulated import numbered, result_of


def text_of(*results):
    evaluation = Evaluation("data", results)
    return " ".join([*overview(described(evaluation)[0], evaluation), *caveats(evaluation)])


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(3, 1, "helped"), (1, 3, "did harm"), (2, 1.98, "made no clear difference")],
)
def test_the_verdict_follows_the_paired_interval(before, after, verdict):
    results = result_of("f", "hda", after), result_of("f", "none", before)
    text = text_of(*results)
    assert text.startswith(f"Training {verdict}.")
    ours, theirs = (100 * result.figures["rank1"].value for result in results)
    assert f"is {ours:.1f}%, against {theirs:.1f}% for the best untrained baseline, f alone" in text
    assert f"{ours - theirs:+z.1f} points".replace("-", "−") in text


def test_too_few_subjects_get_no_verdict():
    few = {"subjects": numbered(4)}
    text = text_of(result_of("f", "hda", 0, **few), result_of("f", "none", 9, **few))
    assert text.startswith("The test subjects are too few to tell")


def test_a_threshold_from_test_subjects_is_never_offered():
    result = result_of("f", "none", 2)
    text = text_of(result)
    assert text.startswith("Nothing was trained.")
    assert "no threshold to use" in text
    assert f"{result.folds[0].point.threshold:.2f}" not in text


@pytest.mark.parametrize(("threshold", "too_low"), [(0.3, True), (0.9, False)])
def test_the_models_threshold_comes_with_its_errors_on_the_test_subjects(threshold, too_low):
    point = OperatingPoint(threshold, 1e-3, "extrapolated")
    result = result_of("f", "hda", 2, options={"point": point})
    genuine, impostor = result.folds[0].comparisons.split()
    text = text_of(result)
    assert f"threshold for FMR 0.1% is {threshold}," in text
    assert f"{sum(impostor >= threshold)} of 1,560 pairs of different people" in text
    assert f"{sum(genuine < threshold)} of 40 pairs of the same person" in text
    assert ("times the rate asked for" in text, "extrapolated" in text) == (too_low, True)


def test_one_method_leads_over_all_views_and_the_hardest_views_are_described():
    noises = {"a": [0, 0, 9, 9, 9], "b": [1.9, 1, 2, 2.5, 3]}
    results = [
        result_of("f", method, noise, subjects=numbered(20), views=(str(view), "photo"))
        for method in noises
        for view, noise in enumerate(noises[method])
    ]
    shown = described(Evaluation("data", results))
    assert [(result.method, result.views[0]) for result in shown] == [("b", v) for v in "0234"]
