"""Rewrite an ONNX graph, once, so that it loads, runs fast and shows its inner layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.runtime import layers
from crossface.runtime.layers import Maps
from crossface.runtime.weight_change import WeightChange

_MAP_READERS = {"Conv", "GlobalAveragePool", "Flatten"}
_BOOKKEEPING = {"Identity", "Constant", "DequantizeLinear", "Reshape"}
_FLOAT = onnx.TensorProto.FLOAT
_SAMPLED_HEIGHT = 56
_EARLY_DEPTHS = (8, 23, 38, 54)
# In narrower layers, changing the memory layout costs what an eight-bit product saves.
_FEWEST_CHANNELS = 128
# How many standard deviations of a batch norm's output fit in eight bits' range.
_REACH = 11
_QUANTILES = np.array([[NormalDist().inv_cdf((i + 0.5) / 64)] for i in range(64)])
_names = (f"crossface/{number}" for number in count())

_ValuesOf = Callable[[list[str]], list[tuple[Floats, Floats]]]


def rewrite(
    path: Path,
    start: Callable[[bytes], Any],
    *,
    free_axes: Sequence[int] = (),
    depths: Sequence[int] = (),
    drifts: bool = False,
    fed: Sequence[int] = (3, 112, 112),
    part: Literal["whole", "body", "head"] = "whole",
    change: WeightChange | None = None,
    eight_bit: bool = False,
) -> bytes:
    """The network at `path`, ready for ONNX Runtime.

    Args:
        path: An ONNX file with one image input.
        start: Opens a session, for a graph whose layers' shapes are found by running it.
        free_axes: Axes of the input that may take any size.
        depths: For each, an output `inner<depth>` is added: the activation that many percent of
            the way through the network, pooled to about 7 × 7. With any, so is `moments`.
            A network with no inner layers gets neither.
        drifts: Whether to add the output `drifts`, for SFace.
        fed: The channels, height and width of its crops, where the file leaves them free.
        part: The head starts at the last matrix product. The body's first output is its input.
        change: What adaptation adds to its convolutions.
        eight_bit: Whether its wide pointwise convolutions run in eight bits. It is for SFace.
    """
    model = layers.load_graph(path)
    graph = model.graph
    # MXNet's exports scale their own input, and must be fed pixels as they are.
    steps = [node.op_type for node in graph.node if node.op_type not in _BOOKKEEPING]
    if steps[:2] == ["Sub", "Mul"]:
        helper.set_model_props(model, {"scales_input": "yes"})
    activations = layers.activation_maps(model)
    if depths and (maps := _inner_layers(graph, activations, partial(_values, model, start, fed))):
        for depth in depths:
            name, height = layers.at_depth(maps, depth)
            window = dict.fromkeys(
                ("kernel_shape", "strides"), [max(1, height // layers.INNER_SIDE)] * 2
            )
            floats = _add(graph, "Cast", name, to=_FLOAT)
            _add_output(graph, f"inner{depth}", "AveragePool", floats, **window)
        _add_moments(graph, list(dict.fromkeys(layers.at_depth(maps, d) for d in _EARLY_DEPTHS)))
    if change:
        _add_change(graph, change)
    if drifts:
        _add_drifts(graph)
    if eight_bit:
        _use_eight_bits(model, layers.constants_of(model, start))
    _replace_prelu(graph, {name for name, _ in activations})
    graph.ClearField("value_info")
    for axis in free_axes:
        graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    if part != "whole":
        joint = [node for node in graph.node if node.op_type == "Gemm"][-1].input[0]
        graph.value_info.append(helper.make_tensor_value_info(joint, _FLOAT, None))
        image, (own, *added) = graph.input[0].name, (output.name for output in graph.output)
        ends = ([image], [joint, *added]) if part == "body" else ([joint], [own])
        graph.CopyFrom(onnx.utils.Extractor(model).extract_model(*ends).graph)
    return bytes(model.SerializeToString())


def _inner_layers(graph: onnx.GraphProto, named: Maps, values_of: _ValuesOf) -> Maps:
    """The feature maps inside a network that change with its image, in order.

    An activation's operator may have another use, such as clipping a norm. The nearest real layer
    then takes its place, so that the others keep their depths.
    """
    values = values_of([name for name, _ in named])
    if real := [place for place, pair in enumerate(values) if _is_layer(*pair)]:
        return [named[min(real, key=lambda at: abs(at - place))] for place in range(len(named))]
    return _other_maps(graph, values_of)


def _is_layer(first: Floats, second: Floats) -> bool:
    """Whether a value is a roughly square feature map, and differs between two images."""
    height, width = first.shape[2:]
    return bool(max(height, width) <= 2 * min(height, width) and (first != second).any())


def _other_maps(graph: onnx.GraphProto, values_of: _ValuesOf) -> Maps:
    """The layers of a network with no real `_ACTIVATIONS`, such as one with GELU or SiLU.

    They are what its convolutions read, and a transformer's residual sums, laid out as pictures.
    """
    from_image, convolved = {graph.input[0].name}, set[str]()
    sums, pictures = set(), set()
    for node in graph.node:
        if node.op_type == "Shape" or from_image.isdisjoint(node.input):
            continue
        if node.op_type == "Add" and from_image.issuperset(node.input):
            sums.add(node.output[0])
        if node.op_type in _MAP_READERS and node.input[0] in convolved:
            pictures.add(node.input[0])
        if node.op_type == "Conv" or not convolved.isdisjoint(node.input):
            convolved.update(filter(None, node.output))
        from_image.update(filter(None, node.output))
    names = [name for node in graph.node for name in node.output if name in sums | pictures]
    maps = []
    for name, (value, _) in zip(names, values_of(names), strict=True):
        shape = value.shape
        if name in pictures and len(shape) == 4 and min(shape[2:]) > 1:
            maps.append((name, shape[2]))
        elif name in sums and len(shape) == 3 and (side := math.isqrt(shape[1])) > 1:
            # Class and register tokens come before the patches.
            last = _constant(graph, range(-side * side, 0), np.int64)
            patches = _add(graph, "Gather", name, last, axis=1)
            channels = _add(graph, "Transpose", patches, perm=[0, 2, 1])
            square = _constant(graph, (0, 0, side, side), np.int64)
            maps.append((_add(graph, "Reshape", channels, square), side))
    return maps


def _values(
    model: onnx.ModelProto, start: Callable[[bytes], Any], fed: Sequence[int], names: list[str]
) -> list[tuple[Floats, Floats]]:
    """The named values for two images of noise. ONNX can't infer most transformers' shapes."""
    if not names:
        return []
    outputs, image = model.graph.output, model.graph.input[0]
    n_own = len(outputs)
    own = {output.name for output in outputs}
    outputs.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in own)
    session = start(model.SerializeToString())
    del outputs[n_own:]
    stated = [axis.dim_value for axis in image.type.tensor_type.shape.dim]
    usual = (1, *fed[1:], fed[0]) if stated[3] in (1, 3) else (1, *fed)
    shape = [n if n > 0 else default for n, default in zip(stated, usual, strict=True)]
    dtype = helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type)
    images = np.random.default_rng(0).integers(2, size=(2, *shape)).astype(dtype)
    try:
        return list(zip(*(session.run(names, {image.name: each}) for each in images), strict=True))
    except Exception as error:  # The runtime's errors share no base class.
        raise InputError(f"the network fails on an image of shape {shape}: {error}") from error


def _channel_means(graph: onnx.GraphProto, source: str, squared: bool = False) -> str:
    source = _add(graph, "Mul", source, source) if squared else source
    return _add(graph, "Flatten", _add(graph, "GlobalAveragePool", source))


def _add_moments(graph: onnx.GraphProto, maps: Sequence[tuple[str, int]]) -> None:
    """Add `moments`: the mean of each channel of these maps, and then each one's mean square."""
    sources = []
    for name, height in maps:
        source = _add(graph, "Cast", name, to=_FLOAT)
        if height >= _SAMPLED_HEIGHT:
            # Every third value tells kinds of image apart as well as all of them do.
            source = _add(graph, "AveragePool", source, kernel_shape=[1, 1], strides=[3, 3])
        sources.append(source)
    columns = [
        _channel_means(graph, each, squared) for squared in (False, True) for each in sources
    ]
    _add_output(graph, "moments", "Concat", *columns, axis=1)


