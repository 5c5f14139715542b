"""The matcher before any training: a feature's plain cosine."""

import numpy as np

from crossface.errors import InputError
from crossface.learners.projection import Projection
from crossface.learners.steps import Center
from crossface.matcher.calibration import Calibration
from crossface.matcher.model import UNTRAINED_VIEWS, Channel, Model
from crossface.matcher.modelfile import Contents
from crossface.vision.alignment import MEAN_FACE
from crossface.vision.faces import Face, Locator, Place
from crossface.vision.features import describe_all, network_digests

_SFACE_WIDTH = 128
# Photographs of one population against each other, the hardest impostors that were at hand.
_SFACE = Calibration((1, 0.5, 0.1, 0.01, 0.001), (-0.2, 0.12, 0.25, 0.36, 0.44), 0.035, 0)


def untrained(feature: str, locator: Locator) -> Contents:
    """The plain cosine of `feature`. Only SFace's comes with a rough threshold."""
    width = _SFACE_WIDTH if feature == "sface" else _width(feature)
    unchanged = Projection((Center(np.zeros(width, np.float32)),))
    channel = Channel((feature, feature), unchanged)
    model = Model(UNTRAINED_VIEWS, (channel,), network_digests([feature]))
    calibrations = (_SFACE,) * 3 if feature == "sface" else ()
    return Contents(locator, model, calibrations, None)


def no_threshold(feature: str) -> InputError:
    """The error for a threshold that nothing is known about."""
    return InputError(f"{feature} has no threshold until it is trained; run 'crossface train'")


def _width(feature: str) -> int:
    noise = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    return len(describe_all(Face(noise, Place(MEAN_FACE)), [feature], mirror=False)[feature])
