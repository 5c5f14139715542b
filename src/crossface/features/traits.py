"""What kind of image a face is in, whoever it shows: its quality, look, tone and texture."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from crossface.arrays import Floats, Mask, Pixels
from crossface.features import extractors
from crossface.features.extractors import AnyNetwork, FaceBatch, Feature, Layer, Measurement
from crossface.features.network_file import NetworkFile
from crossface.files import cache_folder, write_bytes
from crossface.learners.projection import unit_rows
from crossface.runtime.weights import WEIGHTS
from crossface.vision.alignment import SQUARE_CROP, align
from crossface.vision.enhancement import sketchiness
from crossface.vision.faces import Face

SFACE = NetworkFile("sface", WEIGHTS["sface"].sha256)
SFACE_OUTPUT = Layer(SFACE)

LEAST_QUALITY = 0.1
"""Below this, an image that a model doesn't know is too like everybody to be enrolled."""

DAMAGE, SKETCH, CARTOON, STRANGENESS, QUALITY = range(5)
"""An image's first traits.

Damage says how unlike its training photographs SFace finds it; a 32 px face has about 1. Sketch is
the cosine that two line drawings share, and cartoon that of two flat, computer-drawn faces, if it
is one. All three are 0 for an ordinary photograph. Strangeness is filled in by a trained model: the
image's distance from its training images, as a z-score. Quality runs from 0 to 1.
"""

LOOK, BLUR, PATTERN, N_TRAITS = slice(5, 11), 10, slice(11, 50), 50
"""The traits that come from pixels alone. They are all 0 where they weren't measured.

The look is the face's brightness, contrast, two colours, and blur at two scales. The pattern is its
coarse shading, such as a pair of glasses or one studio's pose and light.
"""

LOOK_UNITS = np.array([30, 0.25, 6, 6, 0.3, 0.25], np.float32)
"""How much each value of the look varies among one camera's images."""

# An ordinary photograph's drifts (see `runtime.graphs`), the last two as logarithms, and the
# length of its output.
_ORDINARY = np.array([0.14, 0.16, 0.04, -0.68, 12.4])
_DAMAGE_WEIGHTS = np.array([3.6, 3.0, -2.6, -2.7, -0.06])
_HARMLESS_DAMAGE, _LOWEST_QUALITY = 0.45, 1e-3
# The pattern's rows and columns of cosine waves, each weighted by its frequency.
_WAVES = np.hypot(*np.indices((8, 5)))
_SIDE = 80
# Indices into the result of `tone_of`.
BRIGHTNESS, CONTRAST, DETAIL, POLARITY = 0, 3, slice(6, 10), 10
# How much detail a sharp face has across, down and along the diagonals. Eyes and lips lie flat.
_DIRECTIONS = {(0, 1): 1, (1, 0): 1.5, (1, 1): 2.2, (1, -1): 2.2}
# Two images whose patterns correlate this well are one picture.
_SAME_PICTURE = 0.9995
# The root mean square difference between two looks, up to which they are alike.
_ALIKE = 1.2


@dataclass(frozen=True)
class Traits(Measurement):
    """An image's traits, from SFace's pass over it. Without SFace, they come from its pixels."""

    network: NetworkFile | None

    @classmethod
    def beside(cls, feature: Feature) -> "Traits":
        """The traits that can be measured without another network pass than the feature's own."""
        for layer in feature.walk():
            if isinstance(layer, Layer) and layer.network == SFACE:
                return cls(layer.network, preparation=layer.preparation)
        return cls(None)

    def __str__(self) -> str:
        return self._spell("traits" if self.network else "pixel-traits")

    def describe(self, batch: FaceBatch) -> Floats:
        traits = np.zeros((len(batch.faces), N_TRAITS))
        traits[:, LOOK.start :] = [
            _look_and_pattern(face.crop(SQUARE_CROP)) for face in batch.faces
        ]
        if self.network is None:
            traits[:, QUALITY] = list(map(_pixel_quality, batch.faces))
            return traits
        crops, outputs = batch.run(self.network, self.preparation)
        drifts, lengths = outputs["drifts"].mean(axis=1), np.linalg.norm(outputs[0], axis=2).mean(1)
        excess = np.column_stack([drifts[:, :2], np.log(drifts[:, 2:]), lengths]) - _ORDINARY
        damage = excess @ _DAMAGE_WEIGHTS - _HARMLESS_DAMAGE
        likeness = np.array(list(map(_mean_direction, outputs[0]))) @ _cartoon_direction()
        traits[:, DAMAGE] = np.maximum(damage, 0)
        traits[:, SKETCH] = 0.55 * np.array(list(map(sketchiness, crops)))
        traits[:, CARTOON] = np.interp(likeness, (0.33, 0.6), (0, 0.82))
        traits[:, QUALITY] = np.maximum(
            0.5 + 0.5 * np.tanh((lengths - 2 * damage - 8) / 5), _LOWEST_QUALITY
        )
        return traits


