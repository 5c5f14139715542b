"""A head as each view shows it. Pose, expression and light change from image to image."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.datasets.drawn.canvas import HEIGHT, ORIGIN, UNIT, WIDTH, XS, YS, bumps
from crossface.datasets.drawn.head import Head

Picture: TypeAlias = tuple[Pixels, Floats]

_SHRINK = 5  # Leaves about 10 px between the eyes.
_CAMERA_WOBBLE, _ARTIST_WOBBLE = 0.006, 0.016
# The artist's habits, as bumps of sideways and of downward movement: larger eyes, higher brows,
# a narrower nose and jaw. They are the same for every subject, so a learner can undo them.
_HABITS = (
    [
        (x * side, y, 0.2, 0.25, push * side)
        for side in (-1, 1)
        for x, y, push in ((0.8, 0, 0.05), (0.25, 0.65, -0.05), (0.9, 1.2, -0.04))
    ],
    [(-0.5, -0.3, 0.35, 0.17, -0.07), (0.5, -0.3, 0.35, 0.17, -0.07), (0, 1.4, 0.4, 0.15, 0.05)],
)


def photo(head: Head, rng: np.random.Generator) -> Picture:
    """A colour portrait, lit from one side."""
    light = _shading(head, rng.uniform(-0.55, 0.55), rng.uniform(-0.55, -0.2))
    backdrop = rng.uniform(0.62, 0.85) + rng.uniform(-0.03, 0.03, 3) + (-0.04, 0, 0.04)
    gains = rng.uniform(0.95, 1.08) + rng.uniform(-0.02, 0.02, 3)
    wall = (1 - head.layers[6]) * (1 - 0.05 * YS[:, None])
    # Skin scatters red light furthest, so its shadows are warm.
    planes = [
        head.layers[i] * (1 + (light - 1) * depth) * float(gains[i]) + wall * float(backdrop[i])
        for i, depth in enumerate((0.9, 1.0, 1.04))
    ]
    image, landmarks = _pose(cv2.merge(planes), head, rng, _CAMERA_WOBBLE)
    return _develop(image, rng, noise=1.5), landmarks


def sketch(head: Head, rng: np.random.Generator) -> Picture:
    """A pencil drawing, by an artist who has habits and makes small mistakes."""
    shadow = np.maximum(0.98 - _shading(head, -0.25, -0.35), 0)
    marks = np.dstack([head.layers[4], shadow])
    marks, landmarks = _pose(marks, head, rng, _ARTIST_WOBBLE, _HABITS)
    hatching = _window(_hatching(), rng)
    lines = marks[..., 0] * (1 + 0.06 * hatching)
    shade = marks[..., 1] * np.maximum(0.55 + 0.16 * hatching, 0)
    paper = (1 - rng.uniform(0.85, 1) * lines) * (1 - shade) * 0.98
    return _develop(paper, rng, noise=2), landmarks


def infrared(head: Head, rng: np.random.Generator) -> Picture:
    """As under a near-infrared lamp beside the lens: pale, even skin on a dark ground."""
    light = _shading(head, rng.uniform(-0.1, 0.1), 0.2)
    falloff = bumps([(0, 0.3, 2.2, 2.8, rng.uniform(0.85, 1.05))])
    glow = cv2.GaussianBlur(head.layers[3] * light * falloff + 0.06, (0, 0), 0.9)
    image, landmarks = _pose(glow, head, rng, _CAMERA_WOBBLE)
    return _develop(image, rng, noise=4), landmarks


def lowres(head: Head, rng: np.random.Generator) -> Picture:
    """Another photo, as a distant camera would take it."""
    image, landmarks = photo(head, rng)
    small = cv2.resize(image, (WIDTH // _SHRINK, HEIGHT // _SHRINK), interpolation=cv2.INTER_AREA)
    return _develop(small / np.float32(255), rng, noise=3), (landmarks + 0.5) / _SHRINK - 0.5


VIEWS: dict[str, Callable[[Head, np.random.Generator], Picture]] = {
    "photo": photo,
    "sketch": sketch,
    "infrared": infrared,
    "lowres": lowres,
}


def _shading(head: Head, light_x: float, light_y: float) -> Floats:
    """Diffuse light on the skin, from a lamp that leans by these slopes; 1 elsewhere."""
    slope_x = cv2.Sobel(head.relief, cv2.CV_32F, 1, 0, ksize=1, scale=UNIT / 2)
    slope_y = cv2.Sobel(head.relief, cv2.CV_32F, 0, 1, ksize=1, scale=UNIT / 2)
    lengths = np.sqrt((1 + slope_x**2 + slope_y**2) * (1 + light_x**2 + light_y**2))
    facing = np.maximum((1 - slope_x * light_x - slope_y * light_y) / lengths, 0)
    return np.asarray(1 + head.layers[5] * (0.45 * facing + 0.17 * facing**4 - 0.58), np.float32)


def _pose(
    image: np.ndarray,
    head: Head,
    rng: np.random.Generator,
    wobble: float,
    habits: tuple[list[tuple[float, float, float, float, float]], ...] = ([], []),
) -> tuple[np.ndarray, Floats]:
    """Turn, tilt and move a head, and change its expression. Returns its landmarks in pixels."""
    u = rng.uniform
    turn, nod, smile, frown = u(-0.07, 0.07), u(-0.04, 0.04), u(-0.01, 0.05), u(-0.025, 0.025)
    corners = head.landmarks[3:]
    sideways = [(0, 0.5, 0.6, 1.0, turn), *((x, y, 0.16, 0.2, x * smile) for x, y in corners)]
    downward = [(0, 0.5, 0.7, 0.8, nod), *((x, y, 0.16, 0.2, -smile) for x, y in corners)]
    downward.append((0, -0.35, 0.7, 0.13, frown))
    for moves, habit in zip((sideways, downward), habits, strict=True):
        moves += habit
        moves += [
            (x, y, 0.22, 0.22, rng.normal(0, wobble)) for x, y in u((-1, -0.5), (1, 1.7), (24, 2))
        ]

    # For each pixel of the result, the place on the canvas that it shows.
    inverse = np.exp(u(-0.05, 0.05) + 1j * u(-0.06, 0.06))
    origin = ORIGIN + u(-3, 3, 2)
    a, b = float(inverse.real) * UNIT, float(inverse.imag) * UNIT
    source_x = (a * XS + float(origin[0])) - b * YS[:, None] - UNIT * bumps(sideways)
    source_y = (b * XS + float(origin[1])) + a * YS[:, None] - UNIT * bumps(downward)
    posed = cv2.remap(image, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    # The landmarks go the other way: solve for the places that show them.
    places = head.landmarks
    for _ in range(5):
        moved = np.column_stack(
            [bumps(moves, *places.T).diagonal() for moves in (sideways, downward)]
        )
        solved = (head.landmarks + moved + (ORIGIN - origin) / UNIT) @ (1, 1j) / inverse
        places = np.column_stack([solved.real, solved.imag])
    return posed, places * UNIT + ORIGIN


def _develop(image: np.ndarray, rng: np.random.Generator, noise: float) -> Pixels:
    """Grey or RGB values between 0 and 1, as 8-bit RGB with grain."""
    grain = noise * _window(_grain(), rng)[: image.shape[0], : image.shape[1]]
    planes = [(plane * 255 + grain).clip(0, 255).astype(np.uint8) for plane in cv2.split(image)]
    return np.asarray(cv2.merge(planes * (3 // len(planes))), np.uint8)


def _window(texture: Floats, rng: np.random.Generator) -> Floats:
    top, left = rng.integers(HEIGHT), rng.integers(WIDTH)
    return texture[top : top + HEIGHT, left : left + WIDTH]


@cache
def _grain() -> Floats:
    return np.random.default_rng(0).standard_normal((2 * HEIGHT, 2 * WIDTH), np.float32)


@cache
def _hatching() -> Floats:
    """Grain smeared along a right hand's diagonal, with unit variance."""
    strokes = cv2.GaussianBlur(cv2.filter2D(_grain(), -1, np.eye(15)[::-1].copy()), (0, 0), 0.5)
    return np.asarray(strokes / strokes.std(), np.float32)
