"""The model before any training: a feature's plain cosine."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from crossface.datasets import Sample
from crossface.features.extractors import Feature, join
from crossface.features.quality import SFACE_OUTPUT
from crossface.features.records import Record, extract, vectors_of
from crossface.learners.projection import Projection
from crossface.learners.steps import Center
from crossface.model.encoder import Channel, Encoder
from crossface.model.model import Model, Parameters
from crossface.model.rules import RULES
from crossface.vision.faces import Locator

_VIEWS = ("probe", "gallery")
SFACE_WIDTH = 128


def untrained(features: Sequence[Feature], method: str, locator: Locator) -> Model:
    """The plain cosine of some features, joined. Only SFace's comes with a rough threshold."""
    feature = join(features or [SFACE_OUTPUT])
    width = SFACE_WIDTH if feature == SFACE_OUTPUT else _width(feature)
    channel = Channel(feature, Projection((Center(np.zeros(width, np.float32)),)))
    pairs = map(frozenset, combinations_with_replacement(_VIEWS, 2))
    return Model(
        {view: Encoder(view, (channel,)) for view in _VIEWS},
        locator,
        dict.fromkeys(pairs, RULES.calibration) if feature == SFACE_OUTPUT else {},
        parameters=Parameters(tuple(features), method),
    )


def _width(feature: Feature) -> int:
    noise = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    records = [Record(Sample("noise", noise, "", ""))]
    extract(Locator("none", fast=True), records, [feature])
    return int(vectors_of(records, feature).shape[1])
