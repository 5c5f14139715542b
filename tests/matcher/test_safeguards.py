"""The checks on images, labels and thresholds, on drawn faces and made-up vectors."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import Dataset, make_faces
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.features.traits import BLUR, CARTOON, DAMAGE, N_TRAITS, PATTERN, SKETCH
from crossface.metrics import one_in
from crossface.model.calibration import Calibration
from crossface.model.impostors import RULES, discount
from tests.matcher.vectors import saved, scores, two_views
from tests.model_bytes import reloaded, to_bytes


@pytest.fixture(scope="module")
def matcher():
    return Matcher(["gabor/512", "hog/512"], detector="haar").fit(make_faces(30))


@pytest.fixture(scope="module")
def new():
    """Other people's sketches and photos, with landmarks and no stated view."""
    faces = make_faces(8, seed=5)
    unstated = Dataset(tuple(replace(sample, view="") for sample in faces.samples))
    return [unstated.take(faces.views == view) for view in ("sketch", "photo")]


def negatives(faces):
    return Dataset(tuple(replace(s, image=cv2.blur(~s.image, (15, 15))) for s in faces.samples))


def test_order_doesnt_matter_once_views_are_recognised(matcher, new):
    sketches, photos = new
    assert matcher.embed([photos, sketches]).views == ["photo"] * 8 + ["sketch"] * 8
    expected = matcher.compare(sketches, photos, "sketch", "photo")
    np.testing.assert_allclose(matcher.compare(photos, sketches), expected.T, atol=1e-5)
    loaded = reloaded(matcher)
    np.testing.assert_allclose(loaded.compare(photos, sketches), expected.T, atol=1e-5)


def test_views_that_cant_be_told_apart_follow_the_order():
    faces = make_faces(20, ["photo"], n_images=2)
    samples = (replace(s, view="again") if i % 2 else s for i, s in enumerate(faces.samples))
    matcher = Matcher("hog/256", detector="haar").fit(Dataset(tuple(samples)))
    first, second = (sample.image for sample in faces.samples[:2])
    assert matcher.verify(first, first, 1e-9)
    for pair in ((first, second), (second, first)):
        decision = matcher.verify(*pair)
        assert (decision.probe_view, decision.gallery_view) == ("again", "photo")


def test_two_unfamiliar_images_are_declined_where_no_curve_is_known_for_them(
    matcher, new, tmp_path
):
    odd = negatives(new[1])
    assert np.isneginf(matcher.compare(odd, odd)).all()
    assert np.isfinite(matcher.compare(odd, new[1])).all()
    images, points = zip(*((s.image, s.landmarks) for s in odd.samples[:2]), strict=True)
    with pytest.raises(ImageError, match="neither image is like those that the model knows"):
        matcher.verify(*images, 1e-3, "photo", "photo", landmarks=points)


def test_a_probe_that_resembles_everybody_matches_nobody(tmp_path):
    random = np.random.default_rng(0)
    shared, people = random.normal(size=128), random.normal(size=(60, 128))
    gallery = Gallery(tmp_path / "g.db", Matcher())
    gallery.enroll_vectors(people[:50] + shared, range(50))
    strangers = gallery.identify_vectors(people[50:] + shared)
    usual = gallery.matcher.threshold(0.01 / 50)
    assert all(each.candidates[0].score > usual for each in strangers)
    assert not any(strangers)
    assert strangers[0].candidates[0].evidence == "gallery"
    assert gallery.identify_vectors(people[:1] + shared)[0].match == "0"


@pytest.mark.parametrize("seed", range(5))
def test_the_discount_only_lowers_and_spares_an_ordinary_image(seed):
    random = np.random.default_rng(seed)
    cosines = random.uniform(-1, 1, (30, 30))
    first, second = random.normal(0, 30, (2, 30, N_TRAITS))
    for traits in (first, second):
        traits[:, [DAMAGE, SKETCH, CARTOON, BLUR]] = random.random((30, 4)) * [2, 0.8, 0.8, 4]
    shared = RULES.shared(first, second)
    assert (discount(cosines, shared) < cosines).all()
    assert (discount(np.ones((30, 30)), shared) == 1).all()
    assert 0 < RULES.are_hopeless(first, second).mean() < 0.2
    np.testing.assert_allclose(shared, RULES.shared(second, first).T)
    second[:, [DAMAGE, SKETCH, CARTOON, BLUR]] = second[:, PATTERN] = 0
    np.testing.assert_array_equal(discount(cosines, RULES.shared(first, second)), cosines)


@pytest.mark.parametrize("n_subjects", [5, 30, 200])
def test_a_threshold_can_always_be_reached(n_subjects):
    first, second = np.indices((n_subjects,) * 2).reshape(2, -1)
    cosines = np.tanh(np.random.default_rng(0).standard_t(5, len(first)) / 4)
    calibration = Calibration.fit(cosines, first, second)
    assert calibration.threshold(1e-4) < calibration.threshold(1e-300) < 1


