"""Calibrating on unlabelled people, and a table of pairs as its own cohort."""

import json

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import Dataset, make_faces, write_faces
from crossface.errors import InputError
from crossface.features.traits import N_TRAITS
from crossface.model.calibration import Calibration
from crossface.model.impostors import Population
from tests.matcher.vectors import saved, two_views
from tests.model_bytes import from_bytes, reloaded, to_bytes

WIDTH = 96


def shifted(n_subjects, seed, condition=1, n_images=1):
    """People of another condition, which moves both views one way."""
    arrays = two_views(n_subjects, seed, WIDTH, n_images=n_images)
    offset = np.random.default_rng(condition).normal(size=WIDTH) * (condition > 0)
    return arrays | {"X": arrays["X"] + offset}


@pytest.fixture(scope="module", params=["auto", "hda,metric=euclidean"])
def trained(request, tmp_path_factory):
    data = saved(tmp_path_factory.mktemp("cohorts"), two_views(200, width=WIDTH))
    return to_bytes(Matcher(method=request.param).fit(data))


@pytest.fixture
def matcher(trained):
    return from_bytes(trained)


def rates(matcher, arrays, fmr=0.01):
    photos, sketches = np.split(arrays["X"], 2)
    matched = matcher.compare(sketches, photos) >= matcher.threshold(fmr)
    return matched[~np.eye(len(matched), dtype=bool)].mean() / fmr, matched.diagonal().mean()


def calibrate(matcher, folder, arrays):
    return matcher.calibrate(saved(folder, {name: arrays[name] for name in ("X", "view")}))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_images", [1, 4])
def test_twenty_people_restore_the_rate_however_often_they_appear(
    matcher, tmp_path, seed, n_images
):
    new, fingerprint = shifted(200, 50), matcher.fingerprint
    calibrate(matcher, tmp_path, shifted(20, seed + 1, n_images=n_images))
    strangers, true_pairs = rates(matcher, new)
    assert 0.05 < strangers < 2.5
    assert true_pairs > 0.9
    assert matcher.fingerprint == fingerprint
    assert {side.n_people for each in matcher.model.cohorts for side in each.sides} <= {
        *range(19, 28)
    }


def test_calibrating_again_adds_and_spoils_nothing(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, two_views(200, width=WIDTH)))
    usual, first, second = (shifted(200, 50, condition) for condition in range(3))
    before = rates(matcher, usual)
    assert min(rates(matcher, first)[0], rates(matcher, second)[0]) > 20
    once = rates(calibrate(matcher, tmp_path, shifted(20, 1, 1)), first)
    calibrate(matcher, tmp_path, shifted(20, 2, 2))
    calibrate(matcher, tmp_path, shifted(20, 3, 0))
    matcher = reloaded(matcher)
    assert rates(matcher, first) == pytest.approx(once, abs=0.02)
    assert rates(matcher, usual) == pytest.approx(before, abs=0.15)
    assert rates(matcher, second)[0] < 2.5
    n_cohorts = len(matcher.model.cohorts)
    assert len(calibrate(matcher, tmp_path, shifted(20, 2, 2)).model.cohorts) == n_cohorts


def test_two_conditions_in_one_cohort_are_told_apart(matcher, tmp_path):
    parts = shifted(25, 1, 1), shifted(25, 2, 2)
    calibrate(matcher, tmp_path, {k: np.concatenate([each[k] for each in parts]) for k in parts[0]})
    for condition in (1, 2):
        strangers, true_pairs = rates(matcher, shifted(200, 50, condition))
        assert strangers < 2.5
        assert true_pairs > 0.8


def test_the_model_keeps_nobodys_template(matcher, tmp_path):
    arrays = shifted(20, 1)
    people = matcher.embed_vectors(arrays["X"][:20], "photo").astype(float)
    for cohort in calibrate(matcher, tmp_path, arrays).model.cohorts:
        for side in (each for each in cohort.sides if each.views == ("photo",)):
            assert sum(np.size(each) for each in vars(side).values()) < len(side.mean) + 20
            assert cohort.plain or np.allclose(
                side.mean, people.mean(0)[: len(side.mean)], atol=0.01
            )


