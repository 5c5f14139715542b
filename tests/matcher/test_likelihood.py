from dataclasses import replace

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.errors import InputError
from crossface.metrics import cllr
from crossface.model.calibration import Calibration, LikelihoodRatio
from crossface.model.impostors import RULES
from crossface.model.template import Kind
from tests.matcher.vectors import saved, two_views

PHOTO = Kind("photo")


def normal_scores(n_subjects, gap, seed):
    random = np.random.default_rng(seed)
    return (random.normal(size=(n_subjects, n_subjects)) + gap * np.eye(n_subjects)) / 30


def fitted(n_subjects, gap, seed=0):
    first, second = np.indices((n_subjects, n_subjects)).reshape(2, -1)
    calibration = Calibration.fit(normal_scores(n_subjects, gap, seed).ravel(), first, second)
    return lambda scores: LikelihoodRatio.fit(calibration)(calibration.rarity(scores))


def cost(ratios):
    same = np.eye(len(ratios), dtype=bool)
    return cllr(ratios[same], ratios[~same])


def test_cllr():
    assert cllr([3], [1 / 3, 1 / 3]) == pytest.approx(np.log2(4 / 3))
    assert cllr([1, 1 / 3], [7]) == pytest.approx((1.5 + 3) / 2)
    assert (cllr([np.inf], [0]), cllr([0], [1])) == (0, np.inf)
    for genuine in [-2.3], [], [None]:
        with pytest.raises(InputError, match="not their logarithms"):
            cllr(genuine, [1])


@pytest.mark.parametrize("gap", [0, 1, 2.5, 4])
def test_new_scores_cost_little_more_than_under_the_true_ratio(gap):
    scores = normal_scores(600, gap, seed=1)
    best = cost(np.exp(gap * 30 * scores - gap**2 / 2))
    assert cost(fitted(200, gap)(scores)) == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("n_subjects", [3, 10, 100])
@pytest.mark.parametrize("gap", [-5, 3, 6, 25])
def test_the_ratio_rises_within_what_the_subjects_support(n_subjects, gap):
    ratios = fitted(n_subjects, gap)(np.linspace(-2, 2, 999))
    assert (np.diff(ratios) > -1e-9).all()
    assert ratios.min() >= 1 / (n_subjects + 1)
    assert ratios.max() <= max(n_subjects**2 / 10, 4)
    if gap < 0:
        assert ratios == pytest.approx(1)
    else:
        assert ratios[0] < 1 < ratios[-1]


@pytest.fixture(scope="module")
def matcher(tmp_path_factory):
    return Matcher().fit(saved(tmp_path_factory.mktemp("vectors"), two_views(100, width=12)))


def test_a_models_ratios_are_calibrated_on_new_people(matcher):
    photos, sketches = map(list, np.split(two_views(100, seed=1, width=12)["X"], 2))
    decisions = matcher.verify_pairs((sketch, photo) for sketch in sketches for photo in photos)
    ratios = np.array([each.likelihood_ratio for each in decisions]).reshape(100, 100)
    recalibrated = [ratios**power * 3.0**shift for power in (0.5, 1, 2) for shift in (-1, 0, 1)]
    assert cost(ratios) < min(0.7, min(map(cost, recalibrated)) + 0.02)


def test_candidates_carry_their_pairs_ratios(matcher, tmp_path):
    photos, sketches = np.split(two_views(9, seed=1, width=12)["X"], 2)
    gallery = Gallery(tmp_path / "g.db", matcher)
    gallery.enroll_vectors(photos, range(9))
    (answer,) = gallery.identify_vectors(sketches[:1])
    for candidate in answer.candidates:
        decision = matcher.verify(sketches[0], photos[int(candidate.subject)])
        assert candidate.likelihood_ratio == pytest.approx(decision.likelihood_ratio, rel=1e-3)


def test_a_probe_that_is_like_everybody_gains_no_evidence_by_it(matcher, tmp_path):
    photos, sketches = np.split(two_views(20, seed=1, width=12)["X"], 2)
    easiest = [matcher.compare(sketches, photos).diagonal().argmax()]
    photos, sketches = photos[easiest], sketches[easiest]
    twins = photos + 0.1 * np.random.default_rng(0).normal(size=(500, 12))
    gallery = Gallery(tmp_path / "g.db", matcher)
    gallery.enroll_vectors(twins, range(500))
    (answer,) = gallery.identify_vectors(sketches, top=1)
    alone = matcher.verify(sketches, twins[int(answer.candidates[0].subject)])
    assert answer.candidates[0].evidence == "gallery"
    assert answer.candidates[0].likelihood_ratio < alone.likelihood_ratio / 2


def test_there_is_no_ratio_without_true_pairs_of_that_kind(matcher):
    model = matcher.model
    degraded = replace(model, parameters=replace(model.parameters, degrade="size=32"))
    across, within = model.calibration("sketch", "photo"), model.calibration("photo", "photo")
    assert model.likelihood_ratio(across)
    assert model.likelihood_ratio(within) is None
    assert degraded.likelihood_ratio(across) is None
    assert model.likelihood_ratio(RULES.calibration) is None


def test_clipped_figures_say_so(matcher):
    photos, sketches = np.split(two_views(100, seed=1, width=12)["X"], 2)
    pairs = [(sketch, photo) for sketch in sketches[:30] for photo in photos[:30]]
    decisions = sorted(matcher.verify_pairs(pairs), key=lambda each: each.score)
    assert [decisions[i].ratio_bound for i in (0, 800)] == ["under", None]
    ratio = matcher.model.likelihood_ratio(matcher.model.calibration(*matcher.views))
    assert ratio.bound(ratio(30)) == "at least"
    assert {each.fmr_bound for each in decisions[:800]} == {None}
    # Far beyond any stranger: the photo itself, moved into the other view.
    best = matcher.verify(photos[0], photos[0], probe_view="photo")
    assert (best.fmr_bound, best.evidence, best.notes) == ("under", "training", [])
    assert 1e-7 < best.estimated_fmr < 1e-4
    assert matcher.verify(photos[0], photos[0], 1e-9, "photo").estimated_fmr == 1e-9


def test_an_unfamiliar_images_low_score_is_no_evidence(matcher):
    across = matcher.model.calibration("sketch", "photo")
    usual, unfamiliar = (
        matcher.model.likelihood_ratio(across, Kind("sketch", familiar), PHOTO)([0.5, 9])
        for familiar in (True, False)
    )
    assert usual[0] < 0.5
    assert unfamiliar.tolist() == [1, usual[1]]


def test_training_without_labels_gives_no_ratio(tmp_path):
    arrays = two_views(60)
    unpaired = Matcher(unpaired=True).fit(saved(tmp_path, arrays))
    assert unpaired.verify(arrays["X"][60], arrays["X"][0]).likelihood_ratio is None
