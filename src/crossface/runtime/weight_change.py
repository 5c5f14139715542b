"""What adaptation adds to a network's convolutions, in eight bits a weight."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from crossface.arrays import Floats, Labels


@dataclass(frozen=True)
class WeightChange:
    """A change in a network's weights. Two changes are equal if their digests are.

    Attributes:
        network: The digest of the network that it changes.
        layers: By the name of each convolution's output: the kernel's change as int8, and a
            (2, channels) array of each channel's scale for it and the change in its bias.
        is_saved: Whether it came from a model file. Only then is its graph worth keeping on disk.
    """

    network: str
    layers: Mapping[str, tuple[Labels, Floats]] = field(compare=False, repr=False)
    is_saved: bool = field(default=False, compare=False, repr=False)
    digest: str = field(default="", init=False)

    def __post_init__(self) -> None:
        digest = hashlib.sha256()
        for name, (codes, channels) in self.layers.items():
            kinds: Any = codes.dtype, codes.ndim, channels.dtype, channels.shape
            if kinds != (np.int8, 4, np.float32, (2, len(codes))):
                raise ValueError("a change in weights is damaged")
            for part in (np.frombuffer(name.encode(), np.uint8), codes, channels):
                digest.update(np.ascontiguousarray(part).data)
        object.__setattr__(self, "digest", digest.hexdigest())

    @classmethod
    def of(cls, network: str, changes: Mapping[str, tuple[Floats, Floats]]) -> Self:
        """From the change in each convolution's kernel and bias."""
        layers = {}
        for name, (kernel, bias) in changes.items():
            scales = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)) / 127, 1e-30)
            codes = np.round(kernel / scales[:, None, None, None]).astype(np.int8, order="C")
            layers[name] = codes, np.array([scales, bias], np.float32)
        return cls(network, layers)

    def floats(self) -> dict[str, tuple[Floats, Floats]]:
        """The inverse of `of`."""
        return {
            name: (codes * scales[:, None, None, None], bias)
            for name, (codes, (scales, bias)) in self.layers.items()
        }
