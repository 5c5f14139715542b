import json
import re
import subprocess
import sys
import warnings
from dataclasses import replace
from itertools import cycle
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image

from crossface import Gallery, Matcher
from crossface.datasets import load_dataset, make_faces, write_faces
from crossface.errors import InputError, MissingDependencyError
from crossface.experiments import evaluate
from crossface.files import work_folder
from crossface.matcher import FeatureStore
from crossface.vision.faces import Locator
from tests.adaptation import networks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    pytest.importorskip("torch", reason="adaptation needs the adapt extra")
    return networks.mobile(tmp_path_factory.mktemp("network") / "net.onnx")


def three_views(n_subjects):
    """Aligned photos, and other pictures of the same people: some blurred, and some solarised."""
    faces = make_faces(n_subjects, "photo", n_images=3)
    spoilers = {
        "photo": lambda p: p,
        "night": lambda p: cv2.GaussianBlur(p.mean(axis=2), (0, 0), 4)[..., None].repeat(3, 2),
        "thermal": lambda p: np.minimum(p, 2.0 * (255 - p)),
    }
    locator, samples = Matcher("hog").model.locator, []
    for sample, view in zip(faces.samples, cycle(spoilers)):
        pixels = spoilers[view](locator.locate(sample.image, sample.landmarks).thumbnail())
        pixels = pixels.clip(0, 255).astype(np.uint8)
        samples.append(replace(sample, image=pixels, view=view, landmarks=None))
    return replace(faces, samples=tuple(samples))


@pytest.fixture(scope="module")
def faces():
    return three_views(56)


def fit_keeping_every_change(network, faces):
    """A random network gains too little to win, so the verdict is overruled."""
    overruled = mock.patch("crossface.training.adaptation.verdict.Verdict.wins", True)
    with overruled, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*seems not to show")  # It also mistakes a few people.
        return Matcher(network, detector="none", adapt=True).fit(faces)


@pytest.fixture(scope="module")
def adapted(network, faces):
    return fit_keeping_every_change(network, faces)


def test_each_probe_view_gets_its_own_network_from_the_stage_that_suits_it(adapted):
    account = "\n".join(adapted.account.choices)
    assert re.search(r"night: adapted\n  from 4. photos \(.*blur.*\): kept", account)
    assert re.search(r"thermal: adapted\n.*doesn't look like.*\n.* 5. subjects: kept", account)
    assert [adapted.model.encoder(v).is_adapted for v in adapted.views] == [True, True, False]
    # Subjects whose photos were trained on don't count towards the accuracy.
    counts = [adapted.account.figures[view][1].n_subjects for view in ("night", "thermal")]
    assert counts[0] == 15 < 50 < counts[1]
    assert not list(work_folder().glob("*.checkpoint"))
    assert not list(work_folder().glob("*.features"))


def test_an_interrupted_run_resumes_without_looking_for_faces_again(adapted, network, faces):
    interrupt = mock.patch(
        "crossface.training.trainer.fit_view_classifier", side_effect=KeyboardInterrupt
    )
    with interrupt, pytest.raises(KeyboardInterrupt):
        fit_keeping_every_change(network, faces)
    assert all(each.stat().st_mode & 0o077 == 0 for each in work_folder().iterdir())
    with mock.patch.object(Locator, "locate", side_effect=AssertionError):
        assert fit_keeping_every_change(network, faces).fingerprint == adapted.fingerprint


def test_an_adapted_model_matches_without_pytorch(adapted, faces, tmp_path):
    adapted.save(tmp_path / "model.cfm")
    pair = [str(tmp_path / f"{view}.png") for view in ("night", "photo")]
    for path, sample in zip(pair, faces.samples[1::-1], strict=True):
        Image.fromarray(sample.image).save(path)
    code = "import sys; sys.modules['torch'] = None; from crossface.cli import main; main()"
    arguments = "verify", *pair, "--model", tmp_path / "model.cfm", "--json"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert json.loads(done.stdout)["score"] == pytest.approx(adapted.verify(*pair).score, abs=1e-3)
    loaded = Matcher.load(tmp_path / "model.cfm")
    assert (loaded.adapt, loaded.fingerprint) == (True, adapted.fingerprint)
    assert all(each.stat().st_mode & 0o077 == 0 for each in work_folder().iterdir())


