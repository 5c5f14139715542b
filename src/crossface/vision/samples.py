"""Samples of any depth and channel count, to 8-bit RGB."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from crossface.arrays import Pixels
from crossface.errors import ImageError
from crossface.memory import require_memory

_WHITES = (255, 1023, 4095, 16383, 65535)
_MOST_SAMPLES_SURVEYED = 1 << 20


def to_rgb(samples: NDArray[Any]) -> Pixels:
    """Grey or RGB samples, with or without alpha, as RGB on a white ground."""
    samples = np.atleast_3d(samples)
    has_alpha = samples.shape[2] in (2, 4)
    colour = _to_eight_bits(samples[..., :-1] if has_alpha else samples)
    rgb = cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB) if colour.shape[2] == 1 else colour
    if has_alpha:
        opacity = cv2.cvtColor(_opacity(samples[..., -1]), cv2.COLOR_GRAY2RGB)
        rgb = cv2.bitwise_not(cv2.multiply(cv2.bitwise_not(rgb), opacity, scale=1 / 255))
    return np.asarray(rgb, np.uint8)


def _opacity(alpha: NDArray[Any]) -> Pixels:
    if alpha.dtype == np.uint8:
        return np.ascontiguousarray(alpha)
    highest = float(np.nan_to_num(alpha).max())
    full = alpha.dtype.kind == "i" and highest == np.iinfo(alpha.dtype).max
    return _scale(alpha, 0, highest if full else _possible_whites(highest)[0])


def _to_eight_bits(samples: NDArray[Any]) -> Pixels:
    if samples.dtype == np.uint8:
        return np.ascontiguousarray(samples)
    require_memory(10 * samples.size, "the image", "shrink or crop it")
    return _scale(samples, *_black_and_white(samples))


def _black_and_white(samples: NDArray[Any]) -> tuple[float, float]:
    """The values to show as black and as white. Sensors seldom fill the dtype's range."""
    step = int(np.sqrt(samples.size / _MOST_SAMPLES_SURVEYED)) + 1
    values = samples[::step, ::step].astype(np.float64)
    values = values[np.isfinite(values)]
    if not values.size:
        raise ImageError("every pixel is NaN or infinite; check how the image was made")
    levels = np.unique(values)
    # Dead and hot pixels lie far outside the rest, and mustn't set the range.
    low, high = np.percentile(values, (0.1, 99.9))
    if high > low:
        levels = levels[(levels >= 2 * low - high) & (levels <= 2 * high - low)]
    low, high = float(levels[0]), float(levels[-1])
    if low == high:
        return low, np.inf
    whites = _possible_whites(high)
    if low >= 0:
        # An 8-bit picture that was widened, however dark, goes back to what it was.
        for white in whites:
            if 0.9 < np.diff(levels).min() * 255 / white < 1.1:
                return 0, white
        if high - low >= whites[0] / 2:
            return 0, whites[0]
    return low, high


def _possible_whites(highest: float) -> list[float]:
    return [1] if highest <= 1 else [white for white in _WHITES if white >= highest] or [highest]


def _scale(samples: NDArray[Any], black: float, white: float) -> Pixels:
    with np.errstate(invalid="ignore", over="ignore"):
        scaled = np.subtract(samples, black, dtype=np.result_type(samples, np.float32))
        scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled)
    return np.ascontiguousarray(np.rint(scaled, out=scaled), np.uint8)
