"""The kinds of feature, and their names. Each is a value, so equal features share their vectors."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np

from crossface.arrays import Floats, Labels, Pixels
from crossface.errors import CrossfaceError, InputError, unknown
from crossface.features.network_file import NetworkFile, split_output
from crossface.features.networks import DEPTHS, PRESETS, Function, NetworkFunction
from crossface.features.preparations import PLAIN, PREPARATIONS, RESTORE, Preparation, Restorer
from crossface.learners.projection import LowRank, Projection, compress, squared_lengths, unit_rows
from crossface.runtime.weight_change import WeightChange
from crossface.runtime.weights import PREFIX
from crossface.vision.descriptors import CROPS, DESCRIPTORS, N_PATCHES
from crossface.vision.enhancement import clean
from crossface.vision.faces import Face

Vectors: TypeAlias = Callable[["Feature"], Floats]
"""Gives any feature's rows, for one set of images."""

AnyNetwork: TypeAlias = NetworkFile | NetworkFunction

_Pass: TypeAlias = tuple[list[Pixels], dict[int | str, Floats]]
_NAMES = (*PRESETS, *DESCRIPTORS, "lcsse")
_SYNTAX = re.compile(
    r"(?P<name>[\w-]+)(\.(?P<depth>\d+))?(/(?P<width>\d+))?(~(?P<preparation>\w+))?"
    r"(:(?P<weights>.+?))?(@(?P<crop>\w+))?"
)
_DEFAULT_FEATURES = ("sface", "gabor/2048")
# The inner layers that join a network's output, as (depth, width).
_INNER_LAYERS = ((100, 3840), (85, 2048))


class FaceBatch:
    """Faces that are described together. Features of one network share its pass over them.

    Args:
        mirror: Whether a face's mirror image is described too. A clear probe's never is.
    """

    def __init__(self, faces: Sequence[Face], wanted: Sequence["Extractor"], mirror: bool) -> None:
        self.faces = faces
        self._mirror = mirror
        self._inner = {each.reads_inner_layers for each in wanted}
        self._passes: dict[tuple[AnyNetwork, Preparation], _Pass] = {}

    def run(self, file: AnyNetwork, preparation: Preparation) -> _Pass:
        """Each face's first crop, and each output as (faces, crops of each face, values)."""
        if (file, preparation) not in self._passes:
            network = file.load(file in self._inner, preparation.change)
            crops = [clean(preparation.crop(face, network.crop)) for face in self.faces]
            first = network.run(crops)
            outputs = {
                name: rows[:, None].repeat(1 + self._mirror, 1) for name, rows in first.items()
            }
            again = [i for i, face in enumerate(self.faces) if self._mirror and not face.is_clear]
            mirrored = [clean(preparation.crop(self.faces[i], network.crop, True)) for i in again]
            if mirrored:
                for name, rows in network.run(mirrored).items():
                    outputs[name][again, 1] = rows
            self._passes[file, preparation] = crops, outputs
        return self._passes[file, preparation]


class Feature(ABC):
    """A way to turn a face into a vector. `str` gives its name, as a user would type it."""

    @abstractmethod
    def __str__(self) -> str: ...

    @property
    def parts(self) -> tuple["Feature", ...]:
        """The features that this one is computed from; none if it comes straight from faces."""
        return ()

    def walk(self) -> Iterator["Feature"]:
        """This feature and all that it is computed from."""
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def networks(self) -> dict[str, AnyNetwork]:
        """The network behind each layer that it reads, by the layer's name."""
        return {str(each): each.network for each in self.walk() if isinstance(each, Layer)}

    @property
    def functions(self) -> list[NetworkFunction]:
        """Those of its networks that are Python functions."""
        return [each for each in self.networks.values() if isinstance(each, NetworkFunction)]

    @property
    def is_trainable(self) -> bool:
        return any(isinstance(each, Lcsse) for each in self.walk())

    def combine(self, vectors: Vectors) -> Floats:
        """Its rows, from those of its parts."""
        raise NotImplementedError

    def fit(self, vectors: Vectors, subjects: Labels) -> "Feature":
        """The feature, fitted on some images if it is trainable."""
        return self

    def prepared(self, preparation: Preparation) -> "Feature":
        """The feature on prepared images. A preparation that the user named stands."""
        return self._changed(
            Extractor, lambda f: f.preparation == PLAIN and {"preparation": preparation}
        )

    def unprepared(self) -> "Feature":
        """The feature on images as they are."""
        return self._changed(Extractor, lambda _: {"preparation": PLAIN})

    def adapted(self, change: WeightChange | None) -> "Feature":
        """The feature with a change in its network's weights."""
        return self._changed(
            Layer, lambda f: {"preparation": replace(f.preparation, change=change)}
        )

    def on_crop(self, crop: str) -> "Feature":
        """The feature with its descriptors on one of `CROPS`, unless they name their own."""
        return self._changed(Descriptor, lambda f: {"crop": f.crop or crop})

    def _changed(self, kind: Any, changes: Callable[[Any], Any]) -> "Feature":
        """The feature with new fields for each of its extractors of one kind."""
        parts = [each._changed(kind, changes) for each in self.parts]
        if isinstance(self, Lcsse):
            return replace(self, patches=cast(Descriptor, parts[0]))
        if parts:
            return join(parts)
        own: Any = self
        changed: Feature = replace(own, **changes(own) or {}) if isinstance(self, kind) else self
        return changed


