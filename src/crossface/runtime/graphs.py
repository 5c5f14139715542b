"""Rewrite an ONNX graph, once, so that it loads, runs fast and shows its inner layers."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.runtime.eight_bit import use_eight_bits
from crossface.runtime.weight_change import WeightChange

T = TypeVar("T")
# Layers' names and heights.
_Maps = list[tuple[str, int]]

_ACTIVATIONS = {"Relu", "PRelu", "LeakyRelu", "Clip", "HardSwish", "Max"}
_MAP_READERS = {"Conv", "GlobalAveragePool", "Flatten"}
_BOOKKEEPING = {"Identity", "Constant", "DequantizeLinear", "Reshape"}
INNER_SIDE = 7
_SAMPLED_HEIGHT = 56
_EARLY_DEPTHS = (8, 23, 38, 54)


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
    model = load_graph(path)
    graph = model.graph
    # MXNet's exports scale their own input, and must be fed pixels as they are.
    steps = [node.op_type for node in graph.node if node.op_type not in _BOOKKEEPING]
    if steps[:2] == ["Sub", "Mul"]:
        helper.set_model_props(model, {"scales_input": "yes"})
    activations = activation_maps(model)
    if depths and (maps := _inner_layers(model, activations, start, fed)):
        for depth in depths:
            _add_pooled_output(graph, *at_depth(maps, depth), f"inner{depth}")
        _add_moments(graph, list(dict.fromkeys(at_depth(maps, d) for d in _EARLY_DEPTHS)))
    if change:
        _add_change(graph, change)
    if drifts:
        _add_drifts(graph)
    if eight_bit:
        use_eight_bits(model, constants_of(model, start))
    _replace_prelu(graph, {name for name, _ in activations})
    graph.ClearField("value_info")
    for axis in free_axes:
        graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    if part != "whole":
        _cut(model, part)
    return bytes(model.SerializeToString())


def at_depth(maps: Sequence[T], depth: int) -> T:
    """The map that is `depth` percent of the way through a network."""
    return maps[round(depth / 100 * (len(maps) - 1))]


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
    """The values that the image's path reads, with quantised weights worked out as floats."""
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


def _cut(model: onnx.ModelProto, part: str) -> None:
    """Keep only the body or only the head."""
    graph = model.graph
    joint = [node for node in graph.node if node.op_type == "Gemm"][-1].input[0]
    graph.value_info.append(helper.make_tensor_value_info(joint, onnx.TensorProto.FLOAT, None))
    image, (own, *added) = graph.input[0].name, (output.name for output in graph.output)
    ends = ([image], [joint, *added]) if part == "body" else ([joint], [own])
    graph.CopyFrom(onnx.utils.Extractor(model).extract_model(*ends).graph)


