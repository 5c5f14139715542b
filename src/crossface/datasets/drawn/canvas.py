"""A canvas in face units: the eyes are at (±0.5, 0), and y points down."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import cv2
import numpy as np

from crossface.arrays import Floats

WIDTH, HEIGHT = 200, 250
UNIT = 52.0  # Pixels between the eyes.
ORIGIN = np.array([99.5, 110.0])
XS = ((np.arange(WIDTH) - ORIGIN[0]) / UNIT).astype(np.float32)
YS = ((np.arange(HEIGHT) - ORIGIN[1]) / UNIT).astype(np.float32)

Points: TypeAlias = Sequence[Sequence[float]] | Floats

_SUBPIXEL_BITS = 4


def material(
    rgb: Sequence[float] | Floats, infrared: float, pencil: float, skin: float = 0
) -> Floats:
    """How a surface looks in each view, as one value for each layer of a canvas.

    The layers are red, green, blue, near-infrared reflectance, pencil darkness, how much the
    face's relief shades it, and opacity.
    """
    return np.array([*rgb, infrared, pencil, skin, 1], np.float32)


class Canvas:
    """Layers that are painted together, so that every view shows the same face."""

    def __init__(self) -> None:
        self.layers = np.zeros((7, HEIGHT, WIDTH), np.float32)

    def fill(
        self,
        outline: Points,
        paint: Floats,
        opacity: float = 1,
        blur: float = 0,
        inside: Floats | None = None,
    ) -> None:
        """Paint a polygon, or the part of it that is `inside` another."""
        mask, window = _blank(np.asarray(outline), blur)
        _fill(mask, outline, window)
        if inside is not None:
            clip = np.zeros_like(mask)
            _fill(clip, inside, window)
            mask = np.minimum(mask, clip)
        self._blend(mask, window, paint, opacity, blur)

    def stroke(
        self, lines: Points, paint: Floats, opacity: float = 1, blur: float = 0, width: int = 1
    ) -> None:
        """Paint one line of shape (n, 2), or many of shape (m, n, 2)."""
        points = np.array(lines, ndmin=3)
        mask, window = _blank(points.reshape(-1, 2), blur + width)
        fixed = list(_fixed_point(points, window))
        cv2.polylines(mask, fixed, False, 255, width, cv2.LINE_AA, _SUBPIXEL_BITS)
        self._blend(mask, window, paint, opacity, blur)

    def pencil(self, lines: Points, darkness: float) -> None:
        """Draw lines that only a sketch has."""
        paint = np.full(len(self.layers), np.nan, np.float32)
        paint[4] = 1
        self.stroke(lines, paint, darkness)

    def _blend(
        self,
        mask: np.ndarray,
        window: tuple[slice, slice],
        paint: Floats,
        opacity: float,
        blur: float,
    ) -> None:
        cover = mask * np.float32(opacity / 255)
        if blur:
            cover = cv2.GaussianBlur(cover, (0, 0), blur)
        for layer, value in zip(self.layers, paint.tolist(), strict=True):
            if not np.isnan(value):
                part = layer[window]
                part += (value - part) * cover


def _blank(points: Floats, blur: float) -> tuple[np.ndarray, tuple[slice, slice]]:
    """An empty mask just large enough for the points, and where it lies on the canvas."""
    x, y, width, height = cv2.boundingRect((points * UNIT + ORIGIN).astype(np.float32))
    margin = int(3 * blur) + 2
    top, left = max(y - margin, 0), max(x - margin, 0)
    bottom, right = min(y + height + margin, HEIGHT), min(x + width + margin, WIDTH)
    return np.zeros((bottom - top, right - left), np.uint8), np.s_[top:bottom, left:right]


def _fill(mask: np.ndarray, outline: Points, window: tuple[slice, slice]) -> None:
    cv2.fillPoly(mask, [_fixed_point(outline, window)], 255, cv2.LINE_AA, _SUBPIXEL_BITS)


def _fixed_point(points: Points, window: tuple[slice, slice]) -> np.ndarray:
    pixels = np.asarray(points) * UNIT + (ORIGIN - (window[1].start, window[0].start))
    return np.asarray(np.rint(pixels * (1 << _SUBPIXEL_BITS)), np.int32)


def curve(*knots: Sequence[float] | Floats, n: int = 24) -> Floats:
    """`n` points of a smooth curve through the knots."""
    return np.asarray(_spline_weights(len(knots), n) @ np.array(knots, float))


@lru_cache
def _spline_weights(n_knots: int, n: int) -> Floats:
    """Catmull–Rom weights. Past each end lies the knot that continues a parabola."""
    knots = np.eye(n_knots)
    before, after = (3 * ends[0] - 3 * ends[1] + ends[2] for ends in (knots, knots[::-1]))
    gap = np.abs(np.linspace(0, n_knots - 1, n)[:, None] - np.arange(-1, n_knots + 1))
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * (gap - 2) ** 2
    return np.asarray(np.where(gap < 1, near, far * (gap < 2)) @ np.vstack([before, knots, after]))


def disc(x: float, y: float, radius: float, height: float | None = None) -> Floats:
    """The outline of a circle, or of an ellipse with another half-height."""
    turn = np.linspace(0, 2 * np.pi, 25)
    return np.column_stack([x + radius * np.cos(turn), y + (height or radius) * np.sin(turn)])


def mirrored(right_half: Floats) -> Floats:
    """A line that ends on the face's midline, continued back along its mirror image."""
    return np.vstack([right_half, right_half[::-1] * (-1, 1)])


def bumps(rows: Points, xs: Floats = XS, ys: Floats = YS) -> Floats:
    """A sum of Gaussians on a grid. Each row is x, y, σx, σy and the height."""
    x, y, spread_x, spread_y, height = np.asarray(rows, np.float32).T
    # The cap keeps far tails from becoming subnormal floats, which are slow.
    across = np.exp(-np.minimum(((xs[:, None] - x) / spread_x) ** 2 / 2, 20))
    down = np.exp(-np.minimum(((ys[:, None] - y) / spread_y) ** 2 / 2, 20))
    return np.asarray((down * height) @ across.T, np.float32)