def test_the_tail_of_thirty_subjects_is_safe_without_being_useless(tmp_path):
    new, ratios, shares = two_views(1500, seed=50, width=128), [], []
    strangers = ~np.eye(1500, dtype=bool)
    for seed in range(5):
        matcher = Matcher().fit(saved(tmp_path, two_views(30, seed, width=128)))
        matrix, threshold = scores(matcher, new), matcher.threshold(1e-4)
        ratios.append(np.mean(matrix[strangers] >= threshold) / 1e-4)
        best = np.quantile(matrix[strangers], 1 - 1e-4)
        shares.append(np.mean(matrix.diagonal() >= threshold) / np.mean(matrix.diagonal() >= best))
    assert np.mean(ratios) < 3
    assert np.mean(shares) > 0.7


def test_a_distances_threshold_holds_though_folds_have_another_scale(tmp_path):
    matcher = Matcher(method="hda,metric=euclidean").fit(saved(tmp_path, two_views(80)))
    matrix = scores(matcher, two_views(400, seed=50))
    assert 0.002 < np.mean(matrix[~np.eye(400, dtype=bool)] >= matcher.threshold(0.01)) < 0.02


def test_the_expected_miss_rate_is_that_of_new_people(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, two_views(200, width=24)))
    threshold, genuine = matcher.threshold(), scores(matcher, two_views(600, 50, 24)).diagonal()
    assert 0.1 < threshold.miss_rate == pytest.approx(np.mean(genuine < threshold), abs=0.08)
    assert matcher.threshold(1e-3, "photo", "photo").miss_rate is None


def test_mistakes_in_the_labels_are_named_and_mended(tmp_path):
    data = two_views(60, width=128, gap=0.3)
    clean = Matcher().fit(saved(tmp_path, data))
    assert not clean.account.mistakes
    data["X"][[1, 61]] = data["X"][[0, 60]] + 0.1
    data["X"][[70, 71]] = data["X"][[71, 70]]
    data["X"][80] = data["X"][20]
    with pytest.warns(CrossfaceWarning):
        matcher = Matcher().fit(saved(tmp_path, data))
    assert matcher.account.mistakes == (
        "0 and 1 seem to be one person, and were merged",
        "row 70 seems not to show 10 (it looks like 11), and was left out",
        "row 71 seems not to show 11 (it looks like 10), and was left out",
        "row 80 seems to be a copy of its subject's photo image, and was left out",
    )
    assert matcher.threshold(1e-4) < clean.threshold(1e-4) + 0.03
    assert b"seems" not in to_bytes(matcher)


def test_a_subject_between_two_others_does_not_chain_them(tmp_path):
    data = two_views(60, width=128, gap=0)
    X = data["X"]
    X[[1, 61]] = 0.5 * X[[0, 60]] + 0.87 * X[[1, 61]]
    X[[2, 62]] = (X[[0, 60]] + X[[1, 61]]) / 1.7
    with pytest.warns(CrossfaceWarning):
        account = Matcher().fit(saved(tmp_path, data)).account
    assert [line.split(" seem")[0] for line in account.mistakes] in (["0 and 2"], ["1 and 2"])
    assert account.n_subjects == 59


def test_random_labels_stop_training():
    faces = make_faces(24)
    shifted = (
        replace(s, subject=f"s{int(s.subject[1:]) % 24 + 1:03}") if s.view == "sketch" else s
        for s in faces.samples
    )
    with pytest.raises(InputError, match="look random"):
        Matcher("hog/256").fit(Dataset(tuple(shifted)))


def test_rates_are_written_as_odds():
    assert [one_in(rate) for rate in (1, 0.4, 1e-3, 8.1e-5)] == [
        *("1 in 1", "1 in 2.5", "1 in 1,000", "1 in 12,000")
    ]
    assert one_in(2e-5, "under") == "under 1 in 50,000"


def test_inspect_shows_faces_and_models(cli, drawn_model, drawn_manifest, tmp_path):
    photo, sheet = drawn_manifest.parent / "photo/s003/1.png", tmp_path / "sheet.html"
    broken = tmp_path / "<b>.png"
    broken.write_text("no image")
    run = cli("inspect", photo, broken, "--model", drawn_model, "--json", "-o", sheet)
    good, bad = json.loads(run.out)["results"]
    (face,) = good["faces"]
    assert (face["used"], face["view"], face["declined"]) == (True, "photo", "")
    assert 0 < face["quality"] < 1
    left, top, right, bottom = face["box"]
    assert all(left < x < right and top < y < bottom for x, y in face["landmarks"])
    assert "isn't an image" in bad["declined"]
    assert sheet.read_text().count("data:image/jpeg") == 2
    assert "<b>" not in sheet.read_text()
    assert "can't be used" in cli("inspect", broken, "--model", drawn_model).out

    assert "sketch against photo" in cli("inspect", drawn_model).out
    row = json.loads(cli("inspect", drawn_model, "--json").out)["thresholds"][1]
    expected = Matcher.load(drawn_model).threshold(1e-3)
    assert (row["threshold"], row["miss_rate"]) == (expected, expected.miss_rate)
    assert cli("inspect", drawn_model, photo).status == 2
