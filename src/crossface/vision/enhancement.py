"""Make dark or noisy pixels more like those that the networks were trained on."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from crossface.arrays import Pixels

_DARK_MEDIAN = 70
_NARROW_RANGE = 60
_HARMLESS_NOISE = 4
_SKIN = np.outer((0.95, 0.75, 0.62), (0.299, 0.587, 0.114))


def clean(image: Pixels) -> Pixels:
    """An image with its exposure and its noise corrected."""
    return denoise(expose(image))


def expose(image: Pixels) -> Pixels:
    """Stretch and brighten a dark or washed-out image. A well lit one is returned as it is."""
    height, width = image.shape[:2]
    middle = image[height // 5 : -height // 5 : 2, width // 5 : -width // 5 : 2]
    shares = np.bincount(middle.ravel(), minlength=256).cumsum() / middle.size
    low, median, high = np.searchsorted(shares, (0.005, 0.5, 0.995))
    # The correction fades in, so that similar images are never treated very differently.
    need = max(2 - 2 * median / _DARK_MEDIAN, 2 - 2 * (high - low) / _NARROW_RANGE)
    if need <= 0 or high == low:
        return image
    levels = np.arange(256.0)
    stretched = np.clip((levels - low) / (high - low), 0, None)
    gamma = np.clip(np.log(0.55) / np.log(np.clip(stretched[median], 0.01, 0.99)), 0.4, 1)
    table = levels + min(need, 1) * (220 * stretched**gamma - levels)
    return np.asarray(cv2.LUT(image, table.clip(0, 255).round().astype(np.uint8)), dtype=np.uint8)


def exposures(scene: Pixels) -> list[Pixels]:
    """A scene as `expose` corrects it, and then as it is, if that differs.

    `expose` measures the middle, so it ruins a portrait in the corner of a page or a dark desk.
    """
    exposed = expose(scene)
    return [scene] if exposed is scene else [exposed, scene]


def denoise(image: Pixels) -> Pixels:
    """Blur an image as much as its noise calls for. A clean one is returned as it is."""
    height, width = image.shape[:2]
    middle = image[height // 4 : -height // 4, width // 4 : -width // 4, 1]
    # Edges cancel under this filter and noise doesn't; its gain on unit noise is 6.
    second = np.array([1, -2, 1], np.float32)
    response = np.abs(cv2.sepFilter2D(middle, cv2.CV_32F, second, second)).ravel()
    noise = np.partition(response, len(response) // 2)[len(response) // 2] / (6 * 0.6745)
    if noise <= _HARMLESS_NOISE:
        return image
    sigma = 0.35 * float(noise - _HARMLESS_NOISE) ** 0.5
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.uint8)


def tint(image: Pixels) -> Pixels:
    """An image softened, and in shades of one skin colour."""
    return np.asarray(cv2.transform(cv2.GaussianBlur(image, (0, 0), 1), _SKIN), np.uint8)


def sketchiness(crop: Pixels) -> float:
    """From 0 for a photograph to 1 for a line drawing, whose skin is even between the lines."""
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # The square root makes the paper of a dark scan as even as that of a light scan.
    small = np.sqrt(255 * cv2.resize(gray, (28, 28), interpolation=cv2.INTER_AREA))
    skin = cv2.dilate(small, np.ones((9, 9), np.uint8))[12:, 3:25]
    shading = (float(np.std(skin)) + 0.2) / (float(np.std(small)) + 1)
    return float(np.interp(shading, (0.05, 0.07), (1, 0)))


def degrade(
    pixels: Pixels,
    size: Sequence[int],
    blur: float,
    gamma: float = 1,
    gain: Any = 1,
    noise: Any = 0,
) -> Pixels:
    """An image as a poorer camera would take it: shrunk, then relit, blurred and made noisy.

    Args:
        blur: A Gaussian's σ, in pixels at the new size.
        gain: A factor on the brightness, or one for each column.
        noise: What is added to each value.
    """
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    light: Any = cv2.LUT(small, 255 * np.linspace(0, 1, 256, dtype=np.float32) ** gamma)
    light *= np.reshape(gain, (-1, *[1] * (light.ndim - 2)))
    light = cv2.GaussianBlur(light, (0, 0), blur) if blur else light
    return np.asarray((light + noise).round().clip(0, 255), np.uint8)
