"""A face network: aligned crops to its output and to its inner layers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError
from crossface.features.presets import ANY_SIZE, ARCFACE, PRESETS, Preset, face_crop
from crossface.features.trial_faces import agree, check_tells_apart, trial_faces
from crossface.runtime.sessions import is_quicker_in_eight_bits, open_session, uses_gpu
from crossface.runtime.weight_change import WeightChange
from crossface.runtime.weights import WEIGHTS

DEPTHS = (70, 85, 100)

# On a CPU, the activations of more crops than this fall out of the cache.
_CROPS_AT_ONCE = 2
_CROPS_AT_ONCE_ON_GPU = 64
_BATCH_TOLERANCE = 0.01
# VGG-Face's is the widest in use. A wider vector is a classifier's scores.
_EMBEDDING_WIDTHS = range(16, 4097)
_INPUT_TYPES = {
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


class Network:
    """A network file with the preset that says what it is fed.

    Args:
        inner: Whether to add its inner layers to its outputs.
        output: Which of its own outputs is the embedding, counted from 1. 0 is the last.
        change: What adaptation adds to its weights.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        digest: str,
        inner: bool,
        output: int,
        change: WeightChange | None = None,
    ) -> None:
        self._path = path
        is_sface = digest == WEIGHTS["sface"].sha256
        self._session = open_session(
            path,
            digest,
            free_axes=(0,) if is_sface else (),
            depths=DEPTHS if inner else (),
            drifts=is_sface,
            fed=_fed(PRESETS[name]),
            part="body" if is_sface else "whole",
            change=change,
            eight_bit=is_sface and is_quicker_in_eight_bits(),
        )
        # SFace's last product reads 25 MB of weights, so it is run once for all the crops.
        self._head = open_session(path, digest, part="head") if is_sface else None
        self._input = self._session.get_inputs()[0]
        self._channels_last = self._input.shape[3] in (1, 3)
        self.preset = self._fit_preset(name)
        self.crop = replace(self.preset.crop, black=True)

        names = [each.name for each in self._session.get_outputs()]
        self.has_inner_layers = inner and f"inner{DEPTHS[0]}" in names
        added: dict[int | str, str] = {"drifts": "drifts"} if is_sface else {}
        if self.has_inner_layers:
            added |= {depth: f"inner{depth}" for depth in DEPTHS} | {"moments": "moments"}
        self._own = names[: len(names) - len(added)]
        if output > len(self._own):
            raise InputError(f"{path} has no output #{output}; its last is #{len(self._own)}")
        self._outputs = {0: self._own[output - 1], **added}

        n_crops = self._input.shape[0]
        self._is_fixed = isinstance(n_crops, int) and n_crops > 0
        most = _CROPS_AT_ONCE_ON_GPU if uses_gpu(self._session) else _CROPS_AT_ONCE
        self.batch_size: int = n_crops if self._is_fixed else most

    def run(self, crops: Sequence[Pixels]) -> dict[int | str, Floats]:
        """One row a crop for each output: 0 is its own, and `graphs.rewrite` names the others."""
        rows = self._rows(crops, [*self._outputs.values()], self.batch_size)
        if self._head:
            (rows[0],) = self._head.run(None, {self._outputs[0]: rows[0]})
        return dict(zip(self._outputs, rows, strict=True))

    def embedding_output(self) -> int:
        """The number of the output that is shaped most like an embedding, or 0 for the last."""
        values = self._pass(trial_faces(self.crop.size)[:1], self._own)
        ranks = [_likeness_to_embedding(np.shape(each)) for each in values]
        best = max(range(len(ranks)), key=lambda index: (ranks[index], index))
        return (best + 1) % len(ranks)

    def try_out(self) -> None:
        """Refuse an output that is no embedding, and batch only if that changes nothing."""
        faces, output = trial_faces(self.crop.size), [self._outputs[0]]
        (alone,) = self._rows(faces, output, 1)
        check_tells_apart(alone, str(self._path), "export the network's embedding")
        if not self._is_fixed:
            # Some exports free the batch axis, and then reshape for one image or mix the images.
            step, self.batch_size = self.batch_size, 1
            with suppress(ValueError):
                if agree(alone, self._rows(faces, output, step)[0], _BATCH_TOLERANCE):
                    self.batch_size = step

    def blobs(self, crops: Sequence[Pixels]) -> Floats:
        """Some crops as the network's input."""
        blobs = np.concatenate([self.preset.blob(crop) for crop in crops])
        return blobs.transpose(0, 2, 3, 1) if self._channels_last else blobs

    def _rows(self, crops: Sequence[Pixels], outputs: list[str], step: int) -> list[Floats]:
        batches = []
        for batch in (crops[start : start + step] for start in range(0, len(crops), step)):
            n_fed = self.batch_size if self._is_fixed else len(batch)
            values = self._pass(batch, outputs)
            batches.append([np.reshape(each, (n_fed, -1))[: len(batch)] for each in values])
        return [np.concatenate(each, dtype=np.float32) for each in zip(*batches, strict=True)]

    def _pass(self, crops: Sequence[Pixels], outputs: list[str]) -> list[Any]:
        blobs = self.blobs(crops)
        if self._is_fixed and len(crops) < self.batch_size:
            blobs = np.resize(blobs, (self.batch_size, *blobs.shape[1:]))
        fed = np.ascontiguousarray(blobs, _INPUT_TYPES.get(self._input.type, np.float32))
        try:
            return list(self._session.run(outputs, {self._input.name: fed}))
        except Exception as error:  # The runtime's errors share no base class.
            raise InputError(f"{self._path} fails on a face crop: {error}") from error

    def _fit_preset(self, name: str) -> Preset:
        """The named preset, fitted to what the file says of its own input."""
        preset, shape = PRESETS[name], self._input.shape
        stated = [shape[axis] for axis in ((3, 1, 2) if self._channels_last else (1, 2, 3))]
        channels, height, width = stated
        scales_input = self._session.get_modelmeta().custom_metadata_map.get("scales_input")
        if (preset is ARCFACE and scales_input) or self._input.type == "tensor(uint8)":
            preset = replace(preset, mean=(0.0,), divisor=(1.0,))
        if name in ANY_SIZE and isinstance(height, int) and isinstance(width, int):
            preset = replace(preset, crop=face_crop(width, height))
        if name == "onnx" and channels == 1:
            preset = replace(preset, channels="gray")
        if any(isinstance(n, int) and n != m for n, m in zip(stated, _fed(preset), strict=True)):
            raise InputError(
                f"{self._path} takes images of shape {tuple(stated)}, and {name} gives "
                f"{_fed(preset)}; name the network's own preset, or use onnx:{self._path}"
            )
        return preset


def _fed(preset: Preset) -> tuple[int, ...]:
    return 1 if preset.channels == "gray" else 3, *preset.crop.size[::-1]


def _likeness_to_embedding(shape: tuple[int, ...]) -> tuple[bool, ...]:
    """It is a vector, and not a norm, a map or tokens. A classifier's width is seldom round."""
    axes = [n for n in shape[len(shape) > 1 :] if n > 1]
    is_vector = len(axes) == 1 and axes[0] in _EMBEDDING_WIDTHS
    return is_vector, is_vector and axes[0] % 32 == 0, bool(axes)


@lru_cache(24)
def load_network(
    preset: str, path: Path, digest: str, inner: bool, output: int, change: WeightChange | None
) -> Network:
    """The network in a file with this digest, opened once."""
    network = Network(preset, path, digest, inner, output, change)
    if digest != WEIGHTS["sface"].sha256:
        network.try_out()
    return network
