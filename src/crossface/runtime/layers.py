"""A network as a list of layers and their constant weights, for a framework that can train it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import helper

from crossface.runtime.graphs import activation_maps, constants_of, load_graph, split_nodes
from crossface.runtime.sessions import starter


@dataclass(frozen=True)
class Step:
    """One ONNX node. An input that is left out is named ""."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Layers:
    """The steps that depend on the image, with everything else worked out.

    Attributes:
        image: The name of the input.
        maps: The name of each activation that is still a picture, in order.
    """

    image: str
    steps: list[Step]
    constants: dict[str, Any]
    maps: list[str]
    outputs: list[str]


def read_layers(path: Path) -> Layers:
    """The layers of the ONNX file at `path`. Quantised weights come out as floats."""
    model = load_graph(path)
    graph, constants = model.graph, constants_of(model, starter(path))
    steps = []
    for node in split_nodes(graph)[0]:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        steps.append(Step(node.op_type, tuple(node.input), tuple(node.output), attributes))
    maps = [name for name, _ in activation_maps(model)]
    return Layers(
        graph.input[0].name, steps, constants, maps, [output.name for output in graph.output]
    )
