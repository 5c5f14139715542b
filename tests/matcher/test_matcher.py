from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from crossface import HDA, MCM2L, Matcher
from crossface.datasets import load_dataset
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.learners import LEARNERS, make_learner
from tests.matcher.vectors import rank1, saved, scores, two_views
from tests.model_bytes import reloaded, to_bytes


@pytest.fixture(scope="module")
def matcher(drawn_model):
    return Matcher.load(drawn_model)


@pytest.fixture(scope="module")
def images(drawn_manifest):
    """The test subjects' sketches and photos."""
    samples = [s for s in load_dataset(drawn_manifest).samples if s.split == "test"]
    return [[s.image for s in samples if s.view == view] for view in ("sketch", "photo")]


def test_it_matches_new_people(matcher, drawn_manifest):
    data = load_dataset(drawn_manifest)
    sides = (data.take((data.splits == "test") & (data.views == view)) for view in matcher.views)
    assert rank1(matcher.compare(*sides)) >= 0.75


def test_every_way_of_asking_gives_one_score(matcher, images):
    matrix = matcher.compare(*images, probe_view="sketch", gallery_view="photo")
    turned = matcher.compare(images[1][:2], images[0], probe_view="photo", gallery_view="sketch")
    np.testing.assert_allclose(turned, matrix.T[:2], atol=1e-3)
    decision = matcher.verify(images[0][0], images[1][1], fmr=0.01)
    assert decision.score == pytest.approx(matrix[0, 1], abs=1e-3)
    assert (
        bool(decision) == (decision.score >= decision.threshold) == (decision.estimated_fmr <= 0.01)
    )


def test_a_path_an_image_and_an_array_are_one_picture(matcher, images):
    path = images[0][0]
    with Image.open(path) as image:
        templates = matcher.embed([path, str(path), image, np.asarray(image)], "sketch").templates
        stacked = matcher.embed(np.stack([image, image]), "sketch").templates
    assert (np.vstack([templates, stacked]) == templates[0]).all()


def test_a_located_faces_pixels_give_the_same_template_as_its_image(matcher, images):
    (template,) = matcher.embed(matcher.locate(images[0][0]).pixels, "sketch").templates
    (expected,) = matcher.embed(images[0][:1], "sketch").templates
    np.testing.assert_allclose(template, expected, atol=1e-3)


def test_a_bad_image_costs_only_its_own_scores(matcher, images, tmp_path):
    (tmp_path / "empty.png").touch()
    with pytest.warns(CrossfaceWarning, match="empty.png: the file is empty"):
        matrix = matcher.compare([tmp_path / "empty.png", images[0][0]], images[1][:2])
    assert np.isneginf(matrix[0]).all()
    assert np.isfinite(matrix[1]).all()
    with pytest.raises(ImageError, match=r"empty\.png: the file is empty"):
        matcher.verify(tmp_path / "empty.png", images[1][0])
    with pytest.raises(ImageError, match="most of the 12 images"):
        matcher.embed([tmp_path / "empty.png"] * 12)
    assert matcher.compare([], images[1][:2]).shape == (0, 2)


def test_test_subjects_reach_nothing_that_is_fitted(tmp_path):
    data = two_views(30)
    data["split"] = np.where(data["subject"] < 20, "train", "test")
    first = to_bytes(Matcher().fit(saved(tmp_path, data)))
    data["X"][data["split"] == "test"] *= -3
    assert to_bytes(Matcher().fit(saved(tmp_path, data))) == first


@pytest.mark.parametrize("method", LEARNERS)
def test_a_saved_matcher_gives_its_learners_scores(tmp_path, method):
    data, new = two_views(45, width=12), two_views(6, seed=1, width=12)
    trained = Matcher(method=method).fit(saved(tmp_path, data))
    trained.save(tmp_path / "model.cfm")
    loaded = Matcher.load(tmp_path / "model.cfm")
    np.testing.assert_array_equal(scores(loaded, new), scores(trained, new))
    assert (loaded.threshold(), loaded.fingerprint) == (trained.threshold(), trained.fingerprint)
    learner = make_learner(method).fit(np.float32(data["X"]), data["subject"], view=data["view"])
    expected = learner.similarity(
        new["X"][6:], new["X"][:6], probe_view="sketch", gallery_view="photo"
    )
    np.testing.assert_allclose(scores(loaded, new), expected, atol=3e-3 * np.abs(expected).max())


def test_a_configured_learner_is_a_method(tmp_path):
    path = saved(tmp_path, two_views(12))
    assert Matcher(method=HDA(n_components=5)).fit(path).model.gallery.size == 5
    euclidean = Matcher(method=MCM2L(metric="euclidean")).fit(path)
    assert (scores(euclidean, two_views(5)) < 0).all()


@pytest.mark.parametrize("features", ["lcsse", ["hog", "pixels"]])
def test_trainable_and_joined_features_are_saved_too(drawn_manifest, images, features):
    few = load_dataset(drawn_manifest).take(np.arange(12))
    few = replace(few, samples=tuple(replace(s, split="") for s in few.samples))
    trained = Matcher(features, "hda", detector="none").fit(few)
    loaded = reloaded(trained)
    np.testing.assert_array_equal(loaded.compare(*images), trained.compare(*images))


def test_training_goes_on_past_a_bad_image_and_stops_when_most_are(drawn_manifest, tmp_path):
    data = load_dataset(drawn_manifest)

    def broken(n):
        lost = [replace(s, image=tmp_path / s.name) for s in data.samples[:n]]
        return replace(data, samples=(*lost, *data.samples[n:]))

    with pytest.warns(CrossfaceWarning, match="s001.*can't be opened"):
        matcher = Matcher("hog", "hda").fit(broken(1))
    assert "s001" in "".join(matcher.account.lines())
    assert b"s001" not in to_bytes(matcher)
    with pytest.raises(ImageError, match=r"most of the .* can't be opened"):
        Matcher("hog", "hda").fit(broken(30))


def test_untrained_it_works_and_says_so(real_data):
    folder = real_data / "orl"
    same = Matcher().verify(folder / "s1/1.pgm", folder / "s1/2.pgm")
    assert same.match
    assert same.threshold.basis == "uncalibrated"
    assert "isn't calibrated" in same.threshold.note
    assert not Matcher().verify(folder / "s1/1.pgm", folder / "s2/1.pgm", probe_view="any")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: {**data, "X": data["X"] * np.inf}, "row 0 of X holds NaN or infinity"),
        (lambda data: {**data, "X": data["X"][1:]}, "X has 11 rows and view has 12"),
        (lambda data: {**data, "view": data["view"].astype(object)}, "holds Python objects"),
        (lambda data: {"X": data["X"]}, "need an array called view"),
        (lambda data: {**data, "view": np.repeat("a", 12)}, "one view"),
        (lambda data: {**data, "subject": data["subject"] % 3}, "at least 4"),
        (lambda data: {**data, "split": np.repeat("test", 12)}, "only test rows"),
        (lambda data: {**data, "crossface": '{"version": 99}'}, "newer crossface"),
    ],
)
def test_bad_saved_features_are_named(tmp_path, spoil, cause):
    with pytest.raises(InputError, match=cause):
        Matcher().fit(saved(tmp_path, spoil(two_views(6))))


def test_a_model_of_vectors_refuses_images_and_other_widths(tmp_path, images):
    matcher = Matcher().fit(saved(tmp_path, two_views(10)))
    with pytest.raises(InputError, match="can't read images"):
        matcher.compare(*images)
    with pytest.raises(InputError, match="7 features"):
        matcher.embed_vectors(np.ones((1, 7)))
