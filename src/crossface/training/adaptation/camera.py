"""Estimate what a view's camera does to a face, and do the same to sharp photos."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError
from crossface.features.traits import BRIGHTNESS, CONTRAST, DETAIL, POLARITY, tone_of
from crossface.parallel import run_jobs
from crossface.vision.alignment import (
    MEAN_FACE,
    SQUARE_CROP,
    chain,
    eye_distance,
    move_points,
    scaling,
    warp,
)
from crossface.vision.enhancement import degrade
from crossface.vision.faces import Face, Locator, Place

_CROP_EYES = eye_distance(MEAN_FACE)
_LARGEST_EYES = 44
_N_COMPARED, _N_LOCATED = 96, 100
_QUALITIES = (5, 8, 10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 70)
_UNCOMPRESSED = 100
# The values that each setting may take. The first leaves a photo unchanged.
_GRIDS: dict[str, tuple[float, ...]] = {
    "blur": (0, 0.5, 0.8, 1.2, 1.6, 2, 2.5, 3, 3.6, 4.3, 5.2, 6.5, 8),
    "noise": (0, 1, 2, 3, 5, 8, 12, 17, 24, 32, 42, 55),
    "gain": (1, 1.25, 1.6, 0.8, 0.62, 0.45, 0.32, 0.22, 0.14),
    "gamma": (1, 1.3, 1.7, 2.2, 0.75, 0.55, 0.4),
    "shading": (0, 0.3, 0.6, 1, 1.5, 2.2),
}
# A setting leaves its first value only for this gain, in squared deviations of the probes.
# Photos from another source than the probes' people can account for half of it.
_WORTHWHILE = 0.2


@dataclass(frozen=True, eq=False)
class Camera:
    """How a view's images differ from sharp photos.

    Attributes:
        shots: For some probes, the pixels between the eyes, the JPEG quality, and 1 if it is grey.
        blur: A Gaussian's σ, in pixels of a 112 px crop.
        noise: Its σ, in grey levels.
        shading: The logarithm of how much brighter one cheek is than the face's middle.
        negative: Whether dark and light are swapped.
        errors: The detector's errors in such images, as landmarks' offsets in a 112 px crop.
    """

    shots: Floats
    blur: float = 0
    noise: float = 0
    gain: float = 1
    gamma: float = 1
    shading: float = 0
    negative: bool = False
    errors: Floats = field(default_factory=lambda: np.zeros((1, 5, 2)))

    @classmethod
    def estimate(cls, probes: Sequence[Face], photos: Sequence[Face], locator: Locator) -> "Camera":
        """The camera whose copies of `photos` have the statistics of `probes`."""
        observed = np.array(list(map(_statistics, probes)))
        wanted, unit = observed.mean(axis=0), observed.std(axis=0) + 0.02
        compared = [photos[i % len(photos)] for i in range(_N_COMPARED)]

        shots = [
            (eye_distance(f.place.points), _jpeg_quality(f.decoded), is_grey(f)) for f in probes
        ]
        plain = cls(np.array(shots), negative=bool(wanted[0] < 0))

        def with_settings(values: tuple[Any, ...]) -> Camera:
            return replace(plain, **dict(zip(_GRIDS, values, strict=True)))

        @cache
        def misfit(values: tuple[float, ...]) -> float:
            shoot = with_settings(values).shoot
            copies = (shoot(face, np.random.default_rng(i)) for i, face in enumerate(compared))
            found = np.mean(list(map(_statistics, copies)), axis=0)
            return float(np.square((found - wanted) / unit).sum())

        best = tuple(grid[0] for grid in _GRIDS.values())
        for place, grid in [*enumerate(_GRIDS.values())] * 2:
            rivals = [(*best[:place], value, *best[place + 1 :]) for value in grid]
            misfits = np.array(list(run_jobs(misfit, rivals, "Estimating the camera")))
            misfits[0] -= _WORTHWHILE
            best = rivals[int(misfits.argmin())]
        camera = with_settings(best)
        return replace(camera, errors=camera._errors(photos, locator))

    def __str__(self) -> str:
        eyes, quality, grey = np.median(self.shots, axis=0)
        parts = [f"{eyes:.0f} px between the eyes"]
        parts += [
            f"{k} {getattr(self, k):g}" for k, grid in _GRIDS.items() if getattr(self, k) != grid[0]
        ]
        parts += [f"JPEG quality {quality:.0f}"] * bool(quality < _UNCOMPRESSED)
        return ", ".join(parts + ["grey"] * bool(grey) + ["negative"] * self.negative)

    def shoot(self, photo: Face, random: np.random.Generator) -> Face:
        """A photo as this camera might have taken it, with a detector's error in its landmarks."""
        eyes, quality, grey = self.shots[random.integers(len(self.shots))]
        eyes = min(eyes, _LARGEST_EYES)
        step, side = max(round(_CROP_EYES / eyes), 1), int(4.4 * eyes)
        angle = np.degrees(random.normal(0, 0.06))
        pose = cv2.getRotationMatrix2D((56, 60), angle, eyes / _CROP_EYES).astype(np.float64)
        pose[:, 2] += side / 2 - np.array((56, 60)) + min(8, eyes / 4) * (random.random(2) - 0.5)
        to_shot = chain(SQUARE_CROP.transform(photo.place.points), pose)
        source = cv2.cvtColor(photo.decoded, cv2.COLOR_RGB2GRAY) if grey else photo.decoded
        large = warp(np.asarray(source), chain(to_shot, scaling(step, step)), (side * step,) * 2)
        # Each setting is a little more or less than the estimate.
        estimates = self.blur, self.noise, self.shading
        blur, noise, shading = np.exp(random.normal(0, 0.12, 3)) * estimates
        across = np.tanh(1.5 * (np.arange(side) - side / 2) / eyes)
        gain = self.gain * np.exp(random.choice((-1, 1)) * shading * across)
        shape = side, side, *large.shape[2:]
        grain = noise * random.standard_normal(shape, np.float32) if noise else 0
        pixels = degrade(large, (side, side), blur * eyes / _CROP_EYES, self.gamma, gain, grain)
        pixels = ~pixels if self.negative else pixels
        if quality < _UNCOMPRESSED:
            pixels = _compressed(pixels, int(quality))
        error = self.errors[random.integers(len(self.errors))]
        points = move_points(photo.place.points, to_shot) + error @ pose[:, :2].T
        return Face(np.dstack([pixels] * 3) if grey else pixels, Place(points))

    def _errors(self, photos: Sequence[Face], locator: Locator) -> Floats:
        def error(number: int) -> Floats:
            shot = self.shoot(photos[number % len(photos)], np.random.default_rng(number))
            with suppress(ImageError):
                found = locator.locate(shot.decoded).landmarks
                to_crop = SQUARE_CROP.transform(shot.landmarks)
                return move_points(found, to_crop) - move_points(shot.landmarks, to_crop)
            return np.full((5, 2), np.inf)

        if locator.detector == "none":
            return self.errors
        errors = np.array(list(run_jobs(error, range(_N_LOCATED), "Estimating the camera")))
        errors = errors[np.abs(errors).max(axis=(1, 2)) < _CROP_EYES / 2]
        if len(errors) < 10:
            return self.errors
        normal = errors.mean(axis=0).ravel(), np.cov(errors.reshape(-1, 10), rowvar=False)
        return np.random.default_rng(0).multivariate_normal(*normal, 2000).reshape(-1, 5, 2)


