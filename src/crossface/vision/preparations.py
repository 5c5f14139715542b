"""Ways to prepare a view's faces, so that they look more like what a network was trained on."""

from collections.abc import Callable

import cv2
import numpy as np

from crossface.arrays import Pixels


def _unchanged(crop: Pixels) -> Pixels:
    return crop


def _gray(crop: Pixels) -> Pixels:
    return np.dstack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)] * 3)


def _invert(crop: Pixels) -> Pixels:
    return ~crop


def _equalize(crop: Pixels) -> Pixels:
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
    return np.dstack([cv2.createCLAHE(2.0, (3, 3)).apply(gray)] * 3)


def _smooth(crop: Pixels) -> Pixels:
    return np.asarray(cv2.GaussianBlur(crop, (0, 0), len(crop) / 60), np.uint8)


def _sharpen(crop: Pixels) -> Pixels:
    blurred = cv2.GaussianBlur(crop, (0, 0), len(crop) / 32)
    return np.asarray(cv2.addWeighted(crop, 2.5, blurred, -1.5, 0), np.uint8)


PREPARATIONS: dict[str, Callable[[Pixels], Pixels]] = {
    "plain": _unchanged,
    "gray": _gray,
    "invert": _invert,
    "equalize": _equalize,
    "smooth": _smooth,
    "sharpen": _sharpen,
}
