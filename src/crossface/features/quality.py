"""How far an image's embedding can be trusted, alone and against another.

What SFace makes of blur, or of pencil strokes, is much the same for everybody. Two such images
share that part of their embeddings, and strangers then score high. If the shared part is ρ, a
cosine is ρ + (1 − ρ) × the cosine of the rest, and `discount` solves for the rest.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.features.extractors import FaceBatch, Feature, Layer, Measurement
from crossface.features.network_file import NetworkFile
from crossface.files.atomic import atomic_write
from crossface.files.folders import cache_folder
from crossface.learners.steps import unit_rows
from crossface.runtime.weights import WEIGHTS
from crossface.vision.alignment import MEAN_FACE, Crop, align

SFACE = NetworkFile("sface", WEIGHTS["sface"].sha256)
SFACE_OUTPUT = Layer(SFACE)

LEAST_QUALITY = 0.1
"""Below this, an image that a model doesn't know is too like everybody to be enrolled."""

N_TRAITS = 5
DAMAGE, SKETCH, CARTOON, STRANGENESS, QUALITY = range(N_TRAITS)
"""An image's traits, in order.

Damage says how unlike its training photographs the network finds it; a 32 px face has about 1.
Sketch is the ρ of two line drawings, and cartoon that of two flat, computer-drawn faces, if it is
one. All three are 0 for an ordinary photograph. Strangeness is filled in by a trained model: the
image's distance from its training images, as a z-score. Quality runs from 0 to 1.
"""

_CROP = Crop((112, 112), MEAN_FACE)
# An ordinary photograph's drifts (see `runtime.graphs`), the last two as logarithms, and the
# length of its output.
_ORDINARY = np.array([0.14, 0.16, 0.04, -0.68, 12.4])
_DAMAGE_WEIGHTS = np.array([3.6, 3.0, -2.6, -2.7, -0.06])
_HARMLESS_DAMAGE = 0.45
_HOPELESS_DAMAGE = 1.6
# Images that are damaged unequally are mostly damaged in different ways, and share less.
_UNEQUAL_DAMAGE = 0.12


@dataclass(frozen=True)
class Traits(Measurement):
    """An image's traits, from SFace's pass over it. Without SFace, it has only a rough quality."""

    network: NetworkFile | None

    @classmethod
    def beside(cls, feature: Feature) -> "Traits":
        """The traits that come free with a feature."""
        for layer in feature.walk():
            if isinstance(layer, Layer) and layer.network == SFACE:
                return cls(layer.network, preparation=layer.preparation)
        return cls(None)

    def __str__(self) -> str:
        return self._spell("traits" if self.network else "pixel-traits")

    def describe(self, batch: FaceBatch) -> Floats:
        traits = np.zeros((len(batch.faces), N_TRAITS))
        if self.network is None:
            traits[:, QUALITY] = [_pixel_quality(face.crop(_CROP)) for face in batch.faces]
            return _known(traits)
        crops, outputs = batch.run(self.network, self.preparation)
        drifts, lengths = outputs["drifts"].mean(axis=1), np.linalg.norm(outputs[0], axis=2).mean(1)
        excess = np.column_stack([drifts[:, :2], np.log(drifts[:, 2:]), lengths]) - _ORDINARY
        damage = excess @ _DAMAGE_WEIGHTS - _HARMLESS_DAMAGE
        likeness = np.array(list(map(_mean_direction, outputs[0]))) @ _cartoon_direction()
        traits[:, DAMAGE] = np.maximum(damage, 0)
        traits[:, SKETCH] = np.interp(list(map(_shading, crops)), (0.05, 0.07), (0.55, 0))
        traits[:, CARTOON] = np.interp(likeness, (0.33, 0.6), (0, 0.82))
        traits[:, QUALITY] = 0.5 + 0.5 * np.tanh((lengths - 2 * damage - 8) / 5)
        return _known(traits)


def discount(cosines: Floats, first: Floats, second: Floats) -> Floats:
    """SFace's cosines without what the two images' conditions share; −inf for a hopeless pair.

    No score rises, and a score is returned exactly as it is if either image is ordinary.

    Args:
        first: Traits along the last axis. Its other axes broadcast against `cosines`.
        second: The same for the other images.
    """
    damage, sketch, cartoon = (
        np.minimum(first[..., i], second[..., i]) for i in (DAMAGE, SKETCH, CARTOON)
    )
    unequal = np.abs(first[..., DAMAGE] - second[..., DAMAGE])
    damage = np.maximum(damage - _UNEQUAL_DAMAGE * unequal, 0)
    own = np.exp(-damage) * (1 - np.maximum(sketch, cartoon))
    lowered = np.minimum(cosines, np.maximum(1 - (1 - cosines) / own, -1))
    return np.where(damage >= _HOPELESS_DAMAGE, -np.inf, np.where(own < 1, lowered, cosines))


def _known(traits: Floats) -> Floats:
    """A quality of exactly 0 is kept for a template that had no image."""
    traits[:, QUALITY] = np.maximum(traits[:, QUALITY], 1e-3)
    return traits


def _pixel_quality(crop: Pixels) -> float:
    """Sharpness, contrast and lack of noise. It can't tell a face from anything else."""
    face = cv2.cvtColor(crop[40:104, 24:88], cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(face, (0, 0), sigma) for sigma in (0.7, 1.5, 5))
    grain, detail, shape = (float(np.std(x)) for x in (face - fine, fine - middle, middle - coarse))
    sharpness = np.interp(detail / (shape + 0.5), (0.05, 0.35), (0, 1))
    cleanness = np.interp(grain / (shape + 0.5), (0.4, 3), (1, 0))
    return float(sharpness * cleanness * shape / (shape + 1))


def _shading(crop: Pixels) -> float:
    """How much the skin's brightness varies once dark lines are erased. Paper's hardly does."""
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # The root keeps a darkened scan's paper as even as a light one's.
    small = np.sqrt(255 * cv2.resize(gray, (28, 28), interpolation=cv2.INTER_AREA))
    skin = cv2.dilate(small, np.ones((9, 9), np.uint8))[12:, 3:25]
    return (float(np.std(skin)) + 0.2) / (float(np.std(small)) + 1)


@cache
def _cartoon_direction() -> Floats:
    """The mean embedding of a few drawn faces. Drawing them is slow, so it is kept on disk."""
    path = cache_folder() / "networks" / f"{SFACE.digest[:32]}.cartoon"
    with suppress(OSError, ValueError):
        direction = np.fromfile(path, np.float32).reshape(128)
        if abs(direction @ direction - 1) < 1e-5:
            return direction
    from crossface.datasets import make_faces

    faces = make_faces(3, ("photo", "sketch"), seed=7).samples
    crops = [align(np.asarray(face.image), np.asarray(face.landmarks), _CROP) for face in faces]
    made = _mean_direction(SFACE.load(inner=False).run(crops)[0])
    with suppress(OSError), atomic_write(path, private=False) as stream:
        stream.write(made.tobytes())
    return made


def _mean_direction(rows: Floats) -> Floats:
    direction: Floats = unit_rows(unit_rows(rows).sum(axis=0, keepdims=True))[0]
    return direction
