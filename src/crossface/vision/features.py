"""What a feature's name means, and the vectors that a face gives for a list of names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from crossface.arrays import Floats, Indices, Pixels
from crossface.errors import ImageError, InputError, unknown
from crossface.vision.alignment import Crop
from crossface.vision.cleaning import denoise, expose
from crossface.vision.descriptors import CROPS, DESCRIPTORS
from crossface.vision.faces import Face
from crossface.vision.networks import DEPTHS, NETWORKS, find_weights, load_network
from crossface.vision.preparations import PREPARATIONS
from crossface.vision.restoration import Restorer

# The one preparation that is learnt. It needs a `Restorer`.
RESTORE = "restore"
# The one feature that is learnt: `patches`, through an encoder that the matcher fits.
TRAINABLE = "lcsse"

_SYNTAX = re.compile(
    r"(?P<name>[\w-]+)(\.(?P<depth>\d+))?(/(?P<width>\d+))?(~(?P<preparation>\w+))?"
    r"(:(?P<weights>.+?))?(@(?P<crop>\w+))?"
)
# The mirror image is also framed a little wider: two unlike looks average out more noise.
_MIRROR_ZOOM = 0.94


@dataclass(frozen=True)
class Feature:
    """A parsed `name[.depth][/width][~preparation][:weights.onnx][@crop]`.

    Attributes:
        depth: A network's inner layer, as a percentage of the way through it. 0 is its output.
        width: Compress to this many values by a fixed random projection. 0 keeps them all.
    """

    name: str
    depth: int = 0
    width: int = 0
    preparation: str = "plain"
    weights: str = ""
    crop: str = ""
    restorer: Restorer | None = None

    @property
    def is_network(self) -> bool:
        return self.name in NETWORKS

    def __str__(self) -> str:
        preparation = "" if self.preparation == "plain" else self.preparation
        parts = zip(
            "./~:@", (self.depth, self.width, preparation, self.weights, self.crop), strict=True
        )
        return self.name + "".join(f"{mark}{value}" for mark, value in parts if value)

    def digest(self) -> str:
        """The SHA-256 of the network's file, which is fetched if need be; "" for a descriptor."""
        return find_weights(self.name, self.weights)[1] if self.is_network else ""

    def anchored(self) -> "Feature":
        """The same feature, with a path to its weights that works from any folder."""
        if not self.weights:
            return self
        return replace(self, weights=str(find_weights(self.name, self.weights)[0].resolve()))


def split_concatenation(text: str) -> list[str]:
    """The parts of `a+b`. A plus sign inside a file's name is left alone."""
    return re.findall(r"(?:[^+:]+:.*?\.onnx[^+]*|[^+]+)", text.strip()) or [text]


@cache
def parse_feature(text: str) -> Feature:
    """One feature from its name. A bare `weights.onnx` is short for `onnx:weights.onnx`."""
    if Path(text).suffix == ".onnx" and not re.match(r"[\w./~-]{2,}:", text):
        text = f"onnx:{text}"
    names = [*NETWORKS, *DESCRIPTORS]
    match = _SYNTAX.fullmatch(text)
    if not match or match["name"].lower() not in names:
        raise unknown("feature", text, [*names, TRAINABLE])
    feature = Feature(
        match["name"].lower(),
        int(match["depth"] or 0),
        int(match["width"] or 0),
        match["preparation"] or "plain",
        match["weights"] or "",
        match["crop"] or "",
    )
    if feature.preparation not in (*PREPARATIONS, RESTORE):
        raise unknown("preparation", feature.preparation, PREPARATIONS)
    if feature.is_network:
        if feature.crop:
            raise InputError(f"{text}: a network has its own crop; leave out @{feature.crop}")
        if feature.depth not in (0, *DEPTHS):
            raise unknown("depth", feature.depth, DEPTHS)
    elif feature.depth or feature.weights:
        raise InputError(f"{text}: {feature.name} isn't a network; write just {feature.name}")
    elif feature.crop and feature.crop not in CROPS:
        raise unknown("crop", feature.crop, CROPS)
    return feature


def parse_features(names: Iterable[str], restorer: Restorer | None = None) -> list[Feature]:
    """Each feature that the names need, concatenations' parts included, once."""
    parts = (part for name in names for part in split_concatenation(name))
    features = dict.fromkeys(map(parse_feature, parts))
    return [replace(f, restorer=restorer) if f.preparation == RESTORE else f for f in features]


