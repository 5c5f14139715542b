"""Bring badly exposed pixels into the range that the networks were trained on."""

import cv2
import numpy as np

from crossface.arrays import Pixels

_DARK_MEDIAN = 70
_NARROW_RANGE = 60


def expose(image: Pixels) -> Pixels:
    """Stretch and brighten a dark or washed-out image. A well lit one is returned as it is."""
    height, width = image.shape[:2]
    middle = image[height // 5 : -height // 5 : 2, width // 5 : -width // 5 : 2]
    shares = np.bincount(middle.ravel(), minlength=256).cumsum() / middle.size
    low, median, high = np.searchsorted(shares, (0.005, 0.5, 0.995))
    # The correction fades in, so that two near twins are never treated very differently.
    need = max(2 - 2 * median / _DARK_MEDIAN, 2 - 2 * (high - low) / _NARROW_RANGE)
    if need <= 0 or high == low:
        return image
    levels = np.arange(256.0)
    stretched = np.clip((levels - low) / (high - low), 0, None)
    gamma = np.clip(np.log(0.55) / np.log(np.clip(stretched[median], 0.01, 0.99)), 0.4, 1)
    table = levels + min(need, 1) * (220 * stretched**gamma - levels)
    return np.asarray(cv2.LUT(image, table.clip(0, 255).round().astype(np.uint8)), dtype=np.uint8)