@dataclass(frozen=True, kw_only=True)
class Extractor(Feature):
    """A feature that comes straight from faces.

    Attributes:
        width: Compress to this many values by a fixed random projection. 0 keeps them all.
    """

    width: int = 0
    preparation: Preparation = PLAIN

    @property
    def reads_inner_layers(self) -> AnyNetwork | None:
        """The network that must show its inner layers for this feature, if any."""
        return None

    @abstractmethod
    def describe(self, batch: FaceBatch) -> Floats:
        """One row a face, uncompressed and of any length."""

    def transform(self, batch: FaceBatch) -> Floats:
        """One unit-length row a face. A blank face gives zeros."""
        return unit_rows(compress(self.describe(batch), self.width)).astype(np.float32, copy=False)

    def _spell(self, name: str, depth: int = 0, weights: str = "", crop: str = "") -> str:
        preparation = "" if self.preparation.name == PLAIN.name else self.preparation.name
        parts = zip("./~:@", (depth, self.width, preparation, weights, crop), strict=True)
        return name + "".join(f"{mark}{value}" for mark, value in parts if value)


@dataclass(frozen=True)
class Measurement(Extractor):
    """Numbers that describe the image and not its subject. They keep their own scale."""

    def transform(self, batch: FaceBatch) -> Floats:
        return self.describe(batch).astype(np.float32)


@dataclass(frozen=True)
class Descriptor(Extractor):
    """One of `DESCRIPTORS`, on its own crop or on one of `CROPS`."""

    name: str
    crop: str = ""

    def __str__(self) -> str:
        return self._spell(self.name, crop=self.crop)

    def describe(self, batch: FaceBatch) -> Floats:
        descriptor = DESCRIPTORS[self.name]
        descriptor = descriptor.on(CROPS[self.crop]) if self.crop else descriptor
        crops = ((self.preparation.crop(f, descriptor.crop), f.landmarks) for f in batch.faces)
        return np.array([descriptor.describe_face(*each) for each in crops])


@dataclass(frozen=True)
class Layer(Extractor):
    """A network's output, or its activations `depth` percent of the way through it."""

    network: AnyNetwork
    depth: int = 0

    def __str__(self) -> str:
        return self._spell(self.network.preset, self.depth, self.network.label)

    @property
    def reads_inner_layers(self) -> AnyNetwork | None:
        return self.network if self.depth else None

    def describe(self, batch: FaceBatch) -> Floats:
        values = batch.run(self.network, self.preparation)[1].get(self.depth)
        if values is None:
            raise InputError(f"{self}: the network has no inner layers; leave out .{self.depth}")
        summed: Floats = np.sum([unit_rows(crop) for crop in values.swapaxes(0, 1)], axis=0)
        return summed