def activation_maps(model: onnx.ModelProto) -> _Maps:
    """The name and height of each activation that is still a picture, in order."""
    shapes = {
        entry.name: entry.type.tensor_type.shape.dim
        for entry in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    names = [node.output[0] for node in model.graph.node if node.op_type in _ACTIVATIONS]
    return [(name, shapes[name][2].dim_value) for name in names if len(shapes.get(name, ())) == 4]


def _inner_layers(
    model: onnx.ModelProto, named: _Maps, start: Callable[[bytes], Any], fed: Sequence[int]
) -> _Maps:
    """The pictures inside a network that change with its image, in order.

    An activation's operator may serve another end, such as clipping a norm. The nearest real layer
    then takes its place, so that the others keep their depths.
    """
    values = _values(model, [name for name, _ in named], start, fed)
    if real := [place for place, pair in enumerate(values) if _is_layer(*pair)]:
        return [named[min(real, key=lambda at: abs(at - place))] for place in range(len(named))]
    return _other_maps(model, start, fed)


def _is_layer(first: Floats, second: Floats) -> bool:
    """Whether a value, for two images, is a picture of about their shape that tells them apart."""
    height, width = first.shape[2:]
    return bool(max(height, width) <= 2 * min(height, width) and (first != second).any())


def _other_maps(model: onnx.ModelProto, start: Callable[[bytes], Any], fed: Sequence[int]) -> _Maps:
    """The layers of a network with no real `_ACTIVATIONS`, such as one with GELU or SiLU.

    They are what its convolutions read, and a transformer's residual sums, laid out as pictures.
    """
    graph = model.graph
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
    for name, (value, _) in zip(names, _values(model, names, start, fed), strict=True):
        shape = value.shape
        if name in pictures and len(shape) == 4 and min(shape[2:]) > 1:
            maps.append((name, shape[2]))
        elif name in sums and len(shape) == 3 and (side := math.isqrt(shape[1])) > 1:
            maps.append((_add_token_grid(graph, name, side), side))
    return maps


def _values(
    model: onnx.ModelProto, names: list[str], start: Callable[[bytes], Any], fed: Sequence[int]
) -> list[tuple[Floats, Floats]]:
    """Some values, for two images of noise. ONNX can't infer most transformers' shapes."""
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


def _add_token_grid(graph: onnx.GraphProto, tokens: str, side: int) -> str:
    """The last side × side tokens as a picture. Class and register tokens come before them."""

    def constant(*values: int) -> str:
        return _add(graph, "Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    patches = _add(graph, "Gather", tokens, constant(*range(-side * side, 0)), axis=1)
    channels_first = _add(graph, "Transpose", patches, perm=[0, 2, 1])
    return _add(graph, "Reshape", channels_first, constant(0, 0, side, side))


def _as_float(graph: onnx.GraphProto, source: str) -> str:
    return _add(graph, "Cast", source, to=onnx.TensorProto.FLOAT)


def _add_pooled_output(graph: onnx.GraphProto, source: str, height: int, name: str) -> None:
    source = _as_float(graph, source)
    window = [max(1, height // INNER_SIDE)] * 2
    graph.node.append(
        helper.make_node("AveragePool", [source], [name], kernel_shape=window, strides=window)
    )
    graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def _add(graph: onnx.GraphProto, operator: str, *inputs: str, **attributes: Any) -> str:
    name = f"crossface/{len(graph.node)}"
    graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
    return name


def _add_columns(graph: onnx.GraphProto, columns: Sequence[str], name: str) -> None:
    graph.node.append(helper.make_node("Concat", columns, [name], axis=1))
    graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def _channel_means(graph: onnx.GraphProto, source: str, squared: bool = False) -> str:
    source = _add(graph, "Mul", source, source) if squared else source
    return _add(graph, "Flatten", _add(graph, "GlobalAveragePool", source))


def _add_moments(graph: onnx.GraphProto, maps: Sequence[tuple[str, int]]) -> None:
    """Add `moments`: the mean of each channel of these maps, and then each one's mean square."""
    sources = []
    for name, height in maps:
        source = _as_float(graph, name)
        if height >= _SAMPLED_HEIGHT:
            # Every third value tells kinds of image apart as well as all of them do.
            source = _add(graph, "AveragePool", source, kernel_shape=[1, 1], strides=[3, 3])
        sources.append(source)
    columns = [
        _channel_means(graph, each, squared) for squared in (False, True) for each in sources
    ]
    _add_columns(graph, columns, "moments")


def _add_drifts(graph: onnx.GraphProto) -> None:
    """Add `drifts`: four numbers that say how unlike its training photographs SFace finds a crop.

    They are how far the channels' means are from the batch norm's own in the 15th and 23rd
    layers, and the channels' mean deviation before the 23rd activation and after the last.
    """
    channels = _add(graph, "Constant", value_ints=[1])

    def shift(source: str) -> str:
        errors = _add(graph, "Sub", _channel_means(graph, source), f"{source}_beta")
        squares = _add(graph, "Mul", errors, errors)
        return _add(graph, "Sqrt", _add(graph, "ReduceMean", squares, channels))

    def deviation(source: str) -> str:
        means, squares = (_channel_means(graph, source, squared) for squared in (False, True))
        variances = _add(
            graph, "Relu", _add(graph, "Sub", squares, _add(graph, "Mul", means, means))
        )
        return _add(graph, "ReduceMean", _add(graph, "Sqrt", variances), channels)

    layers = [node for node in graph.node if node.op_type == "PRelu"]
    early, late, last = layers[14].input[0], layers[22].input[0], layers[-1].output[0]
    _add_columns(graph, [shift(early), shift(late), deviation(late), deviation(last)], "drifts")


def _add_change(graph: onnx.GraphProto, change: WeightChange) -> None:
    """Add to convolutions' kernels and biases. The runtime folds the sums as it loads."""
    changes, nodes = change.floats(), []
    for node in graph.node:
        for place, values in enumerate(changes.get(node.output[0], ()), 1):
            name = f"{node.output[0]}/change{place}"
            graph.initializer.append(numpy_helper.from_array(values, name))
            if any(node.input[place:]):
                nodes.append(helper.make_node("Add", [node.input[place], name], [f"{name}/sum"]))
                name = nodes[-1].output[0]
            node.input[:] = [*node.input[:place], name, *node.input[place + 1 :]]
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _replace_prelu(graph: onnx.GraphProto, maps: set[str]) -> None:
    """Spell each PRelu as a∘x + (1−a)∘relu(x), with depthwise convolutions for the products.

    PRelu itself makes ONNX Runtime leave its blocked memory layout at every layer.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []

    def add(operator: str, inputs: list[str], output: str) -> str:
        nodes.append(helper.make_node(operator, inputs, [output]))
        return output

    def scale(source: str, factors: Floats, output: str) -> str:
        weights = numpy_helper.from_array(factors.reshape(-1, 1, 1, 1), f"{output}/weights")
        graph.initializer.append(weights)
        nodes.append(helper.make_node("Conv", [source, weights.name], [output], group=factors.size))
        return output

    for node in graph.node:
        is_prelu = node.op_type == "PRelu" and node.output[0] in maps and node.input[1] in constants
        a = numpy_helper.to_array(constants[node.input[1]]) if is_prelu else np.empty(0)
        if a.size < 2 or a.shape[-3:] != (a.size, 1, 1):
            nodes.append(node)
            continue
        x, y = node.input[0], node.output[0]
        if a.max() <= 1:  # Then the Relu can come last, where it fuses with the product.
            bent = add("Relu", [scale(x, 1 - a, f"{y}/scaled")], f"{y}/bent")
        else:
            bent = scale(add("Relu", [x], f"{y}/positive"), 1 - a, f"{y}/bent")
        add("Add", [scale(x, a, f"{y}/straight"), bent], y)
    graph.ClearField("node")
    graph.node.extend(nodes)