def _add_drifts(graph: onnx.GraphProto) -> None:
    """Add `drifts`: four numbers that say how unlike its training photographs SFace finds a crop.

    They are how far the channels' means are from the batch norm's own in the 15th and 23rd
    layers, and the channels' mean deviation before the 23rd activation and after the last.
    """
    add = partial(_add, graph)
    channels = add("Constant", value_ints=[1])

    def shift(source: str) -> str:
        errors = add("Sub", _channel_means(graph, source), f"{source}_beta")
        return add("Sqrt", add("ReduceMean", add("Mul", errors, errors), channels))

    def deviation(source: str) -> str:
        means, squares = (_channel_means(graph, source, squared) for squared in (False, True))
        variances = add("Relu", add("Sub", squares, add("Mul", means, means)))
        return add("ReduceMean", add("Sqrt", variances), channels)

    layers = [node for node in graph.node if node.op_type == "PRelu"]
    early, late, last = layers[14].input[0], layers[22].input[0], layers[-1].output[0]
    columns = shift(early), shift(late), deviation(late), deviation(last)
    _add_output(graph, "drifts", "Concat", *columns, axis=1)


def _add_change(graph: onnx.GraphProto, change: WeightChange) -> None:
    """Add to convolutions' kernels and biases. The runtime folds the sums as it loads."""
    changes = change.floats()
    for node in _take_nodes(graph):
        for place, values in enumerate(changes.get(node.output[0], ()), 1):
            name = _constant(graph, values)
            name = _add(graph, "Add", node.input[place], name) if any(node.input[place:]) else name
            node.input[:] = [*node.input[:place], name, *node.input[place + 1 :]]
        graph.node.append(node)