@dataclass(frozen=True)
class Stored(Feature):
    """Vectors that were made elsewhere, under their name in a feature file."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Lcsse(Feature):
    """The `patches` descriptor, through an encoder that is fitted on the training subjects."""

    patches: Descriptor
    encoder: Projection | None = None

    def __str__(self) -> str:
        return "lcsse" + str(self.patches).removeprefix("patches")

    @property
    def parts(self) -> tuple[Feature, ...]:
        return (self.patches,)

    def combine(self, vectors: Vectors) -> Floats:
        if self.encoder is None:
            raise InputError(
                f"{self} is trained on subjects; train it, or use patches in its place"
            )
        return self.encoder.transform(vectors(self.patches))

    def fit(self, vectors: Vectors, subjects: Labels) -> Feature:
        from crossface.learners.lcsse import fit_encoder

        patches = vectors(self.patches)
        encoder = fit_encoder(patches.reshape(len(patches), N_PATCHES, -1), subjects)
        # Codes get about unit length, so that they weigh as other features do when joined.
        codes = encoder.transform(patches)
        no_axes = np.zeros((codes.shape[1], 0), codes.dtype)
        scale = LowRank(no_axes, no_axes[0], float(squared_lengths(codes).mean()) ** -0.5)
        return replace(self, encoder=Projection((*encoder.stages, scale)))


@dataclass(frozen=True)
class Concatenation(Feature):
    """Features side by side."""

    joined: tuple[Feature, ...]

    def __str__(self) -> str:
        return "+".join(map(str, self.joined))

    @property
    def parts(self) -> tuple[Feature, ...]:
        return self.joined

    def combine(self, vectors: Vectors) -> Floats:
        return np.hstack([vectors(part) for part in self.joined])

    def fit(self, vectors: Vectors, subjects: Labels) -> Feature:
        return join([part.fit(vectors, subjects) for part in self.joined])


def join(features: Sequence[Feature]) -> Feature:
    """The concatenation of some features, or the only one."""
    parts = [p for f in features for p in (f.joined if isinstance(f, Concatenation) else [f])]
    layers = {each for part in parts for each in part.walk() if isinstance(each, Layer)}
    if len(set(map(str, layers))) < len(layers):
        raise InputError("two different networks' files have the same name; rename one")
    return Concatenation(tuple(parts)) if len(parts) > 1 else parts[0]


def extractors_of(features: Sequence[Feature]) -> list[Extractor]:
    """All that must be extracted from faces for these features, each once."""
    found = (each for feature in features for each in feature.walk())
    return list(dict.fromkeys(each for each in found if isinstance(each, Extractor)))


def parse_feature(text: str | Function) -> Feature:
    """The feature that a user names. `a+b` joins two, and `net.onnx` is `onnx:net.onnx`."""
    if callable(text):
        return Layer(NetworkFunction.of(text))
    if not isinstance(text, str):
        raise InputError(f"a feature is a name or a function, and not {type(text).__name__}")
    return join([_parse(part, {}, None) for part in _split(text)])


def read_feature(
    text: str,
    digests: Mapping[str, str],
    restorer: Restorer | None = None,
    encoders: Iterable[Projection] = (),
    folder: Path = Path(),
) -> Feature:
    """The feature that a model or a feature file names. No network's file is opened.

    Args:
        digests: The digest of each network, by the name of the layer that reads it.
        restorer: What `restore` uses.
        encoders: The encoder of each `lcsse`, in order.
        folder: Where to look first for a network that is named without its path.
    """
    remaining = iter(encoders)

    def read(part: str) -> Feature:
        if part in digests or not (":" in part or part.endswith(".onnx")):
            with suppress(CrossfaceError, StopIteration):
                feature = _parse(part, digests, restorer, folder)
                if isinstance(feature, Lcsse):
                    return replace(feature, encoder=next(remaining))
                return feature
        return Stored(part)

    return join(list(map(read, _split(text))))


def default_channels(features: Sequence[Feature] = ()) -> list[Feature]:
    """The features that `auto` tries. A network's output brings its inner layers with it."""
    channels = []
    for feature in features or map(parse_feature, _DEFAULT_FEATURES):
        channels.append(feature)
        if isinstance(feature, Layer) and not feature.depth and feature.network.has_inner_layers:
            channels += [replace(feature, depth=d, width=w) for d, w in _INNER_LAYERS]
    return list(dict.fromkeys(channels))


def first_feature(saved: Mapping[str, Feature]) -> Feature:
    """The feature to use when none is named: a feature file's first, else SFace."""
    return next(iter(saved.values()), None) or parse_feature(_DEFAULT_FEATURES[0])


def _split(text: str) -> list[str]:
    """The parts of `a+b`. A plus sign inside a file's name is left alone."""
    return re.findall(r"(?:[^+:]+:.*?\.onnx[^+]*|[^+]+)", text.strip()) or [text]


def _parse(
    text: str, digests: Mapping[str, str], restorer: Restorer | None, folder: Path = Path()
) -> Feature:
    is_bare_file = split_output(text)[0].endswith(".onnx") and not re.match(r"[\w./~-]{2,}:", text)
    match = _SYNTAX.fullmatch(f"onnx:{text}" if is_bare_file or text.startswith(PREFIX) else text)
    name = match["name"].lower() if match else ""
    is_function = name == NetworkFunction.preset and text in digests
    if not match or not (name in _NAMES or is_function):
        raise unknown("feature", text, _NAMES)
    depth, width = int(match["depth"] or 0), int(match["width"] or 0)
    weights, crop = match["weights"] or "", match["crop"] or ""
    if (how := match["preparation"] or "plain") not in (*PREPARATIONS, RESTORE):
        raise unknown("preparation", how, PREPARATIONS)
    if how == RESTORE and restorer is None:
        raise InputError(f"{text} is learnt by --method auto, and can't be asked for by name")
    preparation = Preparation(how, restorer if how == RESTORE else None)
    if is_function:
        function = NetworkFunction.stored(weights, digests[text])
        return Layer(function, width=width, preparation=preparation)
    if name in PRESETS:
        if crop:
            raise InputError(f"{text}: a network has its own crop; leave out @{crop}")
        if depth not in (0, *DEPTHS):
            raise unknown("depth", depth, DEPTHS)
        if weights and text in digests:
            network = NetworkFile.stored(name, weights, digests[text], folder)
        else:
            network = NetworkFile.named(name, weights)
        return Layer(network, depth, width=width, preparation=preparation)
    if depth or weights:
        raise InputError(f"{text}: {name} isn't a network; write just {name}")
    if crop and crop not in CROPS:
        raise unknown("crop", crop, CROPS)
    if name != "lcsse":
        return Descriptor(name, crop, width=width, preparation=preparation)
    if width:
        raise InputError(f"{text}: lcsse can't be compressed; leave out /{width}")
    return Lcsse(Descriptor("patches", crop, preparation=preparation))
