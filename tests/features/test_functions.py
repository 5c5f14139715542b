"""A Python function as the feature."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import make_faces
from crossface.errors import InputError
from crossface.experiments import evaluate
from crossface.matcher import FeatureStore

FACES = make_faces(12)
PHOTOS = [each.image for each in FACES.samples if each.view == "photo"][:3]


def blocks(crops):
    assert (crops.dtype, crops.shape[1:]) == (np.uint8, (112, 112, 3))
    return crops.reshape(-1, 14, 8, 14, 8, 3).mean(axis=(2, 4)).reshape(len(crops), -1) - 128


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    matcher = Matcher(blocks, detector="haar").fit(FACES)
    matcher.save(path := tmp_path_factory.mktemp("function") / "model.cfm")
    return matcher, path


def test_a_linear_feature_isnt_negated_for_want_of_subjects(trained):
    matcher, _ = trained
    assert not any("invert" in line for line in matcher.account.choices)


def test_a_saved_model_asks_for_its_function_and_takes_an_equal_one(trained):
    matcher, path = trained
    scores = matcher.compare(PHOTOS, PHOTOS)
    assert scores.argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"'blocks'.*Matcher.load\(path, features="):
        Matcher.load(path).compare(PHOTOS, PHOTOS)
    loaded = Matcher.load(path, features=blocks)
    np.testing.assert_array_equal(loaded.compare(PHOTOS, PHOTOS), scores)
    assert loaded.fit(FACES).fingerprint == matcher.fingerprint
    in_half_precision = Matcher.load(path, lambda crops: np.float16(3 * blocks(crops)).tolist())
    np.testing.assert_allclose(in_half_precision.compare(PHOTOS, PHOTOS), scores, atol=0.01)


@pytest.mark.parametrize(
    "other",
    [
        lambda crops: blocks(crops[..., ::-1]),
        lambda crops: blocks(crops) + 20,
        lambda crops: blocks(crops)[:, 1:],
    ],
    ids=["bgr", "mean", "width"],
)
def test_another_function_is_refused(trained, other):
    with pytest.raises(InputError, match="wasn't trained with the function lambda"):
        Matcher.load(trained[1], other)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda crops: blocks(crops)[0], r"gave shape \(588,\) for 2 crops"),
        (lambda crops: [{"embedding": 1} for _ in crops], "array of numbers"),
        (lambda crops: np.ones((len(crops), 8)), "doesn't tell faces apart"),
        (lambda crops: blocks(crops) - blocks(crops).mean(axis=0), "evaluation mode"),
    ],
)
def test_a_faulty_function_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        Matcher(function).fit(FACES)


def test_two_lambdas_and_a_descriptor_stay_apart_in_a_file(tmp_path):
    functions = [lambda crops: blocks(crops)[:, :200], lambda crops: blocks(crops)[:, 200:400]]
    matcher = Matcher([*functions, "hog/64"], "hda", detector="haar").fit(FACES)
    matcher.save(tmp_path / "model.cfm")
    loaded = Matcher.load(tmp_path / "model.cfm", functions[::-1])
    np.testing.assert_array_equal(loaded.embed(PHOTOS).templates, matcher.embed(PHOTOS).templates)


def test_a_function_is_never_called_by_two_threads_at_once():
    inside, overlaps = [], []

    def slow(crops):
        inside.append(True)
        time.sleep(0.005)
        overlaps.append(len(inside))
        inside.pop()
        return blocks(crops)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: FeatureStore.open(FACES, "none").vectors(slow), range(3)))
    assert set(overlaps) == {1}


def test_a_gallery_uses_the_function_of_the_matcher_that_it_is_given(trained, tmp_path):
    matcher, path = trained
    gallery = Gallery(tmp_path / "people.db", matcher)
    for subject, photo in zip("abc", PHOTOS, strict=True):
        gallery.enroll(photo, subject)
    reopened = Gallery(tmp_path / "people.db", Matcher.load(path, blocks))
    assert reopened.identify(PHOTOS[1], view="photo").candidates[0].subject == "b"
    assert len(Gallery(tmp_path / "people.db")) == 3


def test_evaluate_takes_a_function(drawn_manifest):
    results = evaluate(drawn_manifest, blocks, "hda", detector="haar").results
    assert all(each.features.startswith("function:blocks") for each in results)
