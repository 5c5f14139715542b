"""A face network: aligned crops to its output and to its inner layers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError
from crossface.features.presets import PRESETS, Preset
from crossface.runtime.sessions import open_session
from crossface.runtime.weights import WEIGHTS
from crossface.vision.alignment import MEAN_FACE, Crop, move_points, scaling

# `onnx` is any other file: ArcFace's conventions, at the file's own input size.
NETWORKS = (*PRESETS, "onnx")
DEPTHS = (70, 85, 100)
_CROPS_AT_ONCE = 2


class Network:
    """A network file with the preset that says what it is fed."""

    def __init__(self, name: str, path: Path, digest: str, inner: bool) -> None:
        self._path = path
        is_sface = self._batched = digest == WEIGHTS["sface"].sha256
        depths = DEPTHS if inner else ()
        self._session = open_session(path, digest, (0,) if is_sface else (), depths, is_sface)
        self._input = self._session.get_inputs()[0]
        self.preset = _preset_for(name, self._session)
        fed = (1 if self.preset.channels == "gray" else 3, *self.preset.crop.size[::-1])
        if any(
            isinstance(n, int) and n != m for n, m in zip(self._input.shape[1:], fed, strict=True)
        ):
            raise InputError(
                f"{path} takes images of shape {tuple(self._input.shape[1:])}, and {name} gives "
                f"{fed}; name the network's own preset, or use onnx:{path} (channels come first)"
            )
        # Exports that keep their classifier put its scores before the embedding.
        outputs = [output.name for output in self._session.get_outputs()]
        added: dict[int | str, str] = {depth: f"inner{depth}" for depth in depths}
        added |= {name: name for name in ["moments"] * inner + ["drifts"] * is_sface}
        self._outputs = {0: outputs[-1 - len(added)], **added}

    def run(self, crops: Sequence[Pixels]) -> dict[int | str, Floats]:
        """One row a crop for each output: 0 is its own, and `graphs.rewrite` names the others."""
        blobs = np.concatenate([self.preset.blob(crop) for crop in crops])
        step = _CROPS_AT_ONCE if self._batched else 1
        try:
            batches = [
                self._session.run(
                    [*self._outputs.values()], {self._input.name: blobs[i : i + step]}
                )
                for i in range(0, len(blobs), step)
            ]
        except Exception as error:  # The runtime's errors share no base class.
            raise InputError(f"{self._path} fails on a face crop: {error}") from error
        layers = (
            np.concatenate(each).reshape(len(crops), -1) for each in zip(*batches, strict=True)
        )
        return dict(zip(self._outputs, layers, strict=True))


def _preset_for(name: str, session: Any) -> Preset:
    """The named preset, fitted to what the file says of its own input."""
    preset = PRESETS.get(name, PRESETS["arcface"])
    channels, height, width = session.get_inputs()[0].shape[1:]
    if name == "onnx" and isinstance(height, int) and isinstance(width, int):
        zoom = height / 112
        points = move_points(MEAN_FACE, scaling(zoom, zoom))
        points[:, 0] += (width - height) / 2
        preset = replace(preset, crop=Crop((width, height), points))
        if channels == 1:
            preset = replace(preset, channels="gray")
    scales_input = session.get_modelmeta().custom_metadata_map.get("scales_input")
    if name in ("arcface", "onnx") and scales_input:
        preset = replace(preset, mean=(0.0,), divisor=1.0)
    return preset


@cache
def load_network(preset: str, path: Path, digest: str, inner: bool) -> Network:
    """The network in a file with this digest, opened once. `inner` adds its inner layers."""
    return Network(preset, path, digest, inner)