def _jpeg_quality(pixels: Pixels) -> int:
    """The JPEG quality: the lowest that changes the image far less than a shifted copy of it."""
    top, left = (max(side // 2 - 64, 0) // 16 * 16 for side in pixels.shape[:2])
    gray: Any = cv2.cvtColor(pixels[top : top + 128, left : left + 128], cv2.COLOR_RGB2GRAY)
    for quality in _QUALITIES if min(gray.shape) >= 16 else ():
        aligned, moved = (
            cv2.absdiff(each, _compressed(each, quality)).mean() for each in (gray, gray[3:, 3:])
        )
        if aligned < 0.35 * moved:
            return quality
    return _UNCOMPRESSED


def _compressed(pixels: Pixels, quality: int) -> Pixels:
    jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED), np.uint8)


def _statistics(face: Face) -> list[float]:
    """Polarity, brightness, contrast, sidelight, the detail at four scales, and the grain."""
    tone, halves = tone_of(face), np.hsplit(face.crop(SQUARE_CROP)[32:112, 16:96], 2)
    sidelight = abs(np.log((halves[0].mean() + 1) / (halves[1].mean() + 1)))
    brightness, contrast = np.log(64 * tone[BRIGHTNESS] + 1), tone[CONTRAST]
    detail = np.log(np.expm1(tone[DETAIL]) + 0.1) - contrast
    grain = np.log(_grain(face) + 0.5)
    return [tone[POLARITY], brightness, contrast - brightness, sidelight, *detail, grain]


def _grain(face: Face) -> float:
    """The noise, measured in the smoothest pixels round a face, where there is no detail."""
    (x, y), reach = face.place.points.mean(axis=0), 2 * eye_distance(face.place.points) + 2
    top, left = (max(int(each - reach), 0) for each in (y, x))
    around = face.decoded[top : int(y + reach), left : int(x + reach), 1]
    second = np.array([1, -2, 1], np.float32)
    response = np.abs(cv2.sepFilter2D(around, cv2.CV_32F, second, second))
    return float(np.quantile(cv2.blur(response, (3, 3)), 0.1))


def is_grey(face: Face) -> bool:
    return bool(np.ptp(face.decoded[::4, ::4], axis=2).mean() < 2)
