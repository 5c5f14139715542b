"""A trainable copy of a face network, whose targets are the frozen network's activations."""

from collections.abc import Sequence
from math import ceil, floor
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossface.arrays import Pixels
from crossface.errors import InputError
from crossface.features.network_file import NetworkFile
from crossface.features.networks import trial_faces
from crossface.runtime.layers import INNER_SIDE, at_depth
from crossface.runtime.sessions import chosen_device
from crossface.runtime.weight_change import WeightChange
from crossface.training.adaptation.torch_network import TorchNetwork, Watch, Weights
from crossface.vision.enhancement import clean

Taps: TypeAlias = list[Tensor]
"""A network's output and its last activations, one row an image."""

# The depths of the inner layers that matching uses, and their weights in the loss.
_INNER = {100: 1.0, 85: 0.5}
_LEAST_AGREEMENT = 0.98
_CROPS_AT_ONCE = 8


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
