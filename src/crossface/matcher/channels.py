"""The default method's name, and the features that it tries."""

from collections.abc import Sequence
from dataclasses import replace

from crossface.errors import InputError
from crossface.vision.features import TRAINABLE, is_trainable, parse_features

AUTO = "auto"

# The inner layers that join a network's output, as (depth, width).
_INNER_LAYERS = ((100, 3840), (85, 2048))
_DESCRIPTORS = ("gabor/2048",)


def default_channels(features: Sequence[str] = ()) -> list[str]:
    """The features that `auto` tries. A network brings its inner layers with it."""
    channels = []
    for name in features or ("sface", *_DESCRIPTORS):
        if is_trainable(name):
            raise InputError(f"auto can't use {TRAINABLE}; name a method too, such as hda")
        channels.append(name)
        feature, *others = parse_features([name])
        if feature.is_network and not (feature.depth or others):
            channels += [str(replace(feature, depth=d, width=w)) for d, w in _INNER_LAYERS]
    return list(dict.fromkeys(channels))
