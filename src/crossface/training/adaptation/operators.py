"""The ONNX operators of convolutional networks, in PyTorch.

Each takes the node's inputs in order, and its attributes by name.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_Sizes = list[int] | tuple[int, ...]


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


def _padded(x: Tensor, pads: _Sizes, auto_pad: bytes, fill: float = 0) -> tuple[Tensor, _Sizes]:
    """The input and the padding that is left to do, which PyTorch wants equal on both sides."""
    if auto_pad.startswith(b"SAME"):
        raise NotImplementedError("auto_pad")
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=fill), (0, 0)


def _conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    strides: _Sizes = (1, 1),
    pads: _Sizes = (0, 0, 0, 0),
    dilations: _Sizes = (1, 1),
    group: int = 1,
    auto_pad: bytes = b"",
    kernel_shape: _Sizes = (),
) -> Tensor:
    x, padding = _padded(x, pads, auto_pad)
    if group > 1 and max(strides) > 1 and x.is_cpu and weights.requires_grad:
        # In bfloat16, the backward pass of such a convolution is twenty times slower.
        wide = x.float(), weights.float(), bias.float()
        return functional.conv2d(*wide, strides, padding, dilations, group).to(x.dtype)
    return functional.conv2d(x, weights, bias, strides, padding, dilations, group)


def _max_pool(
    x: Tensor,
    kernel_shape: _Sizes,
    strides: _Sizes = (1, 1),
    pads: _Sizes = (0, 0, 0, 0),
    dilations: _Sizes = (1, 1),
    ceil_mode: int = 0,
    auto_pad: bytes = b"",
    storage_order: int = 0,
) -> Tensor:
    x, padding = _padded(x, pads, auto_pad, -torch.inf)
    return torch.max_pool2d(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))


def _average_pool(
    x: Tensor,
    kernel_shape: _Sizes,
    strides: _Sizes = (1, 1),
    pads: _Sizes = (0, 0, 0, 0),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    auto_pad: bytes = b"",
) -> Tensor:
    x, padding = _padded(x, pads, auto_pad)
    flags = bool(ceil_mode), bool(count_include_pad)
    return functional.avg_pool2d(x, kernel_shape, strides, padding, *flags)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    **_: Any,
) -> Tensor:
    factors = scale.float() * (variance.float() + epsilon).rsqrt()
    parts = (_by_channel(each, x).to(x.dtype) for each in (shift - mean * factors, factors))
    return torch.addcmul(next(parts), x, next(parts))


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Any = 0,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result: Tensor = alpha * ((a.T if transA else a) @ (b.T if transB else b)) + beta * c
    return result


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape.tolist())]
    # A network that was exported for one image at a time says so here.
    return x.reshape([len(x), *sizes[1:]] if sizes[0] == 1 else sizes)


def _axes(axes: Tensor | _Sizes) -> list[int]:
    return [int(axis) for axis in axes]


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 2) -> Sequence[Tensor]:
    return x.chunk(num_outputs, axis) if split is None else torch.split(x, _axes(split), axis)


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
