"""An ONNX network, run by PyTorch so that its convolutions can be trained."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.runtime import layers
from crossface.runtime.sessions import starter

Weights: TypeAlias = dict[str, tuple[Tensor, Tensor]]
"""The kernel and bias of each convolution, by the name of its output in the ONNX file."""

Watch: TypeAlias = Callable[[str, Tensor, Tensor], None] | None
"""A function that is called with each convolution's name, input and output."""

_Sizes = list[int] | tuple[int, ...]
# A node's function, its inputs, its outputs, and its name in `Weights` if it is a convolution.
_Step = tuple[Callable[..., Any], list[str], list[str], str]


class TorchNetwork:
    """A network whose convolutions take their weights from the caller.

    Attributes:
        weights: The file's own, each with the batch norm that follows it folded in.
        factors: What that folding multiplied each output channel by.
        maps: The name of each activation that has a height and a width, in order.
    """

    def __init__(self, path: Path, name: str, device: torch.device, dtype: torch.dtype) -> None:
        model = layers.load_graph(path)
        nodes, constants = (
            layers.split_nodes(model.graph)[0],
            layers.constants_of(model, starter(path)),
        )
        if unknown := sorted({node.op_type for node in nodes} - OPERATORS.keys()):
            raise InputError(
                f"--adapt takes convolutional networks, and can't train {name}, which uses "
                f"{', '.join(unknown)}; leave it out, or use another network"
            )
        self.device, self.dtype, self._image = device, dtype, model.graph.input[0].name
        self.outputs = [output.name for output in model.graph.output]
        self.maps = [name for name, _ in layers.activation_maps(model)]
        self.weights: Weights = {}
        self.factors: dict[str, Tensor] = {}
        self._steps: list[_Step] = []
        n_readers = Counter([*self.outputs, *(name for node in nodes for name in node.input)])
        norms = {n.input[0]: n for n in nodes if n.op_type == "BatchNormalization"}
        norms = {name: norm for name, norm in norms.items() if n_readers[name] == 1}
        for node in nodes:
            inputs, outputs, conv = [*node.input], [*node.output], ""
            if inputs[0] in norms and inputs[0] in self.weights:
                continue  # This batch norm is folded into its convolution.
            if node.op_type == "Conv":
                conv, norm = outputs[0], norms.get(outputs[0])
                folded = layers.fold_batch_norm(constants, node, norm)
                kernel, bias, self.factors[conv] = (torch.tensor(a, device=device) for a in folded)
                self.weights[conv] = kernel, bias
                inputs, outputs = inputs[:1], [*(norm or node).output]
            function = partial(OPERATORS[node.op_type], **layers.attributes_of(node))
            self._steps.append((function, inputs, outputs, conv))
        read = constants.keys() & {name for _, inputs, *_ in self._steps for name in inputs}
        tensors = {name: torch.tensor(np.array(constants[name]), device=device) for name in read}
        self._constants = {
            k: v.to(dtype) if v.is_floating_point() else v for k, v in tensors.items()
        }

    def cast(self, weights: Weights) -> Weights:
        """Weights in the type and memory layout that `run` takes."""
        return {
            name: (kernel.to(self.dtype, memory_format=torch.channels_last), bias.to(self.dtype))
            for name, (kernel, bias) in weights.items()
        }

    def run(
        self, blobs: Floats, weights: Weights, outputs: Sequence[str], watch: Watch
    ) -> list[Tensor]:
        """The graph's values that `outputs` names, for a batch of images."""
        image = torch.from_numpy(blobs).contiguous(memory_format=torch.channels_last)
        values = {**self._constants, self._image: image.to(self.device, self.dtype)}
        for function, inputs, names, conv in self._steps:
            made = function(*map(values.get, inputs), *weights.get(conv, ()))
            values.update(zip(names, [made] if torch.is_tensor(made) else made, strict=False))
            if watch and conv:
                watch(conv, values[inputs[0]], made)
        return [values[name].float() for name in outputs]


