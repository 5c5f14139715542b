"""Read an ONNX network: its graph, its constant weights and its inner layers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from crossface.arrays import Floats
from crossface.errors import InputError

T = TypeVar("T")
# Layers' names and heights.
Maps = list[tuple[str, int]]
_ACTIVATIONS = {"Relu", "PRelu", "LeakyRelu", "Clip", "HardSwish", "Max"}
INNER_SIDE = 7


def load_graph(path: Path) -> onnx.ModelProto:
    """The network at `path`, with its image as its only input."""
    model = _load(path, weights=True)
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    read = {name for node in graph.node for name in node.input} - constants
    # Weights listed as inputs can't be folded, and quantised ones are refused outright.
    inputs = [entry for entry in graph.input if entry.name in read]
    if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
        raise InputError(f"{path} must be an ONNX network with one input, a batch of images")
    graph.ClearField("input")
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def external_files(path: Path) -> list[Path]:
    """The files beside the network at `path` that hold its weights."""
    graph = _load(path, weights=False).graph
    tensors = [*graph.initializer, *(each.t for node in graph.node for each in node.attribute)]
    names = {entry.value for t in tensors for entry in t.external_data if entry.key == "location"}
    if any(Path(name).anchor or ".." in Path(name).parts for name in names):
        raise InputError(f"{path} keeps its weights outside its own folder; export it again")
    return [path.parent / name for name in sorted(names)]


def _load(path: Path, weights: bool) -> onnx.ModelProto:
    try:
        return onnx.load(path, load_external_data=weights)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} isn't an ONNX network, or is damaged") from error


def split_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """The nodes that depend on the image, and those that don't."""
    from_image, varying, fixed = {graph.input[0].name}, [], []
    for node in graph.node:
        if from_image.isdisjoint(node.input):
            fixed.append(node)
        else:
            varying.append(node)
            from_image.update(node.output)
    return varying, fixed


def constants_of(model: onnx.ModelProto, start: Callable[[bytes], Any]) -> dict[str, Any]:
    """The constants read by nodes that depend on the image. Quantised ones become floats."""
    graph = model.graph
    varying, fixed = split_nodes(graph)
    from_image = {graph.input[0].name, *(name for node in varying for name in node.output)}
    read = {name for node in varying for name in node.input if name}
    constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in read}
    if computed := sorted(read - from_image - constants.keys()):
        outputs = list(map(helper.make_empty_tensor_value_info, computed))
        part = helper.make_graph(fixed, "constants", [], outputs, graph.initializer)
        versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
        session = start(helper.make_model(part, **versions).SerializeToString())
        constants |= dict(zip(computed, session.run(None, {}), strict=True))
    return constants


def activation_maps(model: onnx.ModelProto) -> Maps:
    """The name and height of each activation that has a height and a width, in order."""
    shapes = {
        entry.name: entry.type.tensor_type.shape.dim
        for entry in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    names = [node.output[0] for node in model.graph.node if node.op_type in _ACTIVATIONS]
    return [(name, shapes[name][2].dim_value) for name in names if len(shapes.get(name, ())) == 4]


def at_depth(maps: Sequence[T], depth: int) -> T:
    """The map that is `depth` percent of the way through a network."""
    return maps[round(depth / 100 * (len(maps) - 1))]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes by name."""
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def fold_batch_norm(
    constants: Mapping[str, Any], conv: onnx.NodeProto, norm: onnx.NodeProto | None
) -> tuple[Floats, Floats, Floats]:
    """A convolution's kernel and bias with the batch norm after it, and each channel's factor."""
    kernel, *biases = (constants[name].astype(np.float32) for name in conv.input[1:] if name)
    factors = np.ones(len(kernel), np.float32)
    bias = biases[0] if biases else 0 * factors
    if norm:
        scale, shift, mean, variance = (
            constants[name].astype(np.float32) for name in norm.input[1:]
        )
        factors = scale / np.sqrt(variance + attributes_of(norm).get("epsilon", 1e-5))
        bias = (bias - mean) * factors + shift
    return kernel * factors[:, None, None, None], bias, factors
