import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from crossface.datasets import make_faces
from crossface.features.networks import PRESETS
from crossface.matcher import FeatureStore
from crossface.vision.alignment import align, move_points

# Each publisher's recipe in OpenCV's terms, for a BGR image: size, scale, mean and swapRB.
RECIPES = {
    "sface": ((112, 112), 1, (0, 0, 0), True),
    "arcface": ((112, 112), 1 / 127.5, (127.5, 127.5, 127.5), True),
    "auraface": ((112, 112), 1 / 127.5, (127.5, 127.5, 127.5), True),
    "buffalo_l": ((112, 112), 1 / 127.5, (127.5, 127.5, 127.5), True),
    "onnx": ((112, 112), 1 / 127.5, (127.5, 127.5, 127.5), True),
    "cvlface": ((112, 112), 1 / 127.5, (127.5, 127.5, 127.5), True),
    "adaface": ((112, 112), 1 / 127.5, (127.5, 127.5, 127.5), False),
    "imagenet": ((224, 224), 1 / 255, (0, 0, 0), True),
    "lightcnn": ((128, 128), 1 / 255, (0, 0, 0), False),
    "vggface": ((224, 224), 1, (93.5940, 104.7624, 129.1863), False),
    "centerloss": ((96, 112), 1 / 128, (127.5, 127.5, 127.5), False),
}


@pytest.fixture(scope="module")
def faces():
    return make_faces(2)


def published_input(name, sample):
    size, scale, mean, swap = RECIPES[name]
    pixels = align(sample.image, sample.landmarks, PRESETS[name].crop)
    assert pixels.shape[1::-1] == size
    image = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if name == "lightcnn" else cv2.COLOR_RGB2BGR)
    blob = cv2.dnn.blobFromImage(image, scale, size, mean, swapRB=swap)
    if name == "imagenet":
        means, deviations = np.float32([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])
        return (blob - means[:, None, None]) / deviations[:, None, None]
    return blob


@pytest.mark.parametrize("name", PRESETS)
def test_blobs_follow_the_publishers_recipes(faces, name):
    sample, preset = faces.samples[0], PRESETS[name]
    blob = preset.blob(align(sample.image, sample.landmarks, preset.crop))
    np.testing.assert_allclose(blob, published_input(name, sample), atol=1e-4, strict=True)


def test_lightcnn_levels_the_eyes_of_a_turned_head():
    landmarks = np.array([(100, 100), (150, 110), (130, 135), (110, 155), (150, 165)], float)
    moved = move_points(landmarks, PRESETS["lightcnn"].crop.transform(landmarks))
    assert moved[:2, 1] == pytest.approx([40, 40])
    assert moved[:2, 0].mean() == pytest.approx(64)
    assert moved[3:, 1].mean() == pytest.approx(88)


def test_centerloss_has_its_published_template():
    xs, ys = PRESETS["centerloss"].crop.points.T
    assert xs == pytest.approx([30.2946, 65.5318, 48.0252, 33.5493, 62.7299])
    assert ys == pytest.approx([51.6963, 51.5014, 71.7366, 92.3655, 92.2041])


def write_network(path, shape, raw_input=False):
    """One convolution and a Relu. Returns the same function in NumPy."""
    weights = np.random.default_rng(0).normal(size=(4, shape[1], 16, 16)).astype(np.float32)
    constants = {"weights": weights}
    nodes = []
    if raw_input:
        constants |= {"mean": np.float32([127.5]), "scale": np.float32([1 / 127.5])}
        nodes += [
            helper.make_node("Sub", ["image", "mean"], ["centred"]),
            helper.make_node("Mul", ["centred", "scale"], ["scaled"]),
        ]
    nodes += [
        helper.make_node(
            "Conv", ["scaled" if raw_input else "image", "weights"], ["sums"], strides=[16, 16]
        ),
        helper.make_node("Relu", ["sums"], ["maps"]),
        helper.make_node("Flatten", ["maps"], ["embedding"]),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )

    def embed(blob):
        tiles = blob.reshape(shape[1], shape[2] // 16, 16, shape[3] // 16, 16)
        embedding = np.einsum("cyixj,ocij->oyx", tiles, weights).clip(0).ravel()
        return embedding / np.linalg.norm(embedding)

    return embed


@pytest.mark.parametrize(
    ("name", "raw_input"), [*((name, False) for name in PRESETS), ("arcface", True)]
)
def test_a_generated_network_is_fed_what_its_publisher_feeds_it(tmp_path, faces, name, raw_input):
    blobs = [published_input(name, sample) for sample in faces.samples]
    embed = write_network(tmp_path / "weights.onnx", blobs[0].shape, raw_input)
    vectors, _ = FeatureStore.open(faces, fast=True).vectors(f"{name}:{tmp_path / 'weights.onnx'}")
    np.testing.assert_allclose(vectors, [embed(blob) for blob in blobs], atol=1e-4)
