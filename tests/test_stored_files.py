"""What users stored with a released version opens, and gives the scores that it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import make_faces
from crossface.matcher import FeatureStore
from tests.model_bytes import reloaded

# Processors round differently, which can move a landmark by a hair.
TOLERANCE = 0.02


@pytest.fixture(
    params=sorted((Path(__file__).parent / "fixtures").glob("v*")), ids=lambda p: p.name
)
def stored(request):
    return request.param


def expected(stored, model):
    return json.loads((stored / "expected.json").read_text())[model]


@pytest.mark.parametrize("model", ["offline", "kernel", "network"])
def test_a_model(stored, model, request):
    if model == "network":
        request.getfixturevalue("real_networks")
    matcher = Matcher.load(stored / f"{model}.cfm")
    scores = matcher.compare(*(sorted(stored.glob(f"{view}-*.png")) for view in matcher.views))
    np.testing.assert_allclose(scores, expected(stored, model)["scores"], atol=TOLERANCE)
    assert matcher.threshold(0.01) == pytest.approx(expected(stored, model)["threshold"])


def test_saved_features(stored):
    store = FeatureStore.open(stored / "features.npz")
    templates = Matcher.load(stored / "kernel.cfm").embed(store).templates.astype(float)
    sketches, photos = (templates[store.dataset.views == view] for view in ("sketch", "photo"))
    # From version 3, a score may be lower than its templates' product.
    then = expected(stored, "kernel")
    np.testing.assert_allclose(sketches @ photos.T, then.get("products", then["scores"]), atol=1e-3)


def test_a_gallery(stored, tmp_path):
    gallery = Gallery(shutil.copy(stored / "gallery.db", tmp_path))
    gallery.check()
    found = gallery.identify(stored / "sketch-s032.png").candidates
    scores = dict(zip(("s032", "s033"), expected(stored, "offline")["scores"][0], strict=True))
    assert {each.subject: each.score for each in found} == pytest.approx(scores, abs=TOLERANCE)
    assert all(each.thumbnail and each.metadata == {"site": "north"} for each in found)


def test_a_gallery_takes_its_own_model_and_more_images(stored, tmp_path):
    gallery = Gallery(shutil.copy(stored / "gallery.db", tmp_path), stored / "offline.cfm")
    assert gallery.enroll(stored / "sketch-s033.png", "s034", view="sketch").added == 1
    assert gallery.enroll(stored / "sketch-s032.png", "s032").added == 1
    gallery.check()
    assert gallery.identify(stored / "sketch-s033.png").candidates[0].subject == "s034"


def test_a_model_remembers_how_it_was_trained(stored):
    offline, kernel = (Matcher.load(stored / f"{name}.cfm") for name in ("offline", "kernel"))
    assert sorted(offline.features) == ["gabor/256", "hog/256"]
    assert (kernel.features, kernel.method) == (["dsift/64"], "khda")
    assert (kernel.detector, kernel.gallery_view) == ("haar", "photo")
    assert reloaded(offline).fingerprint == offline.fingerprint


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_template_file(version):
    stored = Path(__file__).parent / "fixtures" / version
    matcher = Matcher.load(stored / "offline.cfm")
    templates = matcher.load_templates(stored / "templates.npz")
    scores = matcher.compare(templates[:2], templates[2:])
    np.testing.assert_allclose(scores, expected(stored, "offline")["scores"], atol=TOLERANCE)


def test_a_gallery_takes_a_calibrated_model_and_is_its_own_cohort(stored, tmp_path):
    faces = make_faces(24, seed=9)
    matcher = Matcher.load(stored / "offline.cfm").calibrate(faces)
    gallery = Gallery(shutil.copy(stored / "gallery.db", tmp_path), matcher)
    assert len(gallery.matcher.model.cohorts) == len(matcher.model.cohorts) > 0
    gallery.enroll(faces, view="photo")
    gallery.check()
    answers = gallery.identify_all(faces, view="sketch", fpir=0.1)
    assert sum(a.match == f"s{n:03}" for n, a in enumerate(answers, 1)) >= 10
