"""A matcher holds its parameters, and whatever can be measured can be trained."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from threadpoolctl import threadpool_info, threadpool_limits

from crossface import HDA, Matcher
from crossface.datasets import make_faces
from crossface.errors import InputError
from crossface.learners.projection import Center, Projection
from crossface.matcher import FeatureStore
from tests.matcher.vectors import saved, two_views
from tests.model_bytes import reloaded


@pytest.fixture(scope="module")
def faces():
    return make_faces(6)


class Centred:
    def fit(self, X, y):
        self.projection_ = Projection((Center(X.mean(axis=0)),))

    def transform(self, X):
        return self.projection_.transform(X)


def test_parameters_survive_saving_and_decide_the_next_fit(faces):
    first = Matcher(["hog/64", "lbp/32"], HDA(shrinkage=0.5), "none", True, "sketch").fit(faces)
    loaded = reloaded(first)
    assert (loaded.features, loaded.method) == (["hog/64", "lbp/32"], "hda,shrinkage=0.5")
    assert (loaded.detector, loaded.fast, loaded.gallery_view) == ("none", True, "sketch")
    assert loaded.fit(faces).views == ("photo", "sketch")
    assert loaded.fingerprint == first.fingerprint


def test_training_again_keeps_the_gallerys_view_whatever_is_listed_first(tmp_path):
    data = two_views(8)
    data["view"] = np.where(data["view"] == "photo", "left", "right")
    matcher = Matcher().fit(saved(tmp_path, data))
    backwards = saved(tmp_path, {name: array[::-1] for name, array in data.items()})
    assert Matcher().fit(backwards).views == ("left", "right")
    assert reloaded(matcher).fit(backwards).views == ("right", "left")
    assert matcher.fit(saved(tmp_path, two_views(8))).views == ("sketch", "photo")


def test_a_matchers_detector_applies_to_a_store(faces, tmp_path):
    direct = Matcher("hog/64", "hda", fast=True, detector="none").fit(faces)
    stored = Matcher("hog/64", "hda", fast=True, detector="none").fit(FeatureStore.open(faces))
    assert stored.fingerprint == direct.fingerprint
    FeatureStore.open(faces).save(tmp_path / "f.npz", ["hog/64"])
    with pytest.raises(InputError, match="leave out --detector none"):
        Matcher(detector="none").fit(FeatureStore.open(tmp_path / "f.npz"))


def test_a_features_spelling_doesnt_matter():
    assert Matcher("SFace").threshold() == Matcher().threshold()
    assert Matcher("SFace").fingerprint == Matcher().fingerprint


@pytest.mark.parametrize("features", [["hog/64", "hog/64"], "lcsse+hog/64"])
def test_any_joined_features_train_and_compare(faces, features):
    matcher = Matcher(features, "hda").fit(faces)
    scores = matcher.compare(faces, faces, "sketch", "photo")
    assert scores.argmax(axis=1).tolist() == list(range(6))
    loaded = reloaded(matcher)
    np.testing.assert_array_equal(loaded.compare(faces, faces, "sketch", "photo"), scores)


def test_a_class_of_ones_own_is_trained_but_never_imported_from_a_file(cli, tmp_path):
    data, model = saved(tmp_path, two_views(8)), tmp_path / "m.cfm"
    assert cli("train", data, "-o", model, "--method", f"{__name__}:Centred").status == 0
    loaded = Matcher.load(model)
    assert loaded.embed_vectors(np.ones((1, 40))).shape == (1, 40)
    with pytest.raises(InputError, match="can't make crossface import"):
        loaded.fit(data)
    loaded.method = Centred()
    assert loaded.fit(data).fingerprint == Matcher.load(model).fingerprint
    run = cli("train", data, "-o", model, "--method", "sklearn.decomposition:PCA")
    assert (run.status, "can be evaluated but not saved" in run.err) == (2, True)


def test_a_model_never_replaces_another_programs_weights(cli, tmp_path):
    weights = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"layer": np.ones(3)}, weights)
    before = weights.read_bytes()
    assert cli("train", saved(tmp_path, two_views(8)), "-o", weights).status == 2
    assert weights.read_bytes() == before


def test_verifications_at_once_leave_blas_its_threads(drawn_model, drawn_manifest):
    matcher = Matcher.load(drawn_model)
    pair = [drawn_manifest.parent / view / "s003/1.png" for view in matcher.views]
    with threadpool_limits(2, user_api="blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: matcher.verify(*pair), range(12)))
        assert threadpool_info() == before
