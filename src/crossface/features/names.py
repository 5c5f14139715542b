"""A feature's name, `name[.depth][/width][~preparation][:weights.onnx][@crop]`, to the feature."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crossface.errors import CrossfaceError, InputError, unknown
from crossface.features.extractors import Descriptor, Feature, Layer, Lcsse, Stored, join
from crossface.features.network_file import NetworkFile, split_output
from crossface.features.network_function import Function, NetworkFunction
from crossface.features.networks import DEPTHS, PRESETS
from crossface.features.preparations import PREPARATIONS, RESTORE, Preparation, Restorer
from crossface.learners.projection import Projection
from crossface.runtime.weights import PREFIX
from crossface.vision.descriptors import CROPS, DESCRIPTORS

_NAMES = (*PRESETS, *DESCRIPTORS, "lcsse")
_SYNTAX = re.compile(
    r"(?P<name>[\w-]+)(\.(?P<depth>\d+))?(/(?P<width>\d+))?(~(?P<preparation>\w+))?"
    r"(:(?P<weights>.+?))?(@(?P<crop>\w+))?"
)
_DEFAULT_FEATURES = ("sface", "gabor/2048")
# The inner layers that join a network's output, as (depth, width).
_INNER_LAYERS = ((100, 3840), (85, 2048))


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
