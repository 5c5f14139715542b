"""Networks as other tools export them."""

import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from crossface import Matcher
from crossface.datasets import make_faces
from crossface.errors import CrossfaceWarning, InputError
from crossface.features.extractors import default_channels, parse_feature, read_feature
from crossface.runtime import sessions
from tests.model_bytes import reloaded

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "patch": RANDOM.normal(size=(16, 3, 16, 16)) / 28,
    "mix": RANDOM.normal(size=(16, 16, 1, 1)) / 4,
    "dense": RANDOM.normal(size=(16, 16)) / 4,
    "head": RANDOM.normal(size=(16 * 49, 64)) / 28,
    "classes": RANDOM.normal(size=(64, 100)),
    "linear": RANDOM.normal(size=(3 * 14 * 14, 64)),
    "ones": np.ones(16),
    "zero": np.zeros(1),
}
CROPS = list(RANDOM.integers(256, size=(5, 112, 112, 3), dtype=np.uint8))
FED = (np.float32(CROPS).transpose(0, 3, 1, 2) - 127.5) / 127.5

PATCHES = "p = Conv <strides = [16, 16]> (x, patch)\n"
HEAD = "flat = Flatten(last)\n y = MatMul(flat, head)\n"
RELU = f"{PATCHES} last = Relu(p)\n {HEAD}"
GELU = f"{PATCHES} g = Gelu(p)\n m = Conv(g, mix)\n last = Gelu(m)\n {HEAD}"
# A class token, and then two residual blocks.
TRANSFORMER = f"""{PATCHES}
    shape = Constant <value_ints = [0, 16, 49]> ()
    rows = Reshape(p, shape)
    patches = Transpose <perm = [0, 2, 1]> (rows)
    axis = Constant <value_ints = [1]> ()
    token = ReduceMean(patches, axis)
    t0 = Concat <axis = 1> (token, patches)
    n0 = LayerNormalization(t0, ones)
    t1 = Add(t0, n0)
    m1 = MatMul(t1, dense)
    g1 = Gelu(m1)
    tokens = Add(t1, g1)
    first = Constant <value_int = 0> ()
    y = Gather <axis = 1> (tokens, first)
"""
LINEAR = """small = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (x)
    flat = Flatten(small)
    y = MatMul(flat, linear)
"""
NORM = "axis = Constant <value_ints = [1]> ()\n norm = ReduceL2(y, axis)\n"


@pytest.fixture
def export(tmp_path):
    def write(body, outputs="y", shape="N,3,112,112", dtype="float"):
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["" : 20]> net ({dtype}[{shape}] x) => ({outputs})'
            f"{{ {body} }}"
        )
        for name, value in WEIGHTS.items():
            value = value.astype(np.float16 if dtype == "float16" else np.float32)
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        path = tmp_path / f"net{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(model, path)
        return str(path)

    return write


def stock(path, output="y"):
    return sessions.onnxruntime.InferenceSession(path).run([output], {"x": FED})[0]


def run(name, inner=False):
    return parse_feature(name).network.load(inner).run(CROPS)


@pytest.mark.parametrize("outputs", ["y, norm", "y, last", "y, scores", "scores, y, last, norm"])
def test_the_embedding_is_chosen_by_its_shape(export, outputs):
    path = export(f"{RELU} {NORM} scores = MatMul(y, classes)", outputs)
    np.testing.assert_allclose(run(path)[0], stock(path), atol=1e-4)


def test_a_stored_name_says_which_output_it_reads(export, tmp_path):
    path = export(RELU, "y, last")
    feature = parse_feature(path)
    assert str(feature) == "onnx:net0.onnx#1"
    # Version 1 always read the last, and wrote no number.
    for name, width in (str(feature), 64), ("onnx:net0.onnx", 16 * 49):
        stored = read_feature(name, {name: feature.network.digest}, folder=tmp_path)
        assert stored.network.load(inner=False).run(CROPS)[0].shape == (5, width)
    assert run(f"{path}#2")[0].shape == (5, 16 * 49)
    with pytest.raises(InputError, match="no output #3"):
        parse_feature(f"{path}#3")


