"""Small random ONNX networks, laid out as the usual face networks are."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    def __init__(self):
        self.random, self.nodes, self.constants = np.random.default_rng(0), [], []

    def __call__(self, operator, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, n_in, n_out, size=3, stride=1, group=1, bias=False, pads=None):
        shape = n_out, n_in // group, size, size
        kernel = self.random.normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5
        biases = [self.random.normal(0, 0.1, n_out)] * bias
        settings = {"strides": [stride] * 2, "pads": pads or [size // 2] * 4, "group": group}
        return self("Conv", x, kernel, *biases, **settings)

    def norm(self, x, n):
        scale, variance = self.random.uniform(0.5, 1.5, (2, n))
        shift, mean = self.random.normal(0, 0.05, (2, n))
        return self("BatchNormalization", x, scale, shift, mean, variance, epsilon=1e-3)

    def prelu(self, x, n):
        return self("PRelu", x, self.random.uniform(-0.3, 0.6, (n, 1, 1)))

    def dense(self, x, n_in, n_out):
        weights = self.random.normal(size=(n_out, n_in)) * n_in**-0.5
        return self("Gemm", x, weights, self.random.normal(0, 0.01, n_out), transB=1)

    def save(self, path, output, shape=("n", 3, 112, 112)):
        ends = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, size)]
            for name, size in (("x", shape), (output, None))
        )
        graph = helper.make_graph(self.nodes, "network", *ends, self.constants)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return f"onnx:{path}"


def mobile(path):
    """Depthwise and pointwise convolutions, each with a batch norm and a PReLU."""
    add = Builder()
    x, n = add.prelu(add.norm(add.conv("x", 3, 8, 5, 4), 8), 8), 8
    for wider in (16, 24):
        x = add.prelu(add.norm(add.conv(x, n, n, stride=2, group=n), n), n)
        x, n = add.prelu(add.norm(add.conv(x, n, wider, 1), wider), wider), wider
    return add.save(path, add.norm(add.dense(add("Flatten", x), 24 * 49, 32), 32))


def residual(path):
    """As IResNet with squeeze and excitation, for one image, and with a normalised output."""
    add = Builder()
    x = add("Relu", add.conv("x", 3, 8, 5, 4, bias=True))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = add.prelu(add.conv(add.norm(x, 8), 8, 12, bias=True), 12)
    y = add.norm(add.conv(y, 12, 12, stride=2, group=3), 12)
    gate = add("Sigmoid", add.conv(add("GlobalAveragePool", y), 12, 12, 1, bias=True))
    x = add("LeakyRelu", add("Add", add("Mul", y, gate), add.conv(x, 8, 12, 1, 2)))
    x = add.dense(add("Reshape", x, [1, -1]), 12 * 49, 32)
    return add.save(path, add("Div", x, add("ReduceL2", x, axes=[1])), (1, 3, 112, 112))


def channels_last(path):
    """As TensorFlow exports one, with uneven padding and a shape that is worked out as it runs."""
    add = Builder()
    x = add.conv(add("Transpose", "x", perm=[0, 3, 1, 2]), 3, 8, 3, 2, pads=[0, 0, 1, 1])
    x = add("AveragePool", add("Clip", x, 0.0, 6.0), kernel_shape=[4, 4], strides=[4, 4])
    x = add(
        "HardSwish", add("Concat", add.conv(x, 8, 4, stride=2), add.conv(x, 8, 4, 1, 2), axis=1)
    )
    n_images = add("Unsqueeze", add("Gather", add("Shape", x), 0), [0])
    x = add("Reshape", x, add("Concat", n_images, [-1], axis=0))
    output = add("MatMul", x, add.random.normal(size=(8 * 49, 32)))
    return add.save(path, output, ("n", 112, 112, 3))


def attentive(path):
    """One that adaptation can't train."""
    add = Builder()
    x = add("Softmax", add("Erf", add("Flatten", add.conv("x", 3, 4, 8, 16))))
    return add.save(path, add("MatMul", x, add.random.normal(size=(4 * 64, 32))))