def test_a_populations_affinity_is_the_mean_product_of_two_people():
    vectors = np.random.default_rng(0).normal(1, 1, (12, 7))
    products = [a @ b for i, a in enumerate(vectors) for b in vectors[:i]]
    population = Population.of(["a"] * 12, vectors, np.zeros((12, N_TRAITS)))
    assert population.affinity == pytest.approx(np.mean(products))


@pytest.mark.parametrize("seed", range(3))
def test_a_few_hidden_true_pairs_hardly_move_a_cohorts_threshold(seed):
    cosines = np.random.default_rng(seed).normal(0, 0.08, 400)
    clean = Calibration.fit_unlabelled(cosines, 20).threshold(1e-3)
    assert clean == pytest.approx(0.27, abs=0.03)
    assert Calibration.fit_unlabelled(np.r_[cosines, [0.5] * 8], 20).threshold(1e-3) < 1.06 * clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: shifted(6, 1), "about 6 people in one view"),
        (lambda arrays: arrays | {"view": np.full(40, "thermal")}, "unknown view 'thermal'"),
    ],
)
def test_a_bad_cohort_is_refused_and_changes_nothing(matcher, trained, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        calibrate(matcher, tmp_path, change(shifted(20, 1)))
    assert to_bytes(matcher) == trained


def test_a_table_raises_a_loose_threshold_and_leaves_a_sound_one(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, two_views(200, width=WIDTH)))
    same = np.arange(120) % 2 == 0

    def table(condition):
        photos, sketches = np.split(shifted(120, 50, condition)["X"], 2)
        photos[~same] = np.roll(photos[~same], 1, axis=0)
        return list(zip(sketches, photos, strict=True))

    sound, loose = table(0), table(1)
    assert sum(bool(matcher.verify(*pair, 0.01)) for pair in loose[1::2]) > 20
    decisions = matcher.verify_pairs(sound + loose, 0.01)
    assert [each.match for each in decisions[:120]] == [
        bool(matcher.verify(*p, 0.01)) for p in sound
    ]
    matches = np.array([each.match for each in decisions[120:]])
    assert matches[~same].sum() <= 2
    assert matches[same].mean() > 0.9
    raised = decisions[121]
    assert (raised.evidence, "too loose" in raised.notes[-1]) == ("table", True)
    assert raised.score == pytest.approx(matcher.verify(*loose[1]).score, abs=1e-5)
    assert raised.threshold > matcher.threshold(0.01)


def test_the_command_gives_any_feature_a_threshold_with_no_reenrolment(cli, tmp_path):
    faces, model, path = (
        make_faces(24, ["photo"], n_images=2),
        tmp_path / "m.cfm",
        tmp_path / "g.db",
    )
    others = write_faces(faces.take(faces.subjects > "s004"), tmp_path / "others")
    first, again, other = (Dataset((faces.samples[i],)) for i in range(3))
    plain = Matcher("hog", detector="haar")
    Gallery(path, plain).enroll(first)
    with pytest.raises(InputError, match="run 'crossface calibrate'"):
        plain.threshold()

    run = cli("calibrate", others, "--features", "hog", "--detector", "haar", "-o", model, "--json")
    assert json.loads(run.out)["cohorts"][0]["views"] == ["photo", "photo"]
    matcher = Matcher.load(model)
    matched = matcher.compare([again, other], first).ravel() >= matcher.threshold(0.01)
    assert matched.tolist() == [True, False]
    assert cli("gallery", "reenroll", path, "--model", model).status == 0
    (answer,) = Gallery(path).identify_all(again)
    assert (answer.match, answer.candidates[0].evidence) == ("s001", "calibration")
    assert "Calibrated for" in cli("inspect", model).out

    before = model.read_bytes()
    assert (
        cli("calibrate", tmp_path / "others/photo/s005", "--model", model, "-o", model).status == 2
    )
    assert cli("calibrate", others, "--model", model, "--features", "hog", "-o", model).status == 2
    assert model.read_bytes() == before