@pytest.mark.parametrize(
    ("body", "output", "message"),
    [
        (RELU + NORM, "norm", "one number a face"),
        (RELU + "blank = Mul(y, zero)\n same = Exp(blank)", "same", "the same vector"),
        (RELU + "huge = Div(y, zero)", "huge", "NaN or infinity"),
    ],
)
def test_an_output_that_does_not_tell_faces_apart_is_refused(export, body, output, message):
    with pytest.raises(InputError, match=message):
        parse_feature(export(body, output))


def test_a_gelu_networks_last_inner_layer_is_what_its_head_reads(export):
    rows = run(path := export(GELU), inner=True)
    np.testing.assert_allclose(rows[100] @ WEIGHTS["head"], stock(path), atol=1e-4)


def test_a_transformers_inner_layers_are_its_patch_tokens(export):
    rows = run(path := export(TRANSFORMER, "y, tokens"), inner=True)
    tokens = stock(path, "tokens")
    np.testing.assert_allclose(rows[0], tokens[:, 0], atol=1e-4)
    np.testing.assert_allclose(rows[100].reshape(5, 16, 49).mT, tokens[:, 1:], atol=1e-4)


@pytest.mark.parametrize(("stride", "step"), [(16, 1), (1, 3)])
def test_moments_are_an_early_layers_means_and_mean_squares(export, stride, step):
    layer = f"p = Conv <strides = [{stride}, {stride}]> (x, patch)\n last = Relu(p)\n"
    path = export(f"{layer} y = GlobalAveragePool(last)", "last, y")
    values = stock(path, "last")[..., ::step, ::step]
    expected = np.hstack([values.mean(axis=(2, 3)), np.square(values).mean(axis=(2, 3))])
    np.testing.assert_allclose(run(path, inner=True)["moments"], expected, atol=1e-4)


def test_a_network_with_no_inner_layers_gives_its_output_alone(export):
    path = export(LINEAR)
    assert default_channels([parse_feature(path)]) == [parse_feature(path)]
    with pytest.raises(InputError, match=r"no inner layers; leave out \.85"):
        Matcher(f"onnx.85:{path}").embed(CROPS[0])


@pytest.mark.parametrize(
    ("body", "dtype"),
    [(GELU, "float"), (TRANSFORMER, "float"), (LINEAR, "float"), (RELU, "float16")],
    ids=["gelu", "transformer", "linear", "half"],
)
def test_auto_trains_and_matches(export, body, dtype):
    faces = make_faces(12)
    matcher = Matcher(export(body, dtype=dtype), detector="haar", fast=True).fit(faces)
    photos = [each.image for each in faces.samples if each.view == "photo"][:4]
    scores = reloaded(matcher).compare(photos, photos, "photo", "photo")
    assert scores.argmax(axis=1).tolist() == [0, 1, 2, 3]


ONE_ROW = "shape = Constant <value_ints = [1, 784]> ()\n flat = Reshape(last, shape)"
BATCH_MEAN = """axis = Constant <value_ints = [0]> ()
    mean = ReduceMean(y, axis)
    sum = Add(y, mean)
"""
CHANNELS_LAST = "t = Transpose <perm = [0, 3, 1, 2]> (x)\n" + RELU.replace("(x,", "(t,")
BYTES = """f = Cast <to = 1> (x)
    half = Constant <value_float = 127.5> ()
    centred = Sub(f, half)
    t = Div(centred, half)
""" + RELU.replace("(x,", "(t,")


@pytest.mark.parametrize(
    ("settings", "batched"),
    [
        ({"body": RELU}, True),
        ({"body": RELU, "shape": "N,C,H,W"}, True),
        ({"body": RELU, "shape": "1,3,112,112"}, False),
        ({"body": RELU, "shape": "3,3,112,112"}, True),
        ({"body": RELU, "dtype": "float16"}, True),
        ({"body": BYTES, "dtype": "uint8"}, True),
        ({"body": CHANNELS_LAST, "shape": "N,112,112,3"}, True),
        ({"body": RELU.replace("flat = Flatten(last)", ONE_ROW)}, False),
    ],
)
def test_every_form_of_input_gives_the_same_rows(export, settings, batched):
    network = parse_feature(export(**settings)).network.load(inner=True)
    assert (network.batch_size > 1) == batched
    rows, expected = network.run(CROPS), stock(export(RELU))
    assert {each.dtype for each in rows.values()} == {np.dtype(np.float32)}
    np.testing.assert_allclose(rows[0], expected, atol=0.01)
    np.testing.assert_allclose(rows[100] @ WEIGHTS["head"], expected, atol=0.01)


