"""Run a network's wide pointwise convolutions in eight bits, which is quicker than float32.

Only each product's two factors are rounded: its result, and every other layer, stay in float32.
A channel's range comes from the batch norm before it, so no image is needed to set it, and an
image's output doesn't depend on the others in its batch.
"""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossface.arrays import Floats

# In narrower layers, changing the memory layout costs what the product saves.
_FEWEST_CHANNELS = 128
# How many standard deviations of a batch norm's output fit in the range.
_REACH = 11
_QUANTILES = np.array([[NormalDist().inv_cdf((i + 0.5) / 64)] for i in range(64)])


def use_eight_bits(model: onnx.ModelProto, constants: Mapping[str, Any]) -> None:
    """Rewrite each batch norm → PRelu → 1 × 1 convolution → batch norm."""
    graph = model.graph
    makers = {node.output[0]: node for node in graph.node}
    replaced: dict[str, list[onnx.NodeProto]] = {}
    for norm in (node for node in graph.node if node.op_type == "BatchNormalization"):
        conv = makers[norm.input[0]]
        if conv.op_type != "Conv":
            continue
        kernel = constants[conv.input[1]]
        if kernel.shape[2:] == (1, 1) and kernel.shape[1] >= _FEWEST_CHANNELS:
            prelu = makers[conv.input[0]]
            replaced[conv.output[0]] = replaced[prelu.output[0]] = []
            replaced[norm.output[0]] = _product(
                graph, constants, makers[prelu.input[0]], prelu, conv, norm
            )
    nodes = [new for node in graph.node for new in replaced.get(node.output[0], [node])]
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _product(
    graph: onnx.GraphProto,
    constants: Mapping[str, Any],
    before: onnx.NodeProto,
    prelu: onnx.NodeProto,
    conv: onnx.NodeProto,
    norm: onnx.NodeProto,
) -> list[onnx.NodeProto]:
    """The nodes that lead from the PRelu's input to the last batch norm's output."""
    slopes = constants[prelu.input[1]].ravel()
    deviations, means = np.abs(constants[before.input[1]]), constants[before.input[2]]
    ends = means + _REACH * deviations * np.array([[-1], [1]])
    ends = np.vstack([np.where(ends > 0, ends, slopes * ends), 0 * means])
    steps = np.maximum(np.ptp(ends, axis=0), 1e-6) / 255
    zeros = np.round(-ends.min(axis=0) / steps)

    kernel, bias = _folded(constants, conv, norm)
    kernel = kernel * steps
    # Without VNNI, two neighbouring products are summed in sixteen bits, so their weights' sum
    # must fit in eight as well.
    peaks = np.abs(np.hstack([kernel, kernel[:, ::2] + kernel[:, 1::2]])).max(axis=1)
    scales = np.maximum(peaks, 1e-12) / 127
    codes = np.round(kernel / scales[:, None])
    # The bias cancels the mean effect of rounding the weights.
    usual = means + deviations * _QUANTILES
    usual = np.where(usual > 0, usual, slopes * usual).mean(axis=0) / steps
    bias = bias + kernel @ usual - scales * (codes @ (zeros + usual))

    nodes: list[onnx.NodeProto] = []

    def constant(values: Any, dtype: Any = np.float32) -> str:
        name = f"crossface/eight-bit/{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{norm.output[0]}/{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def scaled(factors: Floats, *shifts: str) -> str:
        weights = constant((factors / steps).reshape(-1, 1, 1, 1))
        return add("Conv", prelu.input[0], weights, *shifts, group=len(steps))

    # The PRelu, spelt as in `graphs`, with each channel brought to the range from 0 to 255.
    levels = add("Add", scaled(slopes, constant(zeros)), add("Relu", scaled(1 - slopes)))
    one, zero = constant(1), constant(0, np.uint8)
    rounded = add("QuantizeLinear", add("Transpose", levels, perm=[0, 2, 3, 1]), one, zero)
    factors = rounded, constant(codes.T, np.int8), one, constant(scales), zero, "", constant(bias)
    product = add("MatMulIntegerToFloat", *factors, domain="com.microsoft")
    # The runtime skips this transposition only if it has one reader, so a copy stands between.
    ones = constant(np.ones((len(bias), 1, 1, 1)))
    add("Conv", add("Transpose", product, perm=[0, 3, 1, 2]), ones, group=len(bias))
    nodes[-1].output[0] = norm.output[0]
    return nodes


def _folded(
    constants: Mapping[str, Any], conv: onnx.NodeProto, norm: onnx.NodeProto
) -> tuple[Floats, Floats]:
    """A pointwise convolution and its batch norm, as one matrix and one bias."""
    kernel, *biases = (constants[name] for name in conv.input[1:])
    scale, shift, mean, variance = (constants[name] for name in norm.input[1:])
    epsilon = next((each.f for each in norm.attribute if each.name == "epsilon"), 1e-5)
    factors = scale / np.sqrt(variance + epsilon)
    return kernel[:, :, 0, 0] * factors[:, None], (sum(biases) - mean) * factors + shift
