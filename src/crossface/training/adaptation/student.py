"""A trainable PyTorch copy of an ONNX network, whose targets are the frozen one's activations."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import ceil, floor
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError
from crossface.features.network_file import NetworkFile
from crossface.features.networks import trial_faces
from crossface.runtime import layers
from crossface.runtime.layers import INNER_SIDE, at_depth
from crossface.runtime.sessions import chosen_device, starter
from crossface.runtime.weight_change import WeightChange
from crossface.vision.enhancement import clean

Weights: TypeAlias = dict[str, tuple[Tensor, Tensor]]
"""The kernel and bias of each convolution, by the name of its output in the ONNX file."""

Watch: TypeAlias = Callable[[str, Tensor, Tensor], None] | None
"""A function that is called with each convolution's name, input and output."""

_Sizes = list[int] | tuple[int, ...]
# A node's function, its inputs, its outputs, and its name in `Weights` if it is a convolution.
_Step = tuple[Callable[..., Any], list[str], list[str], str]
Taps: TypeAlias = list[Tensor]
"""A network's output and its last activations, one row an image."""

# The depths of the inner layers that matching uses, and their weights in the loss.
_INNER = {100: 1.0, 85: 0.5}
_LEAST_AGREEMENT = 0.98
_CROPS_AT_ONCE = 8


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


class Student:
    """A network file in PyTorch.

    Attributes:
        frozen: The file's own weights, ready to run.
    """

    def __init__(self, file: NetworkFile) -> None:
        self.file, self.name = file, file.label or file.preset
        self._runtime = file.load(inner=True)
        self.network = network = TorchNetwork(file.find()[0], self.name, *_hardware())
        self.crop, inner = self._runtime.crop, _INNER if network.maps else {}
        self._taps = [network.outputs[file.output - 1], *(at_depth(network.maps, d) for d in inner)]
        self._depths, self._shares = (0, *inner), (1.0, *inner.values())
        self.frozen = self.network.cast(self.network.weights)
        self.check_agreement(None)

    def convolutions(self, span: tuple[float, float]) -> list[str]:
        """The names of those between two shares of the way through the network."""
        names = list(self.frozen)
        return names[floor(span[0] * len(names)) : ceil(span[1] * len(names))]

    def run(self, crops: Sequence[Pixels], weights: Weights, watch: Watch = None) -> Taps:
        """The taps of some crops, which are cleaned as they are for matching."""
        blobs = self._runtime.blobs(list(map(clean, crops)))
        output, *maps = self.network.run(blobs, weights, self._taps, watch)
        pooled = (functional.avg_pool2d(m, max(m.shape[2] // INNER_SIDE, 1)) for m in maps)
        return [each.flatten(1) for each in (output, *pooled)]

    def describe(self, crops: Sequence[Pixels], weights: Weights, watch: Watch = None) -> Taps:
        """`run` for any number of crops, with no gradient."""
        starts = range(0, len(crops), _CROPS_AT_ONCE)
        with torch.no_grad():
            batches = [self.run(crops[at : at + _CROPS_AT_ONCE], weights, watch) for at in starts]
        return [torch.cat(each) for each in zip(*batches, strict=True)]

    def targets(self, crops: Sequence[Pixels]) -> Taps:
        """The frozen network's taps. On a CPU, ONNX Runtime gives them sooner than PyTorch."""
        if self.network.device.type != "cpu":
            return self.describe(crops, self.frozen)
        outputs = self._runtime.run(list(map(clean, crops)))
        return [torch.from_numpy(outputs[depth]) for depth in self._depths]

    def loss(self, found: Taps, wanted: Taps, means: Taps) -> Tensor:
        """One minus the cosine at each tap, weighted, and averaged over the images.

        Activations share a large mean, which is removed first. The output is left as it is.
        """
        total = found[0].new_zeros(())
        for i, (ours, theirs, mean) in enumerate(zip(found, wanted, means, strict=True)):
            cosines = functional.cosine_similarity(ours - mean * bool(i), theirs - mean * bool(i))
            total = total + self._shares[i] * (1 - cosines).mean()
        return total

    def weights_with(self, change: WeightChange | None) -> Weights:
        """The network's float32 weights after a change."""
        weights = dict(self.network.weights)
        for name, parts in change.floats().items() if change else ():
            kernel, bias = (torch.tensor(part, device=self.network.device) for part in parts)
            factors, old = self.network.factors[name], weights[name]
            weights[name] = old[0] + kernel * factors[:, None, None, None], old[1] + bias * factors
        return weights

    def change_to(self, weights: Weights) -> WeightChange:
        """The inverse of `weights_with`, for some of the convolutions."""
        changes = {}
        for name in weights:
            factors, (old_kernel, old_bias) = self.network.factors[name], self.network.weights[name]
            inverse = torch.where(factors.abs() > 1e-12, 1 / factors, 0)
            kernel = (weights[name][0] - old_kernel) * inverse[:, None, None, None]
            bias = (weights[name][1] - old_bias) * inverse
            changes[name] = kernel.numpy(force=True), bias.numpy(force=True)
        return WeightChange.of(self.file.digest, changes)

    def check_agreement(self, change: WeightChange | None) -> None:
        """Refuse a network that PyTorch doesn't run as ONNX Runtime does."""
        crops = list(map(clean, trial_faces(self.crop.size)))
        theirs = torch.from_numpy(self.file.load(False, change).run(crops)[0])
        try:
            ours = self.describe(crops, self.network.cast(self.weights_with(change)))[0].cpu()
            agrees = bool(functional.cosine_similarity(ours, theirs).min() > _LEAST_AGREEMENT)
        except (RuntimeError, TypeError, IndexError, ValueError):
            agrees = False
        if not agrees:
            raise InputError(
                f"--adapt can't train {self.name}, since PyTorch doesn't reproduce its output; "
                "leave it out, or use another network"
            )


def mean_change(changes: Sequence[WeightChange]) -> WeightChange:
    """The mean of changes to one network. Networks tuned from one start average well."""
    floats = [change.floats() for change in changes]
    means = {
        name: tuple(np.mean([each[name][part] for each in floats], axis=0) for part in (0, 1))
        for name in floats[0]
    }
    return WeightChange.of(changes[0].network, means)


def _hardware() -> tuple[torch.device, torch.dtype]:
    """The chosen device, or a GPU if there is one. Some CPUs are far quicker in bfloat16."""
    best = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.empty(0, device=chosen_device() or best or "cpu").device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"PyTorch can't use the device {chosen_device() or best}; set CROSSFACE_DEVICE to cpu"
        ) from error
    if device.type != "cpu":
        return device, torch.float32
    abilities = torch.cpu.get_capabilities()
    has_bfloat16 = abilities.get("avx512_bf16") or abilities.get("amx_bf16")
    return device, torch.bfloat16 if has_bfloat16 else torch.float32