def shared_pattern(first: Floats, second: Floats) -> Floats:
    """The covariances (..., n, m) between the patterns of traits (..., n, k) and (..., m, k)."""
    covariances: Floats = first[..., PATTERN] @ second[..., PATTERN].mT / _SIDE**2
    return covariances


def are_copies(first: Floats, second: Floats) -> Mask:
    """For each pair of rows of traits, whether the two images are one picture."""
    ours, theirs = (np.linalg.norm(each[..., PATTERN], axis=-1) / _SIDE for each in (first, second))
    least = _SAME_PICTURE * ours[..., None] * theirs[..., None, :]
    copies: Mask = shared_pattern(first, second) > least
    return copies


def look_alike(first: Floats, second: Floats, by_blur: bool = True) -> Mask:
    """For each pair of rows of traits, whether one camera seems to have taken both images."""
    kept = np.s_[..., : None if by_blur else -2]
    ours, theirs = ((each[..., LOOK] / LOOK_UNITS)[kept] for each in (first, second))
    lengths = np.vecdot(ours, ours)[..., None] + np.vecdot(theirs, theirs)[..., None, :]
    alike: Mask = lengths - 2 * ours @ theirs.mT < _ALIKE**2 * ours.shape[-1]
    return alike


def _look_and_pattern(crop: Pixels) -> Floats:
    face = cv2.cvtColor(crop[28:, 16:][:_SIDE, :_SIDE], cv2.COLOR_RGB2YCrCb)
    (brightness, *colours), (contrast, *_) = (each.ravel() for each in cv2.meanStdDev(face))
    gray = face[..., 0].astype(np.float32)
    waves = cv2.dct(np.log(gray + 20))[: len(_WAVES), : _WAVES.shape[1]] * _WAVES
    blurs = (_blur(gray, step) for step in (1, 2))
    return np.array([brightness, np.log(contrast + 2), *colours, *blurs, *waves.ravel()[1:]])


def _blur(gray: Floats, step: int) -> float:
    """The log of the contrast over the detail at one scale, in the direction that has least."""
    smooth = np.asarray(cv2.GaussianBlur(gray, (0, 0), 0.7 * step), np.float32)
    side = len(gray) - 2 * step

    def moved(down: int, right: int) -> Floats:
        return smooth[step * (1 + down) :, step * (1 + right) :][:side, :side]

    detail = min(
        cv2.norm(moved(y, x) + moved(-y, -x), 2 * moved(0, 0), cv2.NORM_L1) / usual
        for (y, x), usual in _DIRECTIONS.items()
    )
    detail /= moved(0, 0).size
    return -float(np.log(detail / (gray.std() + 2) + 1e-4))


def _pixel_quality(face: Face) -> float:
    """Sharpness, contrast and lack of noise. It can't tell a face from anything else."""
    grain, detail, shape, _ = np.expm1(tone_of(face)[DETAIL])
    sharpness = np.interp(detail / (shape + 0.5), (0.26, 0.78), (0, 1))
    cleanness = np.interp(grain / (shape + 0.5), (0.86, 4.35), (1, 0))
    # A quality of exactly 0 is kept for a template that had no image.
    return max(float(sharpness * cleanness * shape / (shape + 1)), _LOWEST_QUALITY)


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
    crops = [
        align(np.asarray(face.image), np.asarray(face.landmarks), SQUARE_CROP) for face in faces
    ]
    made = _mean_direction(SFACE.load(inner=False).run(crops)[0])
    with suppress(OSError):
        write_bytes(path, made.tobytes(), private=False)
    return made


def _mean_direction(rows: Floats) -> Floats:
    direction: Floats = unit_rows(unit_rows(rows).sum(axis=0, keepdims=True))[0]
    return direction


@dataclass(frozen=True)
class Texture(Measurement):
    """Each channel's mean and deviation in a network's early layers. They come with its pass."""

    network: AnyNetwork

    @classmethod
    def beside(cls, features: Sequence[Feature]) -> list["Texture"]:
        """The texture of each pass that these features need, where the network has one."""
        layers = (each for each in extractors.extractors_of(features) if isinstance(each, Layer))
        kept = (each for each in layers if each.depth or each.network == SFACE)
        return list(dict.fromkeys(cls(f.network, preparation=f.preparation) for f in kept))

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
        return np.array(list(map(tone_of, batch.faces)))


def tone_of(face: Face) -> Floats:
    """A face's brightness and two colours; the logarithms of their deviations, and of its detail at
    four scales; its polarity; and the share of flat pixels in each channel.

    Saved models depend on these values.
    """
    colour = cv2.cvtColor(face.crop(SQUARE_CROP)[40:104, 24:88], cv2.COLOR_RGB2YCrCb)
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
    return np.array([*means / 64, *np.log1p([*deviations, *bands]), polarity, *(4 * flat)])
