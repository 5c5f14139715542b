from dataclasses import replace

import pytest

from crossface import Matcher
from crossface.datasets import make_faces
from crossface.errors import CrossfaceWarning, InputError
from crossface.matcher import FeatureStore
from tests.features.test_networks import write_network


@pytest.fixture(scope="module")
def faces():
    return make_faces(6)


def extracted(faces, features, path, **settings):
    FeatureStore.open(faces, **settings).save(path, features)
    return FeatureStore.open(path)


@pytest.mark.parametrize("settings", [{"detector": "none"}, {"fast": True}])
def test_features_of_faces_that_were_found_another_way_are_refused(faces, tmp_path, settings):
    matcher = Matcher("hog", "hda").fit(faces)
    assert matcher.embed(extracted(faces, ["hog"], tmp_path / "same.npz")).usable.all()
    saved = extracted(faces, ["hog"], tmp_path / "other.npz", **settings)
    for store in (saved, FeatureStore.open(faces, **settings)):
        with pytest.raises(InputError, match="and the model's with --detector yunet;"):
            matcher.embed(store)


def test_features_of_another_network_are_refused(faces, tmp_path):
    network = tmp_path / "net.onnx"
    write_network(network)
    matcher = Matcher(str(network), "hda", detector="haar").fit(faces)
    same = extracted(faces, [str(network)], tmp_path / "same.npz", detector="haar")
    write_network(network, seed=1)
    assert matcher.embed(same).usable.all()
    with pytest.raises(InputError, match="from another network"):
        matcher.embed(extracted(faces, [str(network)], tmp_path / "other.npz", detector="haar"))
    with pytest.raises(InputError, match="isn't the network"):
        matcher.embed(FeatureStore.open(faces, "haar"))


def test_a_model_needs_only_the_networks_that_it_uses(faces, tmp_path):
    network = tmp_path / "net.onnx"
    write_network(network)
    matcher = Matcher("hog", "hda").fit(extracted(faces, ["hog", str(network)], tmp_path / "f.npz"))
    network.unlink()
    assert matcher.embed(faces).usable.all()


def test_a_subject_whose_images_all_fail_isnt_counted(faces):
    samples = (replace(s, image=0 * s.image) if s.subject == "s001" else s for s in faces.samples)
    with pytest.warns(CrossfaceWarning, match="blank"):
        account = Matcher("hog", "hda").fit(replace(faces, samples=tuple(samples))).account
    assert (account.n_subjects, account.n_images) == (5, 10)
