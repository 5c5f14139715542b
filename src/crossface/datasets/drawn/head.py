"""One subject's head, seen from the front: its outline, hair and relief."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.datasets.drawn.canvas import Canvas, bumps, curve, disc, material, mirrored

_SKINS = np.array([(0.98, 0.83, 0.73), (0.9, 0.69, 0.54), (0.73, 0.51, 0.37), (0.5, 0.33, 0.24)])
_HAIRS = np.array([(0.07, 0.06, 0.06), (0.2, 0.13, 0.09), (0.39, 0.23, 0.13), (0.7, 0.55, 0.33)])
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


@dataclass(frozen=True)
class Head:
    """A canvas's layers, the face's height above it, and the five landmarks, in face units."""

    layers: Floats
    relief: Floats
    landmarks: Floats


def draw_head(rng: np.random.Generator) -> Head:
    """A new subject."""
    u = rng.uniform
    tone = u()
    colouring = Colouring(_mix(_SKINS, tone), _mix(_HAIRS, u() * (1 - 0.8 * tone)))
    width, jaw, chin = u(1.0, 1.14), u(0.72, 0.85), u(1.72, 1.9)
    nose_y, hair_length = u(0.56, 0.68), rng.choice([0, u(1.4, 2.4)])
    mouth_y = nose_y + u(0.47, 0.54)
    side = curve(
        (0.92 * width, -0.85),
        (width, -0.1),
        (0.97 * width, 0.6),
        (jaw * width, 1.25),
        (u(0.36, 0.5), chin - 0.13),
        (0, chin),
    )
    face = np.vstack(
        [mirrored(side), curve(side[0] * (-1, 1), (-0.55, -1.38), (0.55, -1.38), side[0])]
    )

    canvas = Canvas()
    if hair_length:
        _paint_long_hair(canvas, rng, colouring, width, hair_length)
    _paint_body(canvas, rng, colouring, width, chin)
    canvas.fill(face, colouring.skin())
    canvas.pencil(mirrored(side), 0.6)
    for x in (-0.62, 0.62):
        canvas.fill(disc(x, 0.6, 0.22, 0.17), colouring.skin((1, 0.84, 0.85)), 0.45, blur=6)
    for x, y in u((-0.75, 0.3), (0.75, 1.2), (rng.integers(3), 2)):
        canvas.fill(disc(x, y, 0.012), colouring.skin((0.5, 0.42, 0.4), 0.5), 0.7, blur=0.5)
    eyes = paint_eyes(canvas, rng, colouring)
    nose = paint_nose(canvas, rng, colouring, nose_y)
    half_mouth = u(0.35, 0.46)
    mouth = paint_mouth(canvas, rng, colouring, mouth_y, half_mouth)
    _paint_crown(canvas, rng, colouring, width, hair_length)

    skull = [(0, 0.15, 0.95, 1.7, 1.25), (0, chin - 0.26, 0.26, 0.15, 0.075)]
    cheeks = [(x * u(0.52, 0.64), 0.52, 0.25, 0.24, u(0.04, 0.08)) for x in (-1, 1)]
    relief = bumps(skull + cheeks + eyes + nose + mouth)
    corners = [(-half_mouth, mouth_y), (half_mouth, mouth_y)]
    return Head(canvas.layers, relief, np.array([(-0.5, 0), (0.5, 0), (0, nose_y), *corners]))


def _mix(palette: Floats, position: float) -> Floats:
    stops = np.linspace(0, 1, len(palette))
    return np.array([np.interp(position, stops, channel) for channel in palette.T])


def _paint_body(
    canvas: Canvas, rng: np.random.Generator, colouring: Colouring, width: float, chin: float
) -> None:
    neck = 0.62 * width
    shoulders = curve((2.2, 3), (1.7, 2.52), (1.0, 2.25), (neck, 2.02), n=12)
    collar = curve((neck, 2.02), (0.5, 2.4), (0, 2.58), n=10)
    throat = [(neck, 1), (neck, 2.1), (neck + 0.2, 2.7), (0, 2.7)]
    canvas.fill(mirrored(np.array(throat)), colouring.skin(0.86) * (1, 1, 1, 1, 1, 0, 1))
    shadow = colouring.skin((0.56, 0.5, 0.48), 0.3) * (1, 1, 1, 1, 1, 0, 1)
    canvas.fill(disc(0, chin - 0.2, neck - 0.06, 0.4), shadow, 0.8, blur=3)
    shirt = mirrored(np.vstack([shoulders, collar]))
    canvas.fill(shirt, material(rng.uniform(0.1, 0.3) + rng.uniform(0, 0.3, 3), 0.5, 0.12))
    canvas.pencil(shirt, 0.55)
    for flip in ((-1, 1), (1, 1)):
        canvas.pencil(np.array([(neck, 1.4), (neck, 2.05)]) * flip, 0.5)
        ear = curve((-0.05, 0.05), (0.1, -0.08), (0.17, 0.15), (0.09, 0.5), (-0.08, 0.66), n=14)
        ear = (ear + np.array([width, 0])) * flip
        canvas.fill(ear, colouring.skin((0.97, 0.88, 0.86)))
        canvas.pencil(ear, 0.5)
        canvas.stroke(0.6 * ear + 0.4 * ear.mean(axis=0), colouring.skin(0.6, 0.5), 0.6, blur=0.8)


def _paint_long_hair(
    canvas: Canvas, rng: np.random.Generator, colouring: Colouring, width: float, length: float
) -> None:
    outer = curve(
        (width, -0.9), (width + 0.24, 0), (width + 0.33, 0.7 * length), (width + 0.12, length)
    )
    inner = curve((0.3, -0.9), (0.3, 0.5), (0.3, length))
    canvas.fill(mirrored(np.vstack([outer, inner[-1:]])), colouring.hair(0.8), blur=0.8)
    _paint_strands(
        canvas, rng, colouring, [(inner * flip, outer * flip) for flip in ((-1, 1), (1, 1))]
    )


def _paint_crown(
    canvas: Canvas, rng: np.random.Generator, colouring: Colouring, width: float, length: float
) -> None:
    """Two locks that fall from a parting."""
    u = rng.uniform
    parting, top, hairline = u(-0.5, 0.5), u(-1.82, -1.62), u(-1.15, -0.92)
    bulk, end = (0.22, 1.1) if length else (u(0.06, 0.16), u(0.0, 0.2))
    locks = []
    for side in (-1, 1):
        fringe = u(0, 0.2) + 0.4 * max(0, -side * parting)
        outer = curve(
            (0.6 * parting, top + 0.03),
            (side * 0.62 * width + 0.15 * parting, top + 0.14),
            (side * (width + 0.6 * bulk), -1.02),
            (side * (width + bulk), -0.35),
            (side * (width + (0.08 if length else 0)), end),
        )
        inner = curve(
            (parting, hairline),
            (side * 0.42 + 0.55 * parting, hairline + 0.04 + fringe),
            (side * 0.78 * width, -0.72 + 0.7 * fringe),
            (side * 0.92 * width, -0.25),
            (side * (width + (0.04 if length else -0.04)), end),
        )
        canvas.stroke(inner[:-3], colouring.skin(0.55, 0.2), 0.6, blur=2, width=3)
        locks.append((inner, outer))
    (left_inner, left_outer), (right_inner, right_outer) = locks
    outline = np.vstack([left_inner, left_outer[::-1], right_outer, right_inner[::-1]])
    canvas.fill(outline, colouring.hair(), blur=0.7)
    _paint_strands(canvas, rng, colouring, locks)


def _paint_strands(
    canvas: Canvas,
    rng: np.random.Generator,
    colouring: Colouring,
    locks: list[tuple[Floats, Floats]],
) -> None:
    """Dark and light hairs that run between each lock's two edges."""
    for brightness, n_points in ((0.5, 16), (1.6, 9)):
        strands = []
        for inner, outer in locks:
            across = (
                rng.uniform(0, 1, (26, 1, 1))
                + rng.normal(0, 0.05, (26, 1, 1)) * np.linspace(-1, 1, n_points)[:, None]
            )
            along = rng.integers(len(inner) - n_points + 1, size=(26, 1)) + np.arange(n_points)
            strands.append(inner[along] + across * (outer - inner)[along])
        canvas.stroke(np.vstack(strands), colouring.hair(brightness), 0.5)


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
