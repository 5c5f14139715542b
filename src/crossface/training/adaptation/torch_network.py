"""An ONNX network, run by PyTorch so that its convolutions can be trained."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.runtime.layers import Layers, Step
from crossface.training.adaptation.operators import OPERATORS

Weights: TypeAlias = dict[str, tuple[Tensor, Tensor]]
"""The kernel and bias of each convolution, by the name of its output in the ONNX file."""


class TorchNetwork:
    """A network whose convolutions take their weights from the caller.

    Attributes:
        weights: The file's own, each with the batch norm that follows it folded in.
        factors: What that folding multiplied each output channel by.
    """

    def __init__(self, layers: Layers, name: str, device: torch.device, dtype: torch.dtype) -> None:
        if unknown := sorted({step.operator for step in layers.steps} - OPERATORS.keys()):
            raise InputError(
                f"--adapt takes convolutional networks, and can't train {name}, which uses "
                f"{', '.join(unknown)}; leave it out, or use another network"
            )
        self.device, self.dtype, self._image = device, dtype, layers.image
        constants = {
            k: torch.tensor(np.array(v), device=device) for k, v in layers.constants.items()
        }
        self.weights: Weights = {}
        self.factors: dict[str, Tensor] = {}
        self._steps: list[tuple[Step, str]] = []
        n_readers = Counter([*layers.outputs, *(n for step in layers.steps for n in step.inputs)])
        norms = {s.inputs[0]: s for s in layers.steps if s.operator == "BatchNormalization"}
        folded = []
        for step in layers.steps:
            if step.operator == "Conv":
                name = step.outputs[0]
                norm = norms.get(name) if n_readers[name] == 1 else None
                self._fold(step, norm, constants)
                folded.append(norm)
                outputs = (norm or step).outputs
                self._steps.append((replace(step, inputs=step.inputs[:1], outputs=outputs), name))
            elif step not in folded:
                self._steps.append((step, ""))
        read = {name for step, _ in self._steps for name in step.inputs}
        self._constants = {
            name: value.to(dtype) if value.is_floating_point() else value
            for name, value in constants.items()
            if name in read
        }

    def _fold(self, conv: Step, norm: Step | None, constants: dict[str, Tensor]) -> None:
        kernel, *biases = (constants[name].float() for name in conv.inputs[1:] if name)
        factors = kernel.new_ones(len(kernel))
        bias = biases[0] if biases else 0 * factors
        if norm:
            scale, shift, mean, variance = (constants[name].float() for name in norm.inputs[1:])
            factors = scale * (variance + norm.attributes.get("epsilon", 1e-5)).rsqrt()
            bias = (bias - mean) * factors + shift
        self.factors[conv.outputs[0]] = factors
        self.weights[conv.outputs[0]] = kernel * factors[:, None, None, None], bias

    def cast(self, weights: Weights) -> Weights:
        """Weights in the type and memory layout that `run` takes."""
        return {
            name: (kernel.to(self.dtype, memory_format=torch.channels_last), bias.to(self.dtype))
            for name, (kernel, bias) in weights.items()
        }

    def run(
        self,
        blobs: Floats,
        weights: Weights,
        outputs: Sequence[str],
        watch: Callable[[str, Tensor, Tensor], None] | None = None,
    ) -> list[Tensor]:
        """Some of the graph's values. `watch` sees each convolution's input and output."""
        image = torch.from_numpy(blobs).to(
            self.device, self.dtype, memory_format=torch.channels_last
        )
        values = {**self._constants, self._image: image}
        for step, conv in self._steps:
            inputs = [*(values.get(name) for name in step.inputs), *weights.get(conv, ())]
            made = OPERATORS[step.operator](*inputs, **step.attributes)
            values.update(
                zip(step.outputs, [made] if torch.is_tensor(made) else made, strict=False)
            )
            if watch and conv:
                watch(conv, values[step.inputs[0]], made)
        return [values[name].float() for name in outputs]
