"""A face network: aligned crops to its output and to its inner layers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError, MissingDependencyError
from crossface.files.folders import models_folder
from crossface.runtime.sessions import open_session
from crossface.runtime.weights import WEIGHTS, file_digest
from crossface.vision.alignment import MEAN_FACE, Crop, move_points, scaling
from crossface.vision.presets import PRESETS, Preset

# `onnx` is any other file: ArcFace's conventions, at the file's own input size.
NETWORKS = (*PRESETS, "onnx")
DEPTHS = (70, 85, 100)


class Network:
    """A network file with the preset that says what it is fed."""

    def __init__(self, name: str, path: Path, digest: str, inner: bool) -> None:
        self._path = path
        self._batched = digest == WEIGHTS["sface"].sha256
        depths = DEPTHS if inner else ()
        self._session = open_session(path, digest, (0,) if self._batched else (), depths)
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
        self._embedding = outputs[-1 - len(depths)]

    def run(self, crops: Sequence[Pixels], depths: Sequence[int]) -> list[Floats]:
        """For each depth, one row a crop. Depth 0 is the output, and the rest are in `DEPTHS`."""
        names = [f"inner{depth}" if depth else self._embedding for depth in depths]
        blobs = [self.preset.blob(crop) for crop in crops]
        try:
            batches = [
                self._session.run(names, {self._input.name: blob})
                for blob in ([np.concatenate(blobs)] if self._batched else blobs)
            ]
        except Exception as error:  # The runtime's errors share no base class.
            raise InputError(f"{self._path} fails on a face crop: {error}") from error
        return [
            np.concatenate(layer).reshape(len(crops), -1) for layer in zip(*batches, strict=True)
        ]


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


def load_network(name: str, weights: str, inner: bool) -> Network:
    """The network of a preset, from the file `weights` or, with "", from its publisher."""
    return _load_network(name, *find_weights(name, weights), inner)


_load_network = cache(Network)


def find_weights(name: str, weights: str) -> tuple[Path, str]:
    """A network's file and its SHA-256. A file that has moved is looked for among the models."""
    if not weights:
        if name not in WEIGHTS:
            raise InputError(f"{name} needs your own copy of its weights: {name}:weights.onnx")
        return _fetch(name, models_folder()), WEIGHTS[name].sha256
    for path in Path(weights), models_folder() / Path(weights).name:
        if path.is_file():
            status = path.stat()
            return path, _digest(path, (status.st_mtime_ns, status.st_size))
    raise MissingDependencyError(
        f"there is no network at {weights}; put it there or in {models_folder()}"
    )


@cache
def _fetch(name: str, folder: Path) -> Path:
    return WEIGHTS[name].fetch()


@lru_cache(16)
def _digest(path: Path, version: tuple[int, int]) -> str:
    return file_digest(path)
