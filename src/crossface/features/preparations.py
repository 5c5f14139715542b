"""Ways to prepare a view's faces, so that they look more like what a network was trained on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from crossface.arrays import Pixels
from crossface.features.restoration import Restorer
from crossface.runtime.weight_change import WeightChange
from crossface.vision.alignment import Crop
from crossface.vision.descriptors.intensity import to_gray
from crossface.vision.faces import Face

RESTORE = "restore"
# The mirror image is also framed a little wider, since two different crops average out more noise.
_MIRROR_ZOOM = 0.94


def _gray(crop: Pixels) -> Pixels:
    return np.dstack([to_gray(crop)] * 3)


def _equalize(crop: Pixels) -> Pixels:
    return np.dstack([cv2.createCLAHE(2.0, (3, 3)).apply(to_gray(crop))] * 3)


def _smooth(crop: Pixels) -> Pixels:
    return np.asarray(cv2.GaussianBlur(crop, (0, 0), len(crop) / 60), np.uint8)


def _sharpen(crop: Pixels) -> Pixels:
    blurred = cv2.GaussianBlur(crop, (0, 0), len(crop) / 32)
    return np.asarray(cv2.addWeighted(crop, 2.5, blurred, -1.5, 0), np.uint8)


def _gamma(crop: Pixels) -> Pixels:
    return np.asarray(cv2.LUT(crop, (255 * np.linspace(0, 1, 256) ** 0.4).round()), np.uint8)


def _relight(crop: Pixels) -> Pixels:
    """Divide out most of the lighting, and smooth the shadows whose noise that magnifies."""
    pixels = crop.astype(np.float32) + 2
    light = np.log(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    light = cv2.GaussianBlur(light, (0, 0), len(crop) / 40)
    gain = np.exp(0.6 * (np.percentile(light, 85) - light))[..., None]
    smooth = cv2.GaussianBlur(pixels, (0, 0), len(crop) / 93)
    lit = gain * (pixels + np.clip((gain - 1.5) / 3, 0, 1) * (smooth - pixels))
    return np.asarray((215 * lit / np.percentile(lit, 97)).clip(0, 255).round(), np.uint8)


PREPARATIONS: dict[str, Callable[[Pixels], Pixels]] = {
    "plain": np.asarray,
    "gray": _gray,
    "invert": np.invert,
    "equalize": _equalize,
    "smooth": _smooth,
    "sharpen": _sharpen,
    "gamma": _gamma,
    "relight": _relight,
}


@dataclass(frozen=True)
class Preparation:
    """One of `PREPARATIONS` by name, or `restore` with the restorer that was learnt.

    Attributes:
        change: What adaptation added to the weights of the network that reads the faces.
    """

    name: str = "plain"
    restorer: Restorer | None = None
    change: WeightChange | None = None

    def crop(self, face: Face, crop: Crop, mirrored: bool = False) -> Pixels:
        """The prepared crop, or its mirror image."""
        restorer = self.restorer if self.restorer and self.restorer.suits(face) else None
        face = restorer.realign(face) if restorer else face
        if mirrored:
            middle = crop.points.mean(axis=0)
            wider = replace(crop, points=middle + _MIRROR_ZOOM * (crop.points - middle))
            # A sharpened face alone does worse than a blurred one, but the two together do better.
            pixels = (restorer.sharpen(face, wider) if restorer else face.crop(wider))[:, ::-1]
        else:
            pixels = face.crop(crop)
        return pixels if self.restorer else PREPARATIONS[self.name](pixels)


PLAIN = Preparation()
