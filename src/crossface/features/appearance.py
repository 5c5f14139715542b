"""What kind of image a face is in, whoever it shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from crossface.arrays import Floats
from crossface.features.extractors import (
    AnyNetwork,
    FaceBatch,
    Feature,
    Layer,
    Measurement,
    extractors_of,
)
from crossface.features.quality import SFACE
from crossface.vision.alignment import MEAN_FACE, Crop
from crossface.vision.faces import Face

_CROP = Crop((112, 112), MEAN_FACE)


@dataclass(frozen=True)
class Texture(Measurement):
    """Each channel's mean and deviation in a network's early layers. They come with its pass."""

    network: AnyNetwork

    @classmethod
    def beside(cls, features: Sequence[Feature]) -> list["Texture"]:
        """The texture of each pass that these features need, where the network has one."""
        layers = (each for each in extractors_of(features) if isinstance(each, Layer))
        passes = (
            (each.network, each.preparation)
            for each in layers
            if each.depth or each.network == SFACE
        )
        return [
            cls(network, preparation=preparation) for network, preparation in dict.fromkeys(passes)
        ]

    def __str__(self) -> str:
        return self._spell("texture")

    @property
    def reads_inner_layers(self) -> AnyNetwork:
        return self.network

    def describe(self, batch: FaceBatch) -> Floats:
        moments = batch.run(self.network, self.preparation)[1]["moments"]
        means, squares = np.split(moments, 2, axis=2)
        both: Floats = np.dstack([means, np.sqrt(np.maximum(squares - means**2, 0))]).mean(axis=1)
        return both


@dataclass(frozen=True)
class Tone(Measurement):
    """The brightness, colour and fineness of the unprepared face. It needs no network."""

    def __str__(self) -> str:
        return "tone"

    def describe(self, batch: FaceBatch) -> Floats:
        return np.array(list(map(_tone, batch.faces)))


def _tone(face: Face) -> list[float]:
    colour = cv2.cvtColor(face.crop(_CROP)[40:104, 24:88], cv2.COLOR_RGB2YCrCb)
    means, deviations = (each.ravel() for each in cv2.meanStdDev(colour))
    gray = colour[..., 0].astype(np.float32)
    # Eyes are darker than cheeks, except in a negative.
    polarity = (gray[22:38].mean() - gray[6:18].mean()) / (deviations[0] + 1)
    # Compression leaves patches quite flat, in brightness and more so in colour.
    flat = (cv2.Laplacian(colour, cv2.CV_16S) == 0).mean(axis=(0, 1))
    bands = []
    for _ in range(4):
        smaller = np.asarray(cv2.pyrDown(gray), np.float32)
        bands.append(cv2.meanStdDev(gray - cv2.pyrUp(smaller))[1].item())
        gray = smaller
    return [*means / 64, *np.log1p([*deviations, *bands]), polarity, *(4 * flat)]
