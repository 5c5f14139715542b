import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from crossface import Matcher
from crossface.datasets import load_dataset, make_faces
from crossface.errors import InputError, MissingDependencyError
from crossface.features.extractors import parse_feature
from crossface.features.network_file import NetworkFile
from crossface.features.preparations import Restorer
from crossface.learners.projection import compress
from crossface.matcher import FeatureStore
from crossface.runtime.graphs import rewrite
from crossface.runtime.sessions import onnxruntime, starter
from crossface.runtime.weights import WEIGHTS
from crossface.vision.alignment import MEAN_FACE, Crop, eye_distance
from crossface.vision.faces import Face, Locator, Place
from tests.model_bytes import reloaded, to_bytes


def load_network(preset, weights, inner):
    return NetworkFile.named(preset, weights).load(inner)


def write_network(path, seed=0):
    """Two convolutions with PRelu, whose slopes lie below 1 in the first and reach past it next."""
    random = np.random.default_rng(seed)
    constants = {
        "w1": random.normal(size=(8, 3, 8, 8)),
        "a1": random.uniform(-0.5, 0.9, (8, 1, 1)),
        "w2": random.normal(size=(16, 8, 2, 2)),
        "a2": random.uniform(-0.5, 1.5, (16, 1, 1)),
        "w3": random.normal(size=(16 * 49, 32)),
    }
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["c1"], strides=[8, 8]),
        helper.make_node("PRelu", ["c1", "a1"], ["p1"]),
        helper.make_node("Conv", ["p1", "w2"], ["c2"], strides=[2, 2]),
        helper.make_node("PRelu", ["c2", "a2"], ["p2"]),
        helper.make_node("Flatten", ["p2"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w3"], ["embedding"]),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, 112, 112))],
        [helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, path)
    return constants


CROP = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)


def test_a_rewritten_network_gives_the_stock_output_and_its_inner_layer(tmp_path):
    constants = write_network(tmp_path / "net.onnx")
    network = load_network("arcface", str(tmp_path / "net.onnx"), inner=True)
    output, inner = map(network.run([CROP]).get, (0, 100))
    stock = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    (expected,) = stock.run(None, {"image": network.preset.blob(CROP)})
    np.testing.assert_allclose(output, expected, rtol=1e-3, atol=0.05)
    np.testing.assert_allclose(inner @ constants["w3"], expected, rtol=1e-3, atol=0.05)


def stock_sface(blobs):
    model = onnx.load(WEIGHTS["sface"].fetch())
    del model.graph.input[1:]
    stock = onnxruntime.InferenceSession(model.SerializeToString())
    return np.concatenate([stock.run(None, {"data": blob[None]})[0] for blob in blobs])


@pytest.mark.parametrize(("eight_bit", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_rewritten_sface_gives_the_stock_output_in_any_batch(real_data, eight_bit, tolerance):
    paths = [min((real_data / "cufs" / view).rglob("*.jpg")) for view in ("photo", "sketch")]
    crops = [Locator().locate(path).thumbnail() for path in paths]
    blobs = load_network("sface", "", inner=False).blobs([*crops, ~crops[0], crops[0] // 4])
    path, options = WEIGHTS["sface"].fetch(), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    graph = rewrite(path, starter(path), free_axes=(0,), eight_bit=eight_bit)
    session, expected = onnxruntime.InferenceSession(graph, options), stock_sface(blobs)
    (together,), (alone,) = (session.run(None, {"data": each}) for each in (blobs, blobs[:1]))
    errors = np.linalg.norm(together - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < tolerance
    np.testing.assert_allclose(alone, together[:1], atol=1e-4)


def test_a_model_gives_the_same_answers_with_and_without_eight_bits(real_data, tmp_path):
    faces = load_dataset(real_data / "cufs" / "manifest.csv")
    faces = faces.take(faces.splits == "train")
    names = np.unique(faces.subjects)
    matcher = Matcher().fit(faces.take(np.isin(faces.subjects, names[:20])))
    matcher.save(tmp_path / "model.cfm")
    paths = [str(s.image) for s in faces.samples if s.subject in names[20:26]]
    code = (
        "import sys, crossface; paths = sys.argv[2:]; "
        "crossface.Matcher.load(sys.argv[1]).save_templates(paths, sys.argv[1] + '.npz')"
    )
    command = [sys.executable, "-c", code, tmp_path / "model.cfm", *paths]
    subprocess.run(command, env={**os.environ, "CROSSFACE_FLOAT32": "1"}, check=True)
    theirs = matcher.load_templates(tmp_path / "model.cfm.npz")
    others = ~np.eye(len(paths), dtype=bool)
    here, mixed = matcher.compare(paths, paths)[others], matcher.compare(paths, theirs)[others]
    assert np.abs(here - mixed).mean() < 0.1 * here.std()


def test_auto_works_on_a_users_network_and_never_switches_it(drawn_manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_network("a+b.onnx")
    Matcher("arcface:a+b.onnx", detector="haar").fit(drawn_manifest).save("model.cfm")
    monkeypatch.chdir(drawn_manifest.parent)
    pair = "sketch/s003/1.png", "photo/s003/1.png"
    matcher = Matcher.load(tmp_path / "model.cfm")
    assert any("arcface.100" in line for line in matcher.account.choices)
    score = matcher.verify(*pair).score

    assert str(tmp_path).encode() not in to_bytes(matcher)
    (tmp_path / "models").mkdir()
    (tmp_path / "a+b.onnx").rename(tmp_path / "models" / "a+b.onnx")
    with pytest.raises(MissingDependencyError, match=r"no network at .*a\+b.onnx"):
        matcher.verify(*pair)
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path / "models"))
    assert matcher.verify(*pair).score == score
    write_network(tmp_path / "models" / "a+b.onnx", seed=1)
    with pytest.raises(InputError, match="isn't the network that this model was trained with"):
        matcher.verify(*pair)


def test_a_network_is_known_by_its_content_and_found_again(tmp_path):
    faces, matchers = make_faces(6), []
    for name in ("here/net.onnx", "there/other.onnx"):
        (tmp_path / name).parent.mkdir()
        write_network(tmp_path / name)
        matchers.append(Matcher(str(tmp_path / name), "hda", detector="haar").fit(faces))
    assert matchers[0].fingerprint == matchers[1].fingerprint
    # A later process finds the network, though the model holds only its file's name.
    matchers[1].save(model := tmp_path / "model.cfm")
    Image.fromarray(faces.samples[0].image).save(photo := tmp_path / "photo.png")
    command = [sys.executable, "-m", "crossface", "verify", photo, photo, "--model", model]
    subprocess.run(command, check=True)
    loaded = reloaded(matchers[1])
    np.testing.assert_array_equal(loaded.embed(faces).templates, matchers[1].embed(faces).templates)
    assert loaded.fit(faces).fingerprint == matchers[0].fingerprint


def test_weights_in_a_file_of_their_own_count_as_the_network(tmp_path):
    faces, vectors = make_faces(1), []
    for seed in (0, 1):
        path = tmp_path / str(seed) / "net.onnx"
        path.parent.mkdir()
        write_network(path, seed)
        settings = {"location": "net.onnx.data", "size_threshold": 0}
        onnx.save(onnx.load(path), path, save_as_external_data=True, **settings)
        vectors.append(FeatureStore.open(faces, cache=True).vectors(str(path))[0])
    assert (tmp_path / "0/net.onnx").read_bytes() == (tmp_path / "1/net.onnx").read_bytes()
    assert not np.allclose(*vectors, atol=0.05)
    (tmp_path / "0/net.onnx.data").unlink()
    with pytest.raises(MissingDependencyError, match=r"net\.onnx\.data, which is missing"):
        parse_feature(str(tmp_path / "0/net.onnx"))


def test_a_file_that_is_no_network_or_the_wrong_one_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("not a network")
    with pytest.raises(InputError, match="ONNX network"):
        load_network("onnx", str(tmp_path / "text.onnx"), inner=False)
    write_network(tmp_path / "net.onnx")
    with pytest.raises(InputError, match="takes images of shape"):
        load_network("lightcnn", str(tmp_path / "net.onnx"), inner=False)


@pytest.mark.parametrize("name", ["sface", "sface.85/64~invert", "lbp@huo2017", "lcsse~gray@face"])
def test_a_features_name_survives_parsing(name):
    assert str(parse_feature(name)) == name
    assert parse_feature(f"{name}+HOG").parts == (parse_feature(name), parse_feature("hog"))


@pytest.mark.parametrize("name", ["", "sift", "sface.3", "hog.85", "sface@face", "hog~x", "hog@x"])
def test_a_bad_feature_name_is_refused(name):
    with pytest.raises(InputError):
        parse_feature(name)


def test_compression_is_a_signed_partition_that_keeps_dot_products():
    matrix = compress(np.eye(100, dtype=np.float32), 16)
    assert (np.abs(matrix).sum(axis=1) == 1).all()
    assert np.abs(matrix).sum(axis=0).max() == 7
    a, noise = np.random.default_rng(0).normal(1, 1, size=(2, 20_000)).astype(np.float32)
    assert np.dot(*compress(np.array([a, a + noise]), 4096)) == pytest.approx(
        a @ (a + noise), rel=0.08
    )


def test_a_restorer_improves_the_landmarks_and_pixels_of_new_faces():
    faces = [
        Locator(exact=True).locate(s.image, s.landmarks) for s in make_faces(50, ["photo"]).samples
    ]
    restorer = Restorer.fit(faces[:40], 40, eye_distance(faces[0].landmarks) / 10)
    crop, errors = Crop((112, 112), MEAN_FACE), []
    for face in faces[40:]:
        pixels = face.pixels.reshape(25, 10, 20, 10, 3).mean(axis=(1, 3)).round().astype(np.uint8)
        tiny = Face(pixels, Place((face.landmarks - 4.5) / 10))
        assert restorer.suits(tiny)
        assert not restorer.suits(face)
        realigned = restorer.realign(Face(pixels, Place(tiny.landmarks + 0.3)))
        sharp = face.crop(crop).astype(float)
        errors.append(
            [
                np.abs((realigned.landmarks - tiny.landmarks).mean(axis=0)).mean() / 0.3,
                np.std(restorer.sharpen(tiny, crop) - sharp) / np.std(tiny.crop(crop) - sharp),
            ]
        )
    assert (np.mean(errors, axis=0) < (0.6, 0.9)).all()