class _PRelu(torch.autograd.Function):
    """PReLU with fixed slopes. On a CPU, PyTorch's own backward pass takes half of a whole step."""

    @staticmethod
    def forward(context: Any, x: Tensor, slopes: Tensor) -> Tensor:
        context.save_for_backward(x, slopes)
        return functional.prelu(x, slopes.flatten())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, slopes = context.saved_tensors
        if x.ndim == 4:
            gradient = gradient.contiguous(memory_format=torch.channels_last)
        positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        return positive.lerp_(gradient, _by_channel(slopes, x)), None


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _window(x: Tensor, given: dict[str, Any], fill: float = 0) -> tuple[Tensor, Any, Any]:
    """The input, strides and padding of a sliding window. PyTorch pads both sides equally."""
    if given.get("auto_pad", b"").startswith(b"SAME"):
        raise NotImplementedError("auto_pad")
    (top, left, bottom, right), strides = given.get("pads", (0,) * 4), given.get("strides", (1, 1))
    if (top, left) == (bottom, right):
        return x, strides, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=fill), strides, (0, 0)


def _conv(x: Tensor, kernel: Tensor, bias: Tensor, group: int = 1, **given: Any) -> Tensor:
    x, strides, padding = _window(x, given)
    # In bfloat16, the backward pass of such a convolution is twenty times slower.
    is_slow = group > 1 and max(strides) > 1 and x.is_cpu and kernel.requires_grad
    fed, kernel, bias = (each.float() if is_slow else each for each in (x, kernel, bias))
    dilations = given.get("dilations", 1)
    return functional.conv2d(fed, kernel, bias, strides, padding, dilations, group).to(x.dtype)


def _max_pool(x: Tensor, kernel_shape: _Sizes, ceil_mode: int = 0, **given: Any) -> Tensor:
    x, strides, padding = _window(x, given, -torch.inf)
    dilations = given.get("dilations", 1)
    return torch.max_pool2d(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))


def _average_pool(x: Tensor, kernel_shape: _Sizes, ceil_mode: int = 0, **given: Any) -> Tensor:
    x, strides, padding = _window(x, given)
    flags = bool(ceil_mode), bool(given.get("count_include_pad"))
    return functional.avg_pool2d(x, kernel_shape, strides, padding, *flags)


def _batch_norm(x: Tensor, *parts: Tensor, epsilon: float = 1e-5, **_: Any) -> Tensor:
    scale, shift, mean, variance = (_by_channel(each.float(), x) for each in parts)
    factors = scale * (variance + epsilon).rsqrt()
    return torch.addcmul((shift - mean * factors).to(x.dtype), x, factors.to(x.dtype))


def _gemm(a: Tensor, b: Tensor, c: Any = 0, alpha: float = 1, beta: float = 1, **flags: int) -> Any:
    product = (a.T if flags.get("transA") else a) @ (b.T if flags.get("transB") else b)
    return alpha * product + beta * c


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape.tolist())]
    # A network that was exported for one image at a time has a fixed batch size of 1 here.
    return x.reshape([len(x), *sizes[1:]] if sizes[0] == 1 else sizes)


def _axes(axes: Tensor | _Sizes) -> list[int]:
    return [int(axis) for axis in axes]


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 2) -> Sequence[Tensor]:
    return x.chunk(num_outputs, axis) if split is None else torch.split(x, _axes(split), axis)


# Each takes a node's inputs in order, and its attributes by name.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Clip": lambda x, min=None, max=None: x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Div": torch.div,
    "Dropout": lambda x, *_, **__: x,
    "Expand": lambda x, shape: x * x.new_ones(shape.tolist()),
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * axis + (indices,)],
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LpNormalization": lambda x, axis=-1, p=2: functional.normalize(x, p, axis),
    "MatMul": torch.matmul,
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Mul": torch.mul,
    "PRelu": _PRelu.apply,
    "ReduceL2": lambda x, axes, keepdims=1, **_: x.norm(2, _axes(axes), bool(keepdims)),
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(_axes(axes), bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Split": _split,
    "Squeeze": lambda x, axes: x.squeeze(_axes(axes)),
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: reduce(torch.unsqueeze, sorted(_axes(axes)), x),
}
