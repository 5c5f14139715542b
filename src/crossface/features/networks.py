"""A face network, as an ONNX file or a Python function: the crop that it takes, and its outputs."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError
from crossface.learners.projection import compress, unit_rows
from crossface.runtime.sessions import is_quicker_in_eight_bits, open_session
from crossface.runtime.weight_change import WeightChange
from crossface.runtime.weights import WEIGHTS
from crossface.vision import alignment
from crossface.vision.alignment import MEAN_FACE, SQUARE_CROP, Crop
from crossface.vision.descriptors.intensity import five_point_crop, to_gray
from crossface.vision.images import read_image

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
# Unit-length rows that are closer than this differ by rounding alone.
_LEAST_DISTANCE = 1e-4
Function: TypeAlias = Callable[[Pixels], ArrayLike]
"""From aligned RGB crops, uint8 of shape (n, 112, 112, 3), to vectors of shape (n, d)."""

_DIGEST_WIDTH = 32
# Room for half precision, or for a GPU in place of a CPU.
_TOLERANCE = 0.05

# A user's function needn't be safe for threads.
_calling = threading.RLock()
_offered: ContextVar[Sequence["NetworkFunction"]] = ContextVar("offered_functions", default=())


@dataclass(frozen=True)
class Preset:
    """A network's input: `(pixels − mean) / divisor`, with both in the order of `channels`."""

    crop: Crop
    channels: Literal["rgb", "bgr", "gray"]
    mean: tuple[float, ...] = (0.0,)
    divisor: tuple[float, ...] = (1.0,)

    @property
    def shape(self) -> tuple[int, ...]:
        """The channels, height and width of one input."""
        return 1 if self.channels == "gray" else 3, *self.crop.size[::-1]

    def blob(self, pixels: Pixels) -> Floats:
        """The crop's RGB pixels as float32 of shape (1, channels, height, width)."""
        planes = to_gray(pixels)[None] if self.channels == "gray" else pixels.transpose(2, 0, 1)
        blob = np.array(planes[::-1] if self.channels == "bgr" else planes, np.float32, order="C")
        blob -= np.array(self.mean, np.float32)[:, None, None]
        blob /= np.array(self.divisor, np.float32)[:, None, None]
        return blob[None]


class _LevelEyesCrop(Crop):
    """The eyes are level, their midpoint on the first point, and the mouth on the second's row."""

    def transform(self, landmarks: Floats) -> Floats:
        eyes, mouth = landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0)
        across = landmarks[1] - landmarks[0]
        down = np.array([-across[1], across[0]]) / np.hypot(*across)
        return alignment.fit_similarity(
            np.array([eyes, eyes + (mouth - eyes) @ down * down]), self.points
        )


def _face_crop(width: int, height: int) -> Crop:
    """The usual 112 px framing, scaled to this height and centred in this width."""
    points = alignment.move_points(MEAN_FACE, alignment.scaling(height / 112, height / 112))
    points[:, 0] += (width - height) / 2
    return Crop((width, height), points)


_LIGHTCNN_CROP = _LevelEyesCrop((128, 128), np.array([(64.0, 40.0), (64.0, 88.0)]))