def test_a_network_that_mixes_its_batch_sees_one_face_at_a_time(export):
    rows = run(export(RELU + BATCH_MEAN, "sum"))[0]
    np.testing.assert_allclose(rows, 2 * stock(export(RELU)), atol=1e-4)


@pytest.fixture
def provider(monkeypatch):
    """A made-up GPU provider. It runs on the CPU, and counts the sessions that it is given."""
    runtime, state = sessions.onnxruntime, SimpleNamespace(loads=True, n_sessions=0)

    class Session(runtime.InferenceSession):
        def __init__(self, graph, options=None, providers=(), **_):
            self.asked = "MIGraphXExecutionProvider" in providers
            assert not (self.asked and options.optimized_model_filepath)
            state.n_sessions += self.asked
            super().__init__(graph, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return listed[not (self.asked and state.loads) :]

    listed = ["MIGraphXExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(runtime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(sessions, "_working_gpus", cache(sessions._working_gpus.__wrapped__))
    return state


def test_a_provider_that_compiles_is_not_asked_to_save_its_graph(export, provider):
    np.testing.assert_allclose(run(path := export(RELU))[0], stock(path), atol=1e-4)
    assert provider.n_sessions > 1


def test_a_provider_that_cant_load_costs_one_warning_and_nothing_else(export, provider):
    provider.loads = False
    with pytest.warns(CrossfaceWarning, match="can't load") as caught:
        run(export(GELU))
    assert (len(caught), provider.n_sessions) == (1, 1)


def test_the_cpu_can_be_chosen(export, provider, monkeypatch):
    monkeypatch.setenv("CROSSFACE_DEVICE", "cpu")
    run(export(GELU))
    assert not provider.n_sessions


@pytest.mark.parametrize("activation", ["Gelu", "Relu"])
def test_a_clipped_norm_is_not_taken_for_a_layer(export, activation):
    path = export(f"""{PATCHES} g = {activation}(p)
        axis = Constant <value_ints = [3]> ()
        tiny = Constant <value_float = 1e-12> ()
        norm = ReduceL2(g, axis)
        clipped = Max(norm, tiny)
        last = Div(g, clipped)
        {HEAD}""")
    assert run(path, inner=True)[100].shape[1] == 16 * 49
    account = Matcher(path, detector="haar").fit(make_faces(20)).account
    assert account.after.eer < account.before.eer


def test_a_layer_that_ignores_the_image_is_not_a_layer(export):
    path = export(f"""{PATCHES} g = Relu(p)
        nothing = Mul(g, zero)
        dead = Relu(nothing)
        last = Add(g, dead)
        {HEAD}""")
    np.testing.assert_allclose(run(path, inner=True)[100] @ WEIGHTS["head"], stock(path), atol=1e-4)


def test_adafaces_channel_order_is_said_and_cvlfaces_is_the_other(export):
    with pytest.warns(CrossfaceWarning, match="write cvlface: for those"):
        swapped = run(f"adaface:{(path := export(RELU))}")[0]
    np.testing.assert_allclose(run(f"cvlface:{path}")[0], stock(path), atol=1e-4)
    assert not np.allclose(swapped, stock(path), atol=1e-2)


def test_a_gpu_build_that_was_overwritten_is_named_with_its_cure(export, tmp_path):
    (tmp_path / "onnxruntime_gpu-1.22.0.dist-info").mkdir()
    # The warning comes with a process's first network.
    code = f"""
from crossface.features.extractors import parse_feature
from crossface.runtime.sessions import onnxruntime
onnxruntime.__file__ = {str(tmp_path / "onnxruntime/__init__.py")!r}
parse_feature({export(RELU)!r})
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stderr.count("pip install onnxruntime-gpu") == 1
