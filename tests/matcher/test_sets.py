import json
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.footage import write_video
from crossface import FaceSet, Gallery, Matcher
from crossface.datasets import make_faces
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.experiments import evaluate
from crossface.experiments.studies import _mean_scores as mean_scores
from crossface.features.traits import N_TRAITS, QUALITY
from crossface.model.calibration import Calibration
from crossface.model.pooling import pool
from crossface.model.template import Template

BLANK = np.zeros((60, 60, 3), np.uint8)


@pytest.fixture(scope="module")
def matcher(drawn_model):
    return Matcher.load(drawn_model)


@pytest.fixture(scope="module")
def faces():
    return make_faces(3, n_images=3, seed=11)


def images(faces, subject, view):
    return [s.image for s in faces.samples if (s.subject, s.view) == (f"s00{subject}", view)]


def template(vector, quality=0.5, view="sketch"):
    traits = quality * (np.arange(N_TRAITS) == QUALITY)
    return Template(np.array(vector, float), view, np.array(vector, float), traits)


def with_median(model, median):
    curve = Calibration((1, 0.5, 0.001), (-1, median, 0.3), 0.03, 100, 0.001)
    return replace(model, calibrations=dict.fromkeys(model.calibrations, curve))


def test_a_pool_follows_its_formula(matcher):
    model, parts = with_median(matcher.model, 0), [template([1, 0], 0.8), template([0, 1], 0.4)]
    pooled, mean = pool(model, parts), np.array([0.8, 0.2])
    assert pooled.vector == pytest.approx(mean / np.linalg.norm(mean) ** 0.6)
    assert pooled.embedding == pytest.approx(mean)
    assert pooled.quality == pytest.approx(0.72)
    assert pool(model, parts[:1] * 30).vector == pytest.approx([1, 0])
    for uncentred in (with_median(model, 0.15), replace(model, account=None)):
        assert pool(uncentred, parts).vector == pytest.approx(mean)


def test_only_the_view_that_weighs_most_is_pooled(matcher):
    parts = [template([1, 0], 0.3), template([1, 0], 0.3), template([0, 1], 0.9, "photo")]
    pooled = pool(matcher.model, parts)
    assert (pooled.view, pooled.origin.n_images, *pooled.vector) == ("photo", 1, 0, 1)


@pytest.mark.parametrize("noise", [0.05, 1])
@pytest.mark.parametrize("size", [3, 30])
def test_strangers_sets_match_no_more_than_their_images_do(matcher, noise, size):
    random, model = np.random.default_rng(0), with_median(matcher.model, 0)
    rows = random.normal(size=(300, 1, 64)) + noise * random.normal(size=(300, size, 64))
    rows /= np.linalg.norm(rows, axis=2, keepdims=True)
    sets = np.array([pool(model, list(map(template, own))).vector for own in rows])
    threshold = np.quantile(rows[:150, 0] @ rows[150:, 0].T, 0.99)
    assert 0.002 < np.mean(sets[:150] @ rows[150:, 0].T >= threshold) < 0.015
    assert np.mean(sets[:150] @ sets[150:].T >= threshold) < 0.015


def test_a_set_is_one_row_and_a_set_of_copies_is_its_image(matcher, faces):
    sketches, photos = images(faces, 1, "sketch"), [images(faces, n, "photo")[0] for n in (1, 2)]
    sets = [FaceSet(iter(sketches)), FaceSet([sketches[0]] * 3), sketches[0]]
    scores = matcher.compare(sets, photos)
    assert scores.shape == (3, 2)
    assert scores[1] == pytest.approx(scores[2], abs=2e-3)
    assert scores[0, 0] > scores[0, 1]
    assert matcher.verify(sets[0], photos[0]).score == pytest.approx(scores[0, 0], abs=1e-4)


def test_unusable_images_are_left_out_of_a_set(matcher, faces):
    sketch, photo = images(faces, 1, "sketch")[0], images(faces, 1, "photo")[0]
    decision = matcher.verify(FaceSet([sketch, *[BLANK] * 5]), FaceSet(photo))
    assert decision.score == pytest.approx(matcher.verify(sketch, photo).score, abs=2e-3)
    assert any("left out 5 of the set's 6 images" in note for note in decision.notes)
    with pytest.raises(ImageError, match="none of the set's images"):
        matcher.verify(FaceSet([BLANK]), photo)
    with pytest.warns(CrossfaceWarning, match="nobody: none of"):
        assert matcher.compare([FaceSet([BLANK], "nobody")], photo).item() == -np.inf
    with pytest.raises(InputError, match="one image or more"):
        matcher.compare(FaceSet([]), photo)


def test_compare_warns_of_a_video_that_was_cut_short(matcher, faces, tmp_path):
    photo = images(faces, 1, "photo")[0]
    video = write_video(tmp_path / "door.avi", [photo] * 12, fps=8, codec="mjpeg")
    with warnings.catch_warnings(action="error", category=CrossfaceWarning):
        matcher.compare(video, photo)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    for probe in video, FaceSet([photo, video]):
        with pytest.warns(CrossfaceWarning, match="the file is cut or damaged"):
            assert np.isfinite(matcher.compare(probe, photo)).all()


def test_a_set_is_enrolled_once(matcher, faces, tmp_path):
    gallery, photos = Gallery(tmp_path / "people.db", matcher), FaceSet(images(faces, 1, "photo"))
    assert [gallery.enroll(photos, "one").added for _ in range(2)] == [1, 0]
    answer = gallery.identify(FaceSet(images(faces, 1, "sketch")))
    assert (answer.n_templates, answer.origin.n_images, len(answer.origin.thumbnails)) == (1, 3, 3)


def test_the_commands_pool(cli, drawn_model, drawn_manifest, tmp_path):
    sketch, photo = (
        drawn_manifest.parent / view / "s003" / "1.png" for view in ("sketch", "photo")
    )
    (folder := tmp_path / "visitor").mkdir()
    for name in "ab":
        shutil.copy(sketch, folder / f"{name}.png")
    runs = (
        cli("verify", each, photo, "--model", drawn_model, "--json") for each in (folder, sketch)
    )
    pooled, single = (json.loads(run.out)["score"] for run in runs)
    assert pooled == pytest.approx(single, abs=2e-3)
    cli("enroll", path := tmp_path / "people.db", photo, "--model", drawn_model)
    (entry,) = json.loads(cli("identify", path, folder, sketch, "--same-person", "--json").out)[
        "results"
    ]
    assert entry["n_images"] == 3
    assert cli("identify", path, sketch, "--same-person", "--all-faces").status == 2


def test_mean_scores_leave_out_failed_images():
    scores = np.array([[1, -np.inf], [-np.inf, -np.inf], [3, -np.inf], [5, 6]])
    means = mean_scores(scores, np.array([2, 4, 6, 8]), [np.array([2, 4, 6]), np.array([8])])
    assert means.tolist() == [[2, -np.inf], [5, 6]]


@pytest.mark.parametrize(("side", "shape"), [("probes", (4, 8)), ("gallery", (8, 4))])
def test_evaluate_pools_each_subjects_images(side, shape):
    faces = make_faces(12, n_images=2)
    split = (replace(s, split="test" if s.subject > "s008" else "train") for s in faces.samples)
    evaluation = evaluate(replace(faces, samples=tuple(split)), "hog", pool=side)
    assert [each.folds[0].comparisons.scores.shape for each in evaluation.results] == [shape] * 2
    assert "pooled" in evaluation.protocol