def test_a_gallery_keeps_the_adapted_network(adapted, faces, tmp_path):
    photos, probe = faces.take(np.arange(0, 15, 3)), faces.samples[1].image
    Gallery(tmp_path / "g.db", adapted).enroll(photos)
    found = Gallery(tmp_path / "g.db").identify(probe)
    assert found.candidates[0].score == pytest.approx(
        adapted.compare(probe, photos).max(), abs=1e-2
    )


def test_a_change_that_does_not_win_leaves_the_frozen_model(network, faces):
    two = faces.take(faces.views != "thermal")
    asked = Matcher(network, detector="none", adapt=True, effort=0.01).fit(two)
    assert asked.account.choices[0] == "Network for night: kept frozen"
    assert ": dropped" in asked.account.choices[1]
    assert asked.fingerprint == Matcher(network, detector="none").fit(two).fingerprint


def test_with_too_little_to_learn_from_the_model_is_the_frozen_one(network, faces):
    few = faces.take((faces.views != "thermal") & (faces.subjects <= "s020"))
    asked, plain = (Matcher(network, detector="none", adapt=a).fit(few) for a in (True, False))
    assert asked.account.choices[0] == "Network for night: kept frozen"
    assert asked.fingerprint == plain.fingerprint


def test_evaluate_measures_it_and_gives_the_command(network, faces, tmp_path, cli):
    splits = ("train", "test")
    samples = tuple(replace(s, split=splits[i >= 36]) for i, s in enumerate(faces.samples[:60]))
    manifest = write_faces(replace(faces, samples=samples), tmp_path)
    options = "--features", network, "--detector", "none", "--adapt", "--effort", 0.1
    cli("evaluate", manifest, *options, "-o", tmp_path / "report")
    page = (tmp_path / "report" / "report.html").read_text()
    assert "with the network adapted" in page
    assert "--adapt --effort 0.1" in page


def test_an_interrupted_evaluation_does_not_train_its_finished_folds_again(network, faces):
    def run():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*seems not to show")
            return evaluate(pairs, [network], detector="none", adapt=True, effort=0.1)

    halves = (replace(s, split=("train", "test")[i >= 150]) for i, s in enumerate(faces.samples))
    pairs = replace(faces, samples=tuple(s for s in halves if s.view != "night"))
    before = set(work_folder().glob("*"))
    interrupt = mock.patch(
        "crossface.experiments.studies.measure_fold", side_effect=KeyboardInterrupt
    )
    with interrupt, pytest.raises(KeyboardInterrupt):
        run()
    assert set(work_folder().glob("*.checkpoint")) - before
    with mock.patch("torch.optim.Adam.step", side_effect=AssertionError):
        run()
    assert set(work_folder().glob("*")) == before


def test_without_pytorch_the_error_gives_both_commands(faces, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingDependencyError, match=r"pip install '.\[adapt\]'.*whl/cpu"):
        Matcher(adapt=True).fit(faces)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "hda"}, "works with auto"),
        ({"features": "hog"}, "there is none in hog"),
        ({"effort": 0}, "the effort is 0"),
        ({"effort": float("nan")}, "the effort is nan"),
        ({"seed": -1}, "the seed is -1"),
    ],
)
def test_what_cannot_be_adapted_is_refused(faces, settings, message):
    with pytest.raises(InputError, match=message):
        Matcher(adapt=True, **settings).fit(faces)


def test_saved_features_and_a_lone_effort_are_refused(drawn_manifest, tmp_path, cli):
    FeatureStore.open(drawn_manifest, "none").save(tmp_path / "saved.npz", ["hog/64"])
    model = tmp_path / "model.cfm"
    assert "needs images" in cli("train", tmp_path / "saved.npz", "-o", model, "--adapt").err
    assert "is for --adapt" in cli("train", drawn_manifest, "-o", model, "--effort", 2).err


def test_a_plain_train_suggests_it_for_tiny_faces_and_not_for_sketches(real_data, tmp_path, cli):
    def notes(name):
        data = load_dataset(real_data / name / "manifest.csv")
        data = data.take(
            np.isin(data.subjects, np.unique(data.subjects[data.splits == "train"])[:12])
        )
        rows = (f"{s.image},{s.subject},{s.view}" for s in data.samples)
        (tmp_path / "few.csv").write_text("\n".join(["path,subject,view", *rows]))
        return cli("train", tmp_path / "few.csv", "-o", tmp_path / "m.cfm", "--unpaired").err

    assert "--adapt is likely to help" in notes("lfw-lowres")
    assert "--adapt" not in notes("cufs")