def _replace_prelu(graph: onnx.GraphProto, maps: set[str]) -> None:
    """Spell each PRelu as a∘x + (1−a)∘relu(x), with depthwise convolutions for the products.

    PRelu itself makes ONNX Runtime leave its blocked memory layout at every layer.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in _take_nodes(graph):
        is_prelu = node.op_type == "PRelu" and node.output[0] in maps and node.input[1] in constants
        a = numpy_helper.to_array(constants[node.input[1]]) if is_prelu else np.empty(0)
        if a.size < 2 or a.shape[-3:] != (a.size, 1, 1):
            graph.node.append(node)
            continue
        if a.max() <= 1:  # Then the Relu can come last, where it fuses with the product.
            bent = _add(graph, "Relu", _scaled(graph, node.input[0], 1 - a))
        else:
            bent = _scaled(graph, _add(graph, "Relu", node.input[0]), 1 - a)
        _add(graph, "Add", _scaled(graph, node.input[0], a), bent, name=node.output[0])


def _use_eight_bits(model: onnx.ModelProto, constants: Mapping[str, Any]) -> None:
    """Rewrite each batch norm → PRelu → wide 1 × 1 convolution → batch norm, to run quicker.

    Only each product's two factors are rounded: its result, and every other layer, stay in float32.
    A channel's range comes from the batch norm before it, so no image is needed to set it, and an
    image's output doesn't depend on the others in its batch.
    """
    nodes = _take_nodes(model.graph)
    makers, chains = {node.output[0]: node for node in nodes}, {}
    for norm in (node for node in nodes if node.op_type == "BatchNormalization"):
        conv = makers[norm.input[0]]
        shape: Any = constants[conv.input[1]].shape if conv.op_type == "Conv" else ()
        if shape[2:] == (1, 1) and shape[1] >= _FEWEST_CHANNELS:
            prelu = makers[conv.input[0]]
            chains[norm.output[0]] = makers[prelu.input[0]], prelu, conv, norm
    replaced = {node.output[0] for chain in chains.values() for node in chain[1:]}
    for node in nodes:
        if node.output[0] in chains:
            _add_product(model.graph, constants, chains[node.output[0]])
        elif node.output[0] not in replaced:
            model.graph.node.append(node)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _add_product(
    graph: onnx.GraphProto, constants: Mapping[str, Any], chain: Sequence[onnx.NodeProto]
) -> None:
    """Add the nodes that lead from a chain's PRelu's input to its last batch norm's output."""
    before, prelu, conv, norm = chain
    slopes = constants[prelu.input[1]].ravel()
    deviations, means = np.abs(constants[before.input[1]]), constants[before.input[2]]
    ends = means + _REACH * deviations * np.array([[-1], [1]])
    ends = np.vstack([np.where(ends > 0, ends, slopes * ends), 0 * means])
    steps = np.maximum(np.ptp(ends, axis=0), 1e-6) / 255
    zeros = np.round(-ends.min(axis=0) / steps)
    kernel, bias, _ = layers.fold_batch_norm(constants, conv, norm)
    kernel = kernel[:, :, 0, 0] * steps
    # Without VNNI, two neighbouring products are summed in sixteen bits, so their weights' sum
    # must fit in eight as well.
    peaks = np.abs(np.hstack([kernel, kernel[:, ::2] + kernel[:, 1::2]])).max(axis=1)
    scales = np.maximum(peaks, 1e-12) / 127
    codes = np.round(kernel / scales[:, None])
    # The bias cancels the mean effect of rounding the weights.
    usual = means + deviations * _QUANTILES
    usual = np.where(usual > 0, usual, slopes * usual).mean(axis=0) / steps
    bias = bias + kernel @ usual - scales * (codes @ (zeros + usual))

    add, constant = partial(_add, graph), partial(_constant, graph)
    # The PRelu, spelt as in `_replace_prelu`, with each channel brought to the range 0 to 255.
    straight = _scaled(graph, prelu.input[0], slopes / steps, constant(zeros))
    levels = add("Add", straight, add("Relu", _scaled(graph, prelu.input[0], (1 - slopes) / steps)))
    one, zero = constant(1), constant(0, np.uint8)
    rounded = add("QuantizeLinear", add("Transpose", levels, perm=[0, 2, 3, 1]), one, zero)
    factors = rounded, constant(codes.T, np.int8), one, constant(scales), zero, "", constant(bias)
    product = add("MatMulIntegerToFloat", *factors, domain="com.microsoft")
    # The runtime skips this transposition only if it has one reader, so a copy is that reader.
    _scaled(graph, add("Transpose", product, perm=[0, 3, 1, 2]), np.ones(len(bias), np.float32))
    graph.node[-1].output[0] = norm.output[0]


def _take_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Empty a graph of its nodes, so that it can be built again in order."""
    nodes = list(graph.node)
    graph.ClearField("node")
    return nodes


def _add(
    graph: onnx.GraphProto, operator: str, *inputs: str, name: str = "", **settings: Any
) -> str:
    graph.node.append(helper.make_node(operator, inputs, [name or next(_names)], **settings))
    return str(graph.node[-1].output[0])


def _add_output(graph: onnx.GraphProto, name: str, *node: str, **settings: Any) -> None:
    _add(graph, *node, name=name, **settings)
    graph.output.append(helper.make_tensor_value_info(name, _FLOAT, None))


def _constant(graph: onnx.GraphProto, values: Any, dtype: Any = np.float32) -> str:
    graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), next(_names)))
    return str(graph.initializer[-1].name)


def _scaled(graph: onnx.GraphProto, source: str, factors: Floats, *bias: str) -> str:
    """Each channel times its factor, as a depthwise convolution."""
    dtype = np.float32 if factors.dtype == np.float64 else factors.dtype
    weights = _constant(graph, factors.reshape(-1, 1, 1, 1), dtype)
    return _add(graph, "Conv", source, weights, *bias, group=factors.size)