def is_trainable(text: str) -> bool:
    """Whether a feature, or a part of a concatenation, has to be fitted on subjects."""
    return any(part.partition("@")[0].lower() == TRAINABLE for part in split_concatenation(text))


def fixed_part(text: str) -> str:
    """What is extracted from images: the feature, with `patches` for the trainable one."""
    if not is_trainable(text):
        return text
    parts = split_concatenation(text)
    return "+".join(f"patches{p[len(TRAINABLE) :]}" if is_trainable(p) else p for p in parts)


def full_name(text: str) -> str:
    """A feature's name with the whole path of its network, so that it works from any folder."""
    parts = split_concatenation(text)
    return "+".join(p if is_trainable(p) else str(parse_feature(p).anchored()) for p in parts)


def network_digests(names: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of the network behind each of these features that has one."""
    return {str(f): f.digest() for f in parse_features(names) if f.is_network}


def describe_all(
    face: Face, names: Sequence[str], mirror: bool, restorer: Restorer | None = None
) -> dict[str, Floats]:
    """Like `describe`, by name, and with concatenations."""
    vectors = describe(face, parse_features(names, restorer), mirror)
    return {
        name: np.concatenate([vectors[part] for part in parse_features([name], restorer)])
        for name in names
    }


def describe(face: Face, features: Iterable[Feature], mirror: bool) -> dict[Feature, Floats]:
    """A unit-length vector for each feature. Those of one network share its pass.

    Args:
        mirror: Whether networks also see the mirror image.
    """
    vectors = {}
    passes = defaultdict(list)
    for feature in features:
        if feature.is_network:
            passes[replace(feature, depth=0, width=0)].append(feature)
            continue
        descriptor = DESCRIPTORS[feature.name]
        descriptor = descriptor.on(CROPS[feature.crop]) if feature.crop else descriptor
        vectors[feature] = descriptor.describe(_looks(face, descriptor.crop, feature, False)[0])
    for shared, layers in passes.items():
        network = load_network(shared.name, shared.weights, any(layer.depth for layer in layers))
        looks = _looks(face, network.preset.crop, shared, mirror)
        outputs = network.run(looks, [layer.depth for layer in layers])
        for layer, rows in zip(layers, outputs, strict=True):
            vectors[layer] = np.sum([_unit(row) for row in rows], axis=0)
    return {feature: _unit(compress(vector, feature.width)) for feature, vector in vectors.items()}


def _looks(face: Face, crop: Crop, feature: Feature, mirror: bool) -> list[Pixels]:
    """The prepared crop, then perhaps its mirror image."""
    preparation, restorer = feature.preparation, feature.restorer
    if preparation == RESTORE:
        if restorer is None:
            raise InputError(
                f"{feature} is learnt by --method auto, and can't be asked for by name"
            )
        preparation, restorer = "plain", restorer if restorer.suits(face) else None
    face = restorer.realign(face) if restorer else face
    looks = [face.crop(crop)]
    if mirror:
        middle = crop.points.mean(axis=0)
        wider = replace(crop, points=middle + _MIRROR_ZOOM * (crop.points - middle))
        # A sharpened face alone does worse than a blurred one, but the two together do better.
        looks.append((restorer.sharpen(face, wider) if restorer else face.crop(wider))[:, ::-1])
    looks = [PREPARATIONS[preparation](look) for look in looks]
    return [denoise(expose(look)) for look in looks] if feature.is_network else looks


def compress(vector: Floats, width: int) -> Floats:
    """A count sketch: each value is added, with a fixed random sign, to one of `width` sums."""
    if not 0 < width < len(vector):
        return vector
    sources, signs = _sketch(len(vector), width)
    sums: Floats = np.einsum("ij,ij->j", vector.take(sources), signs)
    return sums


@cache
def _sketch(length: int, width: int) -> tuple[Indices, Floats]:
    # Saved models depend on these draws. NumPy keeps a bit generator's raw stream fixed.
    draws = np.random.PCG64(length).random_raw(-(-length // width) * width)
    order = np.argsort(draws).reshape(-1, width)
    signs = np.where(order < length, np.where(draws[order] & 1, 1, -1), 0).astype(np.float32)
    return np.minimum(order, length - 1), signs


def _unit(vector: Floats) -> Floats:
    length = float(np.linalg.norm(vector))
    if not 0 < length < np.inf:
        raise ImageError("the face's region is blank; check the image and its landmarks")
    return (vector / length).astype(np.float32, copy=False)