ARCFACE = Preset(SQUARE_CROP, "rgb", (127.5,), (127.5,))
# They follow the inference code of deepinsight/insightface, mk-minchul/AdaFace and CVLface, and
# AlfredXiangWu/LightCNN; and third parties' copies of the demos of VGG-Face and center loss.
PRESETS = {
    "sface": Preset(SQUARE_CROP, "rgb"),
    "auraface": ARCFACE,
    "buffalo_l": ARCFACE,
    "arcface": ARCFACE,
    "adaface": Preset(SQUARE_CROP, "bgr", (127.5,), (127.5,)),
    "cvlface": ARCFACE,
    "lightcnn": Preset(_LIGHTCNN_CROP, "gray", divisor=(255,)),
    # Its publisher crops a detector's box and gives no template; this one frames a face alike.
    "vggface": Preset(five_point_crop(224, 72, 88), "bgr", (93.5940, 104.7624, 129.1863)),
    "centerloss": Preset(Crop((96, 112), MEAN_FACE - (8, 0)), "bgr", (127.5,), (128,)),
    "imagenet": Preset(
        _face_crop(224, 224), "rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    ),
    "onnx": ARCFACE,
}
# These take the size that the file states.
_ANY_SIZE = ("imagenet", "onnx")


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
            fed=PRESETS[name].shape,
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
        most = _CROPS_AT_ONCE_ON_GPU if self._session.get_providers()[1:] else _CROPS_AT_ONCE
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
        """Refuse an output that isn't an embedding. Use batches only if they give the same rows."""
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
        if name in _ANY_SIZE and isinstance(height, int) and isinstance(width, int):
            preset = replace(preset, crop=_face_crop(width, height))
        if name == "onnx" and channels == 1:
            preset = replace(preset, channels="gray")
        if any(isinstance(n, int) and n != m for n, m in zip(stated, preset.shape, strict=True)):
            raise InputError(
                f"{self._path} takes images of shape {tuple(stated)}, and {name} gives "
                f"{preset.shape}; name the network's own preset, or use onnx:{self._path}"
            )
        return preset


def _likeness_to_embedding(shape: tuple[int, ...]) -> tuple[bool, ...]:
    """A sort key. Vectors rank first, and above all those whose width is a multiple of 32.

    The other outputs are norms, maps, tokens, and a classifier's scores, which have any width.
    """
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


@cache
def trial_faces(size: tuple[int, int] = (112, 112)) -> list[Pixels]:
    """Aligned crops. Never change them: saved models hold functions' vectors for them."""
    faces = np.hsplit(read_image(Path(__file__).with_name("trial_faces.png")), 2)
    return [np.asarray(cv2.resize(face, size), np.uint8) for face in faces]


def check_tells_apart(rows: Floats, name: str, cure: str) -> None:
    """Refuse a network whose rows for the two faces point the same way."""
    if not np.isfinite(rows).all():
        raise InputError(f"{name} gives NaN or infinity for a face; {cure}")
    if rows.shape[1] < 2 or not _distance(rows) > _LEAST_DISTANCE:
        gives = "one number a face" if rows.shape[1] == 1 else "the same vector for two people"
        raise InputError(f"{name} doesn't tell faces apart: it gives {gives}; {cure}")


def agree(rows: Floats, others: Floats, tolerance: float) -> bool:
    """Whether two runs on the faces differ by under `tolerance` times the faces' own distance."""
    if rows.shape != others.shape:
        return False
    errors = np.linalg.norm(unit_rows(rows) - unit_rows(others), axis=1)
    return bool(errors.max() <= tolerance * _distance(rows))


def _distance(rows: Floats) -> float:
    first, second = unit_rows(rows)
    return float(np.linalg.norm(first - second))


@dataclass(frozen=True)
class NetworkFunction:
    """A function, with the members of a `NetworkFile`.

    Attributes:
        digest: Its vectors' width, and its compressed vectors for the trial faces in hexadecimal.
        function: None in a model that was loaded without it.
    """

    preset: ClassVar = "function"
    hint: ClassVar = None
    output: ClassVar = 0
    has_inner_layers: ClassVar = False
    crop: ClassVar = ARCFACE.crop

    label: str = field(compare=False)
    digest: str
    function: Function | None = field(default=None, compare=False)

    @classmethod
    def of(cls, function: Function) -> Self:
        """Wrap a user's function, after checking it on the trial faces."""
        name = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))
        unchecked = cls(name, "", function)
        rows = unchecked.run(trial_faces())[0]
        check_tells_apart(rows, f"the function {name}", "return the network's embedding")
        alone = [unchecked.run([face])[0][0] for face in trial_faces()]
        if len(alone[0]) != len(alone[1]) or not agree(rows, np.array(alone), _TOLERANCE):
            raise InputError(
                f"the function {name} gives a face another vector when it is called again, or "
                "with other faces; put its network in evaluation mode, as with model.eval()"
            )
        summary = compress(unit_rows(rows), _DIGEST_WIDTH).astype("<f4")
        digest = f"{rows.shape[1]}:{summary.tobytes().hex()}"
        # Lambdas share a name, and so do the functions that one factory makes.
        return cls(f"{name}-{hashlib.sha256(digest.encode()).hexdigest()[:6]}", digest, function)

    @classmethod
    def stored(cls, label: str, digest: str) -> Self:
        """The function that a model file names, bound to an `offered` one with matching vectors."""
        wanted = cls(label, digest)
        width, summary = wanted._summary()
        for each in _offered.get():
            own_width, own = each._summary()
            if own_width == width and agree(summary, own, _TOLERANCE):
                return replace(wanted, function=each.function)
        return wanted

    @property
    def name(self) -> str:
        return self.label.partition("-")[0]

    def load(self, inner: bool, change: object = None) -> Self:
        return self

    def run(self, crops: Sequence[Pixels]) -> dict[int | str, Floats]:
        """One row a crop, as output 0."""
        name = self.name
        if self.function is None:
            raise InputError(
                f"this model was trained with the Python function {name!a}, which no file can "
                "hold; give it again, with Matcher.load(path, features=function)"
            )
        with _calling:
            output = self.function(np.array(crops))
            try:
                # A copy, since the function may use its array again.
                rows = np.asarray(output, np.float32).copy()
            except (TypeError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"the function {name} must return an array of numbers ({error})"
                ) from error
        if rows.ndim < 2 or len(rows) != len(crops):
            raise InputError(
                f"the function {name} gave shape {rows.shape} for {len(crops)} crops; "
                f"return one vector a crop, with shape ({len(crops)}, d)"
            )
        return {0: rows.reshape(len(crops), -1)}

    def _summary(self) -> tuple[int, Floats]:
        width, _, values = self.digest.partition(":")
        return int(width), np.frombuffer(bytes.fromhex(values), "<f4").reshape(2, -1)


@contextmanager
def offered(functions: Sequence[NetworkFunction]) -> Iterator[None]:
    """Let the models that are read inside this block use these functions."""
    token = _offered.set(functions)
    try:
        yield
    finally:
        _offered.reset(token)
