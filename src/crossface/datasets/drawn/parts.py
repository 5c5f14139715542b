"""Eyes, nose and mouth. Each painter returns the bumps that its part adds to the face's relief."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.datasets.drawn.canvas import Canvas, curve, disc, material, mirrored

Bumps: TypeAlias = list[tuple[float, float, float, float, float]]

_IRISES = ((0.2, 0.12, 0.07), (0.33, 0.2, 0.1), (0.3, 0.33, 0.2), (0.27, 0.38, 0.47))
_BLACK = material((0.05, 0.04, 0.04), 0.08, 0.95)


@dataclass(frozen=True)
class Colouring:
    """A subject's colours. Near-infrared barely sees pigment, so it ignores them."""

    skin_rgb: Floats
    hair_rgb: Floats

    def skin(self, tint: float | tuple[float, ...] = 1, pencil: float = 0) -> Floats:
        return material(self.skin_rgb * tint, 0.85 * np.max(tint), pencil, skin=1)

    def hair(self, brightness: float = 1) -> Floats:
        rgb = (self.hair_rgb + 0.03) * brightness
        return material(rgb, 0.3 * brightness, 1.1 - (0.36 + 0.4 * self.hair_rgb[0]) * brightness)


def paint_eyes(canvas: Canvas, rng: np.random.Generator, colouring: Colouring) -> Bumps:
    """Both eyes, with their lids and brows."""
    u = rng.uniform
    half, opening, slant, fold = u(0.19, 0.24), u(0.06, 0.095), u(-0.005, 0.035), u(0.03, 0.065)
    inner, outer = (0.5 - half, 0.02 + slant / 2), (0.5 + half, 0.01 - slant)
    upper = curve(inner, (0.41, -0.85 * opening), (0.58, -0.9 * opening - slant / 3), outer, n=14)
    lower = curve(outer, (0.58, 0.75 * opening), (0.41, 0.7 * opening), inner, n=14)
    iris = _IRISES[rng.integers(len(_IRISES) if colouring.skin_rgb[0] > 0.85 else 2)]

    height, arch, tail, thickness = u(-0.35, -0.24), u(0.02, 0.09), u(-0.02, 0.08), u(0.018, 0.042)
    brow = curve(
        (u(0.18, 0.26), height + 0.02),
        (u(0.52, 0.64), height - arch),
        (u(0.8, 0.88), height + tail),
        n=14,
    )
    taper = np.outer(curve((1.0,), (1.0,), (0.15,), n=14), (0, thickness))
    brow_paint = material(colouring.hair_rgb * 0.6, 0.42, 0.7)

    relief: Bumps = []
    for side in (-1, 1):
        flip, x = np.array([side, 1]), side * 0.5
        canvas.fill(disc(x, -0.03, 0.26, 0.14), colouring.skin((0.76, 0.7, 0.7), 0.14), 0.7, blur=3)
        eye = np.vstack([upper, lower]) * flip
        canvas.fill(eye, material((0.88, 0.85, 0.83), 0.62, 0, skin=0.7))
        canvas.fill(disc(x, -0.005, 0.085), material(iris, 0.42, 0.65), inside=eye)
        canvas.fill(disc(x, -0.005, 0.028), _BLACK)
        canvas.fill(disc(x - 0.03, -0.03, 0.004), material((1, 1, 1), 1, 0), 0.8)
        canvas.stroke([upper * flip, (upper - (0, 0.01)) * flip], _BLACK, 0.85, blur=0.5)
        canvas.stroke(lower * flip, colouring.skin((0.62, 0.5, 0.5), 0.6), 0.6)
        canvas.stroke((upper[1:] - (0, fold)) * flip, colouring.skin(0.5, 0.8), 0.5, blur=0.5)
        outline = np.vstack([brow - taper, (brow + taper)[::-1]]) * flip
        canvas.fill(outline, brow_paint, 0.75, blur=0.9)
        roots = brow[rng.integers(13, size=16)] + u(-1, 1, (16, 2)) * (0.02, 0.6 * thickness)
        canvas.stroke(np.stack([roots, roots + np.array([0.06, -0.02])], 1) * flip, brow_paint, 0.5)
        relief += [(0.9 * x, -0.02, 0.24, 0.15, -0.075), (x, 0, 0.15, 0.09, 0.035)]
    return relief


def paint_nose(canvas: Canvas, rng: np.random.Generator, colouring: Colouring, y: float) -> Bumps:
    """A nose whose tip is at height `y`."""
    u = rng.uniform
    half, tip, bridge = u(0.21, 0.31), u(0.08, 0.115), u(0.075, 0.115)
    relief: Bumps = [(0, y - 0.3, bridge, 0.27, u(0.08, 0.13)), (0, y, tip, 0.085, 0.1)]
    base = curve((-0.7 * half, y + 0.12), (0, y + 0.16), (0.7 * half, y + 0.12))
    canvas.stroke(base, colouring.skin((0.62, 0.54, 0.52), 0.5), 0.65, blur=1.5, width=2)
    canvas.pencil(base[7:-7], 0.4)
    wing = curve((0.8 * half, y - 0.08), (half, y + 0.05), (0.82 * half, y + 0.13), n=10)
    for side in (-1, 1):
        canvas.stroke(wing * (side, 1), colouring.skin((0.6, 0.5, 0.48), 0.5), 0.7, blur=0.9)
        canvas.pencil(wing * (side, 1), 0.45)
        nostril = disc(side * 0.52 * half, y + 0.105, 0.19 * half, 0.014)
        canvas.fill(nostril, colouring.skin((0.3, 0.2, 0.2), 0.85), 0.85, blur=0.7)
        relief.append((side * 0.68 * half, y + 0.04, 0.06, 0.06, 0.04))
    canvas.pencil(curve((0.2, -0.12), (1.2 * bridge, 0.2), (0.6 * half, y - 0.14)), 0.2)
    return relief


def paint_mouth(
    canvas: Canvas, rng: np.random.Generator, colouring: Colouring, y: float, half: float
) -> Bumps:
    """Closed lips whose corners are at (±half, y)."""
    u = rng.uniform
    upper, lower, sag, red = u(0.06, 0.12), u(0.1, 0.17), u(0.0, 0.04), u(0.58, 0.74)
    middle = y + sag
    line = mirrored(
        curve((half, y), (0.6 * half, middle), (0.1, middle - 0.008), (0, middle + 0.005), n=10)
    )
    top = mirrored(
        curve(
            (half, y),
            (0.55 * half, middle - 0.7 * upper),
            (0.09, middle - upper),
            (0, middle - 0.8 * upper),
            n=10,
        )
    )
    bottom = mirrored(
        curve((half, y), (0.55 * half, middle + 0.8 * lower), (0, middle + lower), n=10)
    )
    canvas.fill(
        np.vstack([top, line[::-1]]), colouring.skin((0.8, 0.88 * red, 0.97 * red), 0.34), blur=0.7
    )
    canvas.fill(
        np.vstack([bottom, line[::-1]]), colouring.skin((0.92, red, 1.1 * red), 0.14), blur=0.8
    )
    canvas.stroke(line, colouring.skin((0.36, 0.2, 0.22), 1), 0.85, blur=0.5)
    canvas.pencil(bottom[4:-4], 0.35)
    return [
        (0, y - 0.05, 0.36, 0.22, 0.05),
        (0, middle + 0.55 * lower, 0.55 * half, 0.055, 0.025),
        (0, middle + lower + 0.07, 0.2, 0.06, -0.018),
        (-half, y, 0.07, 0.08, -0.015),
        (half, y, 0.07, 0.08, -0.015),
    ]
